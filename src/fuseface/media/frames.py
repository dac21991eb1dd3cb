"""Video frames in planar YUV, so that redaction changes no pixel outside its mask."""

import threading
from dataclasses import dataclass, replace
from typing import NamedTuple

import av
import cv2
import numpy as np
from av.video.reformatter import ColorRange, VideoReformatter
from numpy import ndarray

BT601_COLORSPACE = 6
_BT709 = 1
"""The H.273 code of its matrix, its primaries and its transfer function."""
_YCGCO_COLORSPACE = 8
_SWSCALE_MATRICES = {1: "ITU709", 4: "FCC", 7: "SMPTE240M"} | dict.fromkeys(range(9, 15), "BT2020")
"""The nearest swscale matrix for each H.273 matrix code, where that is not BT.601."""
_LUMA_WEIGHTS = {
    "ITU601": (0.299, 0.587, 0.114),
    "ITU709": (0.2126, 0.7152, 0.0722),
    "FCC": (0.3, 0.59, 0.11),
    "SMPTE240M": (0.212, 0.701, 0.087),
    "BT2020": (0.2627, 0.678, 0.0593),
}
_STRETCHED_LUMA_PEAKS = range(2, 64)
"""10-bit levels above black. A lower peak is noise, and a higher one leaves 16 levels in 8 bits."""
_ROW_ALIGNMENT = 16
"""The width of a frame that swscale writes into must be a multiple of this."""
_YCGCO_TO_RGB = np.array([[1, -1, 1], [1, 1, 0], [1, -1, -1]], np.float32)


class Plane(NamedTuple):
    pixels: ndarray
    """(H, W) uint8 or uint16: a writable view of the frame."""
    scale: float
    """The plane's width divided by the frame's."""
    black: int
    """The sample value of black."""


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.reformatter = VideoReformatter()  # Caches swscale's tables, and is not thread-safe.


_THREAD_STATE = _ThreadState()


@dataclass(frozen=True, eq=False)
class Frame:
    """A frame as displayed: progressive, cropped, upright and opaque, with square pixels."""

    index: int
    time: float
    """The presentation time in seconds."""
    native: av.VideoFrame

    @property
    def size(self) -> tuple[int, int]:
        """The width and height in pixels. They can change within a video."""
        return self.native.width, self.native.height

    @property
    def image(self) -> ndarray:
        """(H, W, 3) uint8 RGB, converted on each access."""
        if self.native.colorspace == _YCGCO_COLORSPACE:
            return _convert_ycgco_to_rgb(self.native)
        source = _pad_to_row_alignment(self.native)
        image = np.empty((source.height, source.width, 3), np.uint8)  # See `allocate_frame`.
        _THREAD_STATE.reformatter.reformat_to(
            source,
            av.VideoFrame.from_numpy_buffer(image, "rgb24"),
            src_colorspace=get_matrix_name(source),
            threads=1,
        )
        return image[:, : self.native.width]

    def get_detection_image(self) -> ndarray:
        """Return `image`, or the stretched luma of a 10-bit frame that is too dark for 8 bits.

        Scientific and infrared cameras store 10 or 12 bits in 16.
        """
        if self.native.format.components[0].bits > 8:
            luma, _, black = get_planes(self.native)[0]
            if (peak := int(luma[::4, ::4].max()) - black) in _STRETCHED_LUMA_PEAKS:
                gray = cv2.convertScaleAbs(np.maximum(luma, black) - black, alpha=255 / peak)
                return cv2.cvtColor(gray, cv2.COLOR_GRAY2RGB)
        return self.image

    def with_pixels(self, image: ndarray) -> Frame:
        """Return a frame with the same timing and pixel format, and (H, W, 3) uint8 RGB `image`."""
        native = av.VideoFrame.from_ndarray(image).reformat(
            format=self.native.format.name,
            dst_colorspace=get_matrix_name(self.native),
            dst_color_range=self.native.color_range,
        )
        copy_properties(self.native, native)
        if native.colorspace == _YCGCO_COLORSPACE:
            native.colorspace = BT601_COLORSPACE
        return replace(self, native=native)

    def with_gray_levels(self, levels: ndarray) -> Frame:
        """Return an 8-bit BT.709 frame with the same timing, and (H, W) uint8 gray `levels`."""
        width, height = self.size
        native = allocate_frame(width, height, "yuv444p" if width % 2 or height % 2 else "yuv420p")
        copy_properties(self.native, native)
        native.colorspace = native.color_primaries = native.color_trc = _BT709
        native.color_range = ColorRange.MPEG
        luma, *chroma_planes = get_planes(native)
        luma.pixels[:] = cv2.convertScaleAbs(levels, alpha=219 / 255, beta=luma.black)
        for pixels, _, neutral in chroma_planes:
            pixels[:] = neutral
        return replace(self, native=native)


def get_matrix_name(frame: av.VideoFrame) -> str:
    """Return swscale's name for the YUV matrix of `frame`, or for the nearest that it supports."""
    return _SWSCALE_MATRICES.get(frame.colorspace, "ITU601")


def allocate_frame(width: int, height: int, pixel_format: str) -> av.VideoFrame:
    """Return an uninitialized frame of a planar `pixel_format`.

    FFmpeg's aligned allocations fragment glibc's heap, so that the process grows with the frame
    count. NumPy's do not.
    """
    planes = tuple(
        np.empty((component.height, component.width), np.uint16 if component.bits > 8 else np.uint8)
        for component in av.VideoFormat(pixel_format, width, height).components
    )
    return av.VideoFrame.from_dlpack(planes, pixel_format, width, height)


def get_planes(frame: av.VideoFrame) -> list[Plane]:
    """Return the Y, U and V planes of a planar frame, and its alpha plane if it has one."""
    depth_scale = 1 << (frame.format.components[0].bits - 8)
    dtype = np.uint16 if depth_scale > 1 else np.uint8
    black_levels = 0 if frame.color_range == ColorRange.JPEG else 16, 128, 128, 0
    return [
        Plane(
            np.frombuffer(plane, dtype).reshape(plane.height, -1)[:, : plane.width],
            plane.width / frame.width,
            black_level * depth_scale,
        )
        for plane, black_level in zip(frame.planes, black_levels, strict=False)
    ]


def compute_color_matrix(frame: av.VideoFrame) -> ndarray:
    """Return the (4, 4) map from opaque R, G, B in 0..1, and a constant 1, to Y, U, V and alpha."""
    luma = np.array(_LUMA_WEIGHTS[get_matrix_name(frame)])
    chroma = (np.eye(3) - luma) / (2 * (1 - luma[:, None]))
    is_ycgco = frame.colorspace == _YCGCO_COLORSPACE
    weights = np.linalg.inv(_YCGCO_TO_RGB) if is_ycgco else np.array([luma, chroma[2], chroma[0]])
    ranges = (255, 255, 255) if frame.color_range == ColorRange.JPEG else (219, 224, 224)
    black_levels = [plane.black for plane in get_planes(frame)[:3]]
    depth_scale = black_levels[1] / 128
    matrix = np.c_[weights * np.array(ranges)[:, None] * depth_scale, black_levels]
    return np.vstack([matrix, [0, 0, 0, 256 * depth_scale - 1]])


def copy_properties(source: av.VideoFrame, destination: av.VideoFrame) -> None:
    """Copy the timing and color tags, and no side data."""
    destination.color_range, destination.colorspace = source.color_range, source.colorspace
    destination.color_primaries, destination.color_trc = source.color_primaries, source.color_trc
    destination.pts, destination.duration = source.pts, source.duration
    if source.time_base:
        destination.time_base = source.time_base


def copy_pixels(source: ndarray, destination: ndarray) -> None:
    """Copy an (H, W) plane into another, resampling it if their shapes differ."""
    if source.shape != destination.shape:
        source = cv2.resize(source, destination.shape[::-1])
    destination[:] = source


def letterbox_frame(frame: av.VideoFrame, width: int, height: int) -> av.VideoFrame:
    """Scale `frame` to fit `width`×`height` at its own aspect ratio, centered on black."""
    canvas = allocate_frame(width, height, frame.format.name)
    copy_properties(frame, canvas)
    scale = min(width / frame.width, height / frame.height)
    padding = (width - frame.width * scale) / 2, (height - frame.height * scale) / 2
    for source, destination in zip(get_planes(frame), get_planes(canvas), strict=True):
        # Even offsets keep subsampled chroma aligned with luma.
        left, top = (round(length // 2 * 2 * destination.scale) for length in padding)
        destination.pixels[:] = destination.black
        copy_pixels(source.pixels, destination.pixels[top : -top or None, left : -left or None])
    return canvas


def _pad_to_row_alignment(frame: av.VideoFrame) -> av.VideoFrame:
    """Repeat the last column until the width is a multiple of `_ROW_ALIGNMENT`."""
    if not (padding := -frame.width % _ROW_ALIGNMENT):
        return frame
    padded = allocate_frame(frame.width + padding, frame.height, frame.format.name)
    copy_properties(frame, padded)
    for source, destination in zip(get_planes(frame), get_planes(padded), strict=True):
        column_count = source.pixels.shape[1]
        destination.pixels[:, :column_count] = source.pixels
        destination.pixels[:, column_count:] = source.pixels[:, -1:]
    return padded


def _convert_ycgco_to_rgb(frame: av.VideoFrame) -> ndarray:
    """swscale has no YCgCo matrix."""
    planes = get_planes(frame)
    depth_scale = planes[1].black / 128
    ranges = (255, 255, 255) if frame.color_range == ColorRange.JPEG else (219, 224, 224)
    channels = [
        (cv2.resize(plane.pixels, (frame.width, frame.height)).astype(np.float32) - plane.black)
        * (255 / sample_range / depth_scale)
        for plane, sample_range in zip(planes, ranges, strict=True)
    ]
    return (cv2.transform(cv2.merge(channels), _YCGCO_TO_RGB) + 0.5).clip(0, 255).astype(np.uint8)
