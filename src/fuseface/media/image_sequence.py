"""Video frames from the caller's images, and from a camera."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from typing import Any

import av
import cv2
import numpy as np
from av.video.reformatter import ColorRange

from fuseface.errors import MediaError
from fuseface.media.frames import BT601_COLORSPACE, Frame
from fuseface.media.image_reader import read_image
from fuseface.media.live_source import MAX_FRAME_RATE, LiveSource
from fuseface.media.video_display import check_frame_size
from fuseface.media.video_source import VideoSource


class ImageSequence(VideoSource):
    """Frames at a constant rate, with exactly the pixels of `images`: any inputs of `detect`."""

    def __init__(self, source: LiveSource, images: Iterable[Any], max_pixels: int) -> None:
        frame_rate = Fraction(source.frame_rate).limit_denominator(1_000_000)
        super().__init__(source.name, frame_rate, 1 / frame_rate)
        self._images, self._max_pixels = images, max_pixels

    def iter_frames(self) -> Iterator[Frame]:
        for index, image in enumerate(self._images):
            frame_time = float(index * self.time_base)
            if frame_time >= self.time_range.end:
                return
            if frame_time not in self.time_range:
                continue
            try:
                pixels = read_image(image, max_pixels=self._max_pixels)
            except (MediaError, TypeError) as error:
                raise type(error)(f"frame {index}: {error}") from None
            # A copy, because the caller may reuse its buffer while the tracker holds the frame.
            native = av.VideoFrame.from_numpy_buffer(np.array(pixels, order="C"), "rgb24")
            native.pts, native.duration, native.time_base = index, 1, self.time_base
            yield Frame(index, frame_time, native)


class Camera(VideoSource):
    """The frames of an open OpenCV capture, in 4:2:0 YUV, until one cannot be read."""

    def __init__(self, source: LiveSource, capture: cv2.VideoCapture, max_pixels: int) -> None:
        rate = capture.get(cv2.CAP_PROP_FPS)
        frame_rate = Fraction(rate if 0 < rate <= MAX_FRAME_RATE else source.frame_rate)
        super().__init__(source.name, frame_rate.limit_denominator(1001), 1 / frame_rate)
        self._capture, self._max_pixels = capture, max_pixels

    def iter_frames(self) -> Iterator[Frame]:
        index, start_time = 0, time.monotonic()
        while (image := self._capture.read()[1]) is not None:
            height, width = image.shape[:2]
            check_frame_size(width, height, self._max_pixels)
            planes = cv2.cvtColor(image[: height & ~1, : width & ~1], cv2.COLOR_BGR2YUV_I420)
            native = av.VideoFrame.from_numpy_buffer(planes.view("uint8"), "yuv420p")
            native.color_range, native.colorspace = ColorRange.MPEG, BT601_COLORSPACE
            yield Frame(index, time.monotonic() - start_time, native)
            index += 1


@contextmanager
def open_camera(source: LiveSource, index: int, max_pixels: int) -> Iterator[Camera]:
    """Open a camera in its default mode. `index` is OpenCV's: N is /dev/videoN on Linux."""
    capture = cv2.VideoCapture(index)
    try:
        if not capture.isOpened():
            raise MediaError(
                f"{source.name}: cannot open it; it is missing, in use, or access is denied"
            )
        yield Camera(source, capture, max_pixels)
    finally:
        capture.release()
