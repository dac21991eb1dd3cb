"""Random access to the pages of images and the frames of videos, in bounded memory."""

import math
import threading
from collections import OrderedDict
from collections.abc import Hashable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from itertools import islice

from numpy import ndarray

from fuseface.batch.inputs import InputFile
from fuseface.batch.video_jobs import split_views
from fuseface.detection.detector import Detector
from fuseface.detection.panorama import detect_panorama
from fuseface.editing.redaction import Redactor
from fuseface.errors import MediaError
from fuseface.faces import Faces
from fuseface.media.frames import Frame
from fuseface.media.image_reader import get_projection, iter_frames, open_image, read_downscaled
from fuseface.media.projection import Equirectangular
from fuseface.media.video_projection import VideoProjection
from fuseface.media.video_reader import open_video
from fuseface.tracking.frame_detection import detect_frame

CACHE_BYTE_LIMIT = 128 * 2**20
"""For decoded images, and again for the frames of the open video."""
MAX_DECODE_AHEAD_SECONDS = 3
"""A frame further ahead than this is reached by seeking."""
TIME_TOLERANCE = 1e-5
"""Seconds. A result file rounds times to microseconds."""
_SEEKABLE_DEMUXERS = ("mov", "matroska")
"""In the others, a frame's time depends on the position at which decoding started."""


@dataclass(frozen=True)
class DecodedFrame:
    pixels: ndarray
    """(H, W, 3) uint8 RGB. It may be cached, so it must not be modified."""
    scale: float = 1
    """The size of `pixels` relative to the file's."""
    projection: VideoProjection | Equirectangular | None = None

    def detect_faces(self, detector: Detector) -> Faces:
        if isinstance(self.projection, VideoProjection):
            faces = detect_frame(detector.detect, self.pixels, self.projection)
        elif self.projection:
            faces = detect_panorama(detector.detect, self.pixels, self.projection)
        else:
            faces = detector.detect(self.pixels)
        return faces.scaled(1 / self.scale)

    def redact_faces(self, faces: Faces, redactor: Redactor) -> ndarray:
        """Return a redacted copy of `pixels`. `faces` are in pixels of the file."""
        pixels, faces = self.pixels.copy(), faces.scaled(self.scale)
        if isinstance(self.projection, VideoProjection):
            for view, view_faces in split_views(pixels, faces, self.projection):
                redactor.redact_faces(view, view_faces, projection=self.projection.equirectangular)
        else:
            redactor.redact_faces(pixels, faces, projection=self.projection)
        return pixels


class FrameReader:
    """Keeps recent images decoded, and one video open. It is thread-safe."""

    def __init__(self, byte_limit: int = CACHE_BYTE_LIMIT) -> None:
        self._byte_limit = byte_limit
        self._images = _LruCache[DecodedFrame](byte_limit)
        self._cursor: _VideoCursor | None = None
        self._image_lock, self._video_lock = threading.Lock(), threading.Lock()

    def close(self) -> None:
        with self._video_lock:
            if self._cursor:
                self._cursor.close()
            self._cursor = None

    def read_frame(
        self, input_file: InputFile, index: int, time: float | None, min_scale: float = 1
    ) -> DecodedFrame:
        """Decode page `index` of an image, or the frame of a video at `time` in seconds.

        Args:
            min_scale: An image may be decoded smaller, down to this fraction of its size.
        """
        if time is None:
            factor = 2 ** min(max(math.floor(-math.log2(min_scale)), 0), 3)
            with self._image_lock:
                return self._read_page(input_file, index, factor)
        with self._video_lock:
            if not self._cursor or self._cursor.input_file != input_file:
                if self._cursor:
                    self._cursor.close()
                self._cursor = _VideoCursor(input_file, self._byte_limit)
            frame, projection = self._cursor.read_frame(time), self._cursor.projection
        return DecodedFrame(frame.image, 1, projection)

    def _read_page(self, input_file: InputFile, index: int, factor: int) -> DecodedFrame:
        key = input_file.path, index
        cached = self._images.get(key)
        if cached and cached.scale >= 1 / factor:
            return cached
        with open_image(input_file.path) as image:
            page = next(islice(iter_frames(image), index, None), None)
            if page is None:
                raise MediaError(f"it has no frame {index}")
            decoded = read_downscaled(page, factor)
            frame = DecodedFrame(decoded.pixels, 1 / decoded.downscale_factor, get_projection(page))
        self._images.put(key, frame, frame.pixels.nbytes)
        return frame


class _VideoCursor:
    """A position in a video, with the frames that were decoded last."""

    def __init__(self, input_file: InputFile, byte_limit: int) -> None:
        self.input_file, self.projection = input_file, VideoProjection()
        self._cache, self._exit_stack = _LruCache[Frame](byte_limit), ExitStack()
        self._frames: Iterator[Frame] = iter(())
        self._time, self._is_seekable = math.inf, True

    def close(self) -> None:
        self._frames, self._time = iter(()), math.inf
        self._exit_stack.close()

    def read_frame(self, time: float) -> Frame:
        if frame := self._cache.get(round(time, 6)):
            return frame
        is_ahead = time > self._time
        if is_ahead and (time - self._time < MAX_DECODE_AHEAD_SECONDS or not self._is_seekable):
            with suppress(MediaError):
                return self._decode_until(time)
        if self._is_seekable:
            with suppress(MediaError):  # A seek can pass the frame, or miss its reference frames.
                self._open_video(time)
                return self._decode_until(time)
        self._open_video(0)
        return self._decode_until(time)

    def _open_video(self, time: float) -> None:
        self.close()
        video = self._exit_stack.enter_context(open_video(self.input_file.path))
        self.projection, self._is_seekable = video.projection, video.demuxer in _SEEKABLE_DEMUXERS
        if self._is_seekable and time > 0:
            with suppress(OSError):
                video.container.seek(math.floor(time / video.time_base), stream=video.stream)
        self._frames = video.iter_frames()

    def _decode_until(self, time: float) -> Frame:
        for frame in self._frames:
            self._time = frame.time
            byte_count = sum(plane.buffer_size for plane in frame.native.planes)
            self._cache.put(round(frame.time, 6), frame, byte_count)
            if abs(frame.time - time) < TIME_TOLERANCE:
                return frame
            if frame.time > time:
                break
        raise MediaError(f"it has no frame at {time:.3f} s; it may have changed since detection")


class _LruCache[Value]:
    """Evicts the least recently used values over `byte_limit`, but never the last one."""

    def __init__(self, byte_limit: int) -> None:
        self._byte_limit = byte_limit
        self._entries: OrderedDict[Hashable, tuple[Value, int]] = OrderedDict()

    def get(self, key: Hashable) -> Value | None:
        if key not in self._entries:
            return None
        self._entries.move_to_end(key)
        return self._entries[key][0]

    def put(self, key: Hashable, value: Value, byte_count: int) -> None:
        self._entries[key] = value, byte_count
        self._entries.move_to_end(key)
        total = sum(size for _, size in self._entries.values())
        while total > self._byte_limit and len(self._entries) > 1:
            total -= self._entries.popitem(last=False)[1][1]
