"""Detection and tracking over the frames of a video."""

import logging
import math
import operator
import os
from collections.abc import Generator, Iterable, Iterator
from contextlib import AbstractContextManager, closing
from itertools import chain
from pathlib import Path
from typing import Any, SupportsIndex

from numpy import ndarray

from fuseface import box_ops
from fuseface.detection.detector import Detector
from fuseface.errors import MediaError, UsageError
from fuseface.faces import Faces
from fuseface.media.file_objects import FileObject
from fuseface.media.frames import Frame
from fuseface.media.image_reader import ImageLike
from fuseface.media.live_source import (
    DEFAULT_FRAME_RATE,
    LIVE_DELAY,
    RECONNECT_TIMEOUT,
    LiveSource,
    is_url,
)
from fuseface.media.time_range import TimeRange
from fuseface.media.video_reader import open_video
from fuseface.media.video_source import VideoSource
from fuseface.tracking.frame_detection import detect_frame
from fuseface.tracking.load_shedding import LoadShedder
from fuseface.tracking.shot_boundaries import ShotBoundaryDetector, make_thumbnail
from fuseface.tracking.tracker import LOW_SCORE_RATIO, MAX_GAP_SECONDS, Tracker

MAX_LIVE_FRAME_INTERVAL = 2
"""Seconds. A longer outage of a live source is a shot boundary."""
ASPECT_RATIO_TOLERANCE = 0.05
"""A larger relative change of the frame's aspect ratio is a shot boundary."""


def detect_video(
    source: str | os.PathLike[str] | FileObject | int | Iterable[ImageLike],
    detector: Detector | None = None,
    *,
    workers: int | None = None,
    keep_partial: bool = False,
    start: float | str | None = None,
    end: float | str | None = None,
    live: bool | None = None,
    delay: float = LIVE_DELAY,
    reconnect: float = RECONNECT_TIMEOUT,
    frame_rate: float = DEFAULT_FRAME_RATE,
) -> Generator[tuple[Frame, Faces]]:
    """Yield each displayed frame of a video with its faces, which have track IDs.

    A frame has `index`, `time` in seconds, and `image`: (H, W, 3) uint8 RGB. Boxes are in pixels
    of `image`. Closing the generator closes the source.

    Args:
        source: A path, a binary file object, an RTSP or HTTP URL as a string, a camera index, or
            an iterable of (H, W, 3) uint8 RGB arrays or other images.
        detector: By default the "fast" model. One with `threads=1` has the highest throughput.
        workers: The number of frames to detect concurrently. By default, one per core.
        keep_partial: Yield the readable frames of a damaged or truncated video, and log a warning.
        start: Omit the frames before this time: seconds, "MM:SS" or "HH:MM:SS".
        end: Omit the frames from this time on.
        live: Read the source on a thread, and drop frames instead of falling behind; `index` then
            skips. By default true for a camera, and for a URL that declares no length or duration.
        delay: Seconds, in 0..10, for which a live frame is held so that gaps can be filled.
        reconnect: Seconds for which a lost camera or URL is retried. With 0, its end is no error.
        frame_rate: Frames per second of an iterable, or of a source that declares none.

    Raises:
        MediaError: The video is unsupported, damaged, truncated or lost. Frames may precede it.
    """
    time_range, detector = TimeRange.from_options(start, end), detector or Detector(threads=1)
    target = _validate_source(source, live)
    live_source = None
    context: AbstractContextManager[VideoSource]
    if isinstance(target, Path) or (isinstance(target, FileObject) and not live):
        context = open_video(target, keep_partial, detector.max_pixels)
    else:
        from fuseface.media.live_reader import open_live_source  # Files need no TLS or camera code.

        live_source = LiveSource(target, live, delay, reconnect, frame_rate)
        context = open_live_source(live_source, keep_partial, detector.max_pixels)
    with context as video:
        try:
            yield from track_faces(video, detector, workers, time_range)
        finally:
            for notice in video.notices:
                logging.getLogger(__name__).warning("%s: %s", video.name, notice)
    if live_source and live_source.error:
        raise MediaError(live_source.error)


def _validate_source(source: Any, live: bool | None) -> Any:
    """Return a `Path`, or the target of a `LiveSource`."""
    if isinstance(source, str | os.PathLike) and not is_url(source):
        if live:
            raise UsageError("`live` needs a camera, a URL, a pipe or an iterable, but got a path")
        return Path(source)
    if isinstance(source, ndarray) and source.ndim < 4 and source.shape[2:] <= (4,):
        raise TypeError(f"expected an iterable of images, got an array of shape {source.shape}")
    if isinstance(source, FileObject | Iterable | int) and not isinstance(
        source, bytes | bytearray
    ):
        return source
    if isinstance(source, SupportsIndex):
        return operator.index(source)
    raise TypeError(
        "expected a path, a binary file object, a URL, a camera index or an iterable of images; "
        f"got {type(source).__name__}"
    )


def track_faces(
    video: VideoSource, detector: Detector, workers: int | None, time_range: TimeRange
) -> Generator[tuple[Frame, Faces]]:
    """Yield the frames in `time_range` with their tracked faces. See `detect_video`."""
    load_shedder = LoadShedder(detector.with_threshold(detector.threshold * LOW_SCORE_RATIO), video)
    video.time_range = time_range.pad(MAX_GAP_SECONDS)  # A gap can span either bound.

    def detect_faces(frame: Frame) -> tuple[Frame, Faces, ndarray]:
        image = frame.get_detection_image()
        faces = detect_frame(load_shedder.select_detector(frame).detect, image, video.projection)
        return frame, faces, make_thumbnail(image)

    with closing(video.map_frames(detect_faces, workers)) as detections:
        if (first := next(detections, None)) is None:
            return
        # Tracks are in the first frame's scale, so that they survive a change of resolution.
        reference_width, sphere = first[0].size[0], video.projection.equirectangular
        has_seam = sphere and sphere.has_seam and not video.projection.is_side_by_side
        tracker = Tracker(
            float(video.frame_rate),
            detector.threshold,
            reference_width if has_seam else None,
            video.live_delay,
        )
        tracker_inputs = (
            (frame, faces.scaled(reference_width / frame.size[0]), is_boundary)
            for frame, faces, is_boundary in _mark_shot_boundaries(
                chain(iter([first]), detections), video.is_live
            )
        )
        del first
        for frame, faces in tracker.track_frames(tracker_inputs, operator.attrgetter("time")):
            if frame.time not in time_range:
                continue
            faces = faces.scaled(frame.size[0] / reference_width)
            if not sphere:
                faces.boxes[:] = box_ops.clip_boxes(faces.boxes, *frame.size)
            yield frame, faces[box_ops.get_sizes(faces.boxes).min(1) > 0]


def _mark_shot_boundaries(
    detections: Iterable[tuple[Frame, Faces, ndarray]], is_live: bool
) -> Iterator[tuple[Frame, Faces, bool]]:
    boundary_detector, previous_ratio, previous_time = ShotBoundaryDetector(), None, math.inf
    for frame, faces, thumbnail in detections:
        ratio = frame.size[0] / frame.size[1]
        is_reshaped = not math.isclose(
            ratio, previous_ratio or ratio, rel_tol=ASPECT_RATIO_TOLERANCE
        )
        follows_outage = is_live and frame.time - previous_time > MAX_LIVE_FRAME_INTERVAL
        is_boundary = boundary_detector.detect_boundary(thumbnail) or is_reshaped or follows_outage
        yield frame, faces, is_boundary
        previous_ratio, previous_time = ratio, frame.time
