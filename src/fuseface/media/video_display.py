"""The conversion of decoded frames to what a player displays."""

import struct
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import groupby

import av
import numpy as np
from av.filter import Graph
from av.video.reformatter import ColorRange, VideoReformatter

from fuseface.errors import MediaError
from fuseface.media.frames import (
    BT601_COLORSPACE,
    allocate_frame,
    copy_pixels,
    copy_properties,
    get_matrix_name,
    get_planes,
)

MAX_FRAME_PIXELS = 8192 * 8192
SQUARE_PIXEL_TOLERANCE = 0.01
"""A sample aspect ratio within this of 1 is a rounding remainder, and is not resampled."""


def check_frame_size(width: int, height: int, max_pixels: int = MAX_FRAME_PIXELS) -> None:
    """Raise `MediaError` if the frame has more than `max_pixels`, or than `MAX_FRAME_PIXELS`."""
    if width * height > min(max_pixels, MAX_FRAME_PIXELS):
        limit = f"{max_pixels:,}" if max_pixels < MAX_FRAME_PIXELS else "8192×8192"
        raise MediaError(f"{width}×{height} frames are over the limit of {limit} pixels")


class DisplayTransform:
    """Applies a stream's fields, alpha, cropping, orientation and sample aspect ratio.

    Every output is a new, writable frame without side data, in one planar YUV format.
    """

    def __init__(self, stream: av.VideoStream, max_pixels: int) -> None:
        self.has_transparency = False
        """Whether any frame so far had pixels that were not opaque."""
        self._stream, self._max_pixels = stream, max_pixels
        side_data = stream.cctx.coded_side_data
        self._cropping = struct.unpack_from("<4I", side_data.get("frame_cropping", bytes(16)))
        self._matrix = side_data.get("display_matrix")
        """The latest display matrix. An orientation SEI message applies until the next one."""
        # The container's ratio overrides the bitstream's, which can change between frames.
        is_overridden = stream.sample_aspect_ratio != stream.cctx.sample_aspect_ratio
        self._container_aspect_ratio = is_overridden and stream.sample_aspect_ratio
        self._reformatter = VideoReformatter()
        self._template: av.VideoFrame | None = None
        """Has the pixel format and color tags of every output."""

    def iter_frames(self, decoded_frames: Iterable[av.VideoFrame]) -> Iterator[av.VideoFrame]:
        """Yield a frame for each progressive frame, and one for each field of the others."""
        for (*_, aspect_ratio), frames in groupby(decoded_frames, self._get_frame_geometry):
            for frame in _deinterlace_frames(frames):
                yield self._transform_frame(frame, aspect_ratio)

    def _get_frame_geometry(self, frame: av.VideoFrame) -> tuple[int, int, str, float]:
        aspect_ratio = self._container_aspect_ratio or self._stream.cctx.sample_aspect_ratio or 1
        return frame.width, frame.height, frame.format.name, float(aspect_ratio)

    def _transform_frame(self, frame: av.VideoFrame, aspect_ratio: float) -> av.VideoFrame:
        top, bottom, left, right = self._cropping
        if left + right >= frame.width or top + bottom >= frame.height:
            top = bottom = left = right = 0
        width, height = frame.width - left - right, frame.height - top - bottom
        is_transposed, row_step, column_step = self._update_orientation(frame)
        display_size = _get_square_pixel_size(width, height, aspect_ratio)
        display_width, display_height = display_size[::-1] if is_transposed else display_size
        check_frame_size(display_width, display_height, self._max_pixels)

        if not self._template:
            self._template = _make_template(frame, display_width, display_height)
        source = self._convert_format(frame, self._template)
        output = allocate_frame(display_width, display_height, self._template.format.name)
        copy_properties(self._template, output)
        output.pts, output.duration, output.time_base = frame.pts, frame.duration, frame.time_base
        for plane, destination in zip(get_planes(source), get_planes(output), strict=True):
            step = round(1 / plane.scale)
            pixels = plane.pixels[top // step :, left // step :]
            pixels = pixels[: -(-height // step), : -(-width // step)]
            pixels = pixels.T if is_transposed else pixels
            copy_pixels(pixels[::row_step, ::column_step], destination.pixels)
        return output

    def _update_orientation(self, frame: av.VideoFrame) -> tuple[bool, int, int]:
        """Return whether to transpose `frame`, and then the steps along its rows and columns."""
        if side_data := frame.side_data.get("DISPLAYMATRIX"):
            self._matrix = bytes(side_data)
        a, b, _, c, d = struct.unpack_from("5i", self._matrix) if self._matrix else (1, 0, 0, 0, 1)
        is_transposed = abs(b) > abs(a)
        vertical, horizontal = (b, c) if is_transposed else (d, a)
        return is_transposed, -1 if vertical < 0 else 1, -1 if horizontal < 0 else 1

    def _convert_format(self, frame: av.VideoFrame, template: av.VideoFrame) -> av.VideoFrame:
        pixel_format = template.format.name
        if frame.format.has_palette or frame.format.components[-1].is_alpha:
            alpha_format = "yuva444p10le" if pixel_format.endswith("10le") else "yuva444p"
            frame = self._reformat_frame(frame, alpha_format, template)
            self._composite_on_black(frame)
        elif (
            frame.format.name.replace("yuvj", "yuv") == pixel_format
            and frame.color_range == template.color_range
            and frame.colorspace == template.colorspace
        ):
            return frame
        return self._reformat_frame(frame, pixel_format, template)

    def _reformat_frame(
        self, frame: av.VideoFrame, pixel_format: str, template: av.VideoFrame
    ) -> av.VideoFrame:
        return self._reformatter.reformat(
            frame,
            format=pixel_format,
            src_colorspace=get_matrix_name(frame),
            dst_colorspace=get_matrix_name(template),
            dst_color_range=template.color_range or ColorRange.MPEG,
        )

    def _composite_on_black(self, frame: av.VideoFrame) -> None:
        frame.make_writable()  # The decoder may still use it as a reference.
        *color_planes, alpha_plane = get_planes(frame)
        opaque = (1 << frame.format.components[0].bits) - 1
        # 32-bit RGB in AVI often has zero padding in place of alpha.
        is_padding = self._stream.container.format.name == "avi" and not alpha_plane.pixels.any()
        if is_padding or alpha_plane.pixels.min() >= opaque - (opaque >> 8):
            return
        self.has_transparency = True
        opacity = alpha_plane.pixels * np.float32(1 / opaque)
        for pixels, _, black in color_planes:
            pixels[:] = pixels * opacity + black * (1 - opacity) + 0.5


def _deinterlace_frames(frames: Iterator[av.VideoFrame]) -> Iterator[av.VideoFrame]:
    """Bypass the filter until a frame is interlaced. `frames` have one size and pixel format."""
    for frame in frames:
        if frame.interlaced_frame:
            break
        yield frame
    else:
        return
    graph = Graph()
    graph.threads = 1
    graph.link_nodes(
        graph.add_buffer(frame),
        graph.add("bwdif", mode="send_field", deint="interlaced"),
        graph.add("buffersink"),
    ).configure()
    graph.vpush(frame)
    while True:
        graph.vpush(next_frame := next(frames, None))
        with suppress(BlockingIOError, EOFError):
            while True:
                yield graph.vpull()
        if next_frame is None:
            return


def _get_square_pixel_size(width: int, height: int, aspect_ratio: float) -> tuple[int, int]:
    """Enlarge one axis to an even length, so that no resolution is lost."""
    if aspect_ratio > 1 + SQUARE_PIXEL_TOLERANCE:
        return 2 * round(width * aspect_ratio / 2), height
    if aspect_ratio < 1 - SQUARE_PIXEL_TOLERANCE:
        return width, 2 * round(height / aspect_ratio / 2)
    return width, height


def _make_template(frame: av.VideoFrame, width: int, height: int) -> av.VideoFrame:
    """Select the nearest of four common pixel formats. Encoders need 4:4:4 for odd sizes."""
    subsampling = "444" if width % 2 or height % 2 or "444" in frame.format.name else "420"
    depth = "10le" if frame.format.components[0].bits > 8 else ""
    template = av.VideoFrame(2, 2, f"yuv{subsampling}p{depth}")
    copy_properties(frame, template)
    if frame.format.is_rgb or frame.format.has_palette:
        template.color_range, template.colorspace = ColorRange.MPEG, BT601_COLORSPACE
    return template
