"""Encoding frames with the source's timing, color tags, projection and audio, and nothing else."""

import math
import struct
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from fractions import Fraction
from pathlib import Path
from typing import IO

import av
from av.container import OutputContainer

from fuseface.errors import MediaError, format_error
from fuseface.media.frames import Frame, letterbox_frame
from fuseface.media.time_range import TimeRange
from fuseface.media.video_audio import (
    AudioCopier,
    AudioTranscoder,
    add_audio_stream,
    is_packet_needed,
)
from fuseface.media.video_display import check_frame_size
from fuseface.media.video_formats import ENCODER_OPTIONS, LIVE_ENCODER_OPTIONS, OUTPUT_FORMATS
from fuseface.media.video_reader import describe_stream
from fuseface.media.video_source import VideoSource

LIVE_KEYFRAME_SECONDS = 2
"""The longest that a player which joins a live output waits for a picture."""
_MAX_FRAME_DELAY = 0.75
"""Periods of a constant rate. Soft telecine puts frames halfway, where two can round to one."""
_MAX_MPEG4_TIMESCALE = 65535
_PROJECTION_MUXERS = ("matroska", "mov", "mp4", "webm")
_DROPPED_SIDE_DATA = {
    "A53_CC": "closed captions",
    "DOVI_RPU_BUFFER": "Dolby Vision metadata",
    "DYNAMIC_HDR_PLUS": "HDR10+ metadata",
}


class CanvasTooSmallError(Exception):
    """A frame is wider or taller than the output. Write it again with `measure_canvas_size`."""


@dataclass(frozen=True)
class OutputOptions:
    muxer: str
    """A key of `OUTPUT_FORMATS`."""
    audio: bool = True
    """Whether to carry over the audio streams."""
    canvas_size: tuple[int, int] | None = None
    """The output's width and height. By default, those of the first frame."""
    can_restart: bool = True
    """Whether a frame that exceeds the canvas is a `CanvasTooSmallError`, or is scaled down."""
    time_range: TimeRange = field(default_factory=TimeRange)
    """The caller writes only these frames. With a start, the output's first frame is at time 0."""
    encoder_options: Mapping[str, str] = field(default_factory=dict)


class VideoWriter:
    """Adds its streams on the first frame, when the source's properties are known."""

    def __init__(
        self, container: OutputContainer, source: VideoSource, options: OutputOptions
    ) -> None:
        self._container, self._source, self._options = container, source, options
        self._muxer, self._canvas_size = options.muxer, options.canvas_size
        self._stream: av.VideoStream | None = None
        self._audio_sources = source.audio_streams if options.audio else ()
        self._audio_converters: dict[int, AudioCopier | AudioTranscoder] = {}
        self._early_audio_packets: list[av.Packet] = []
        self._durations: dict[int | None, int] = {}
        """By pts, of the frames inside the encoder, which drops them."""
        self._first_pts = self._output_first_pts = 0
        self._previous_pts: int | None = None
        self._previous_audio_dts: dict[int, int] = {}
        self._skipped_frame_count = 0
        self._has_downscaled_frame = False
        if options.audio:
            source.on_audio_packet = self._write_audio_packet

    def write_frame(self, frame: Frame) -> None:
        """Encode `frame`, letterboxed if its size is not the canvas size.

        Raises:
            CanvasTooSmallError: `frame` would have to be scaled down.
        """
        native = frame.native
        stream = self._stream or self._add_streams(frame)
        assert self._canvas_size
        if frame.size != self._canvas_size:
            if native.width > self._canvas_size[0] or native.height > self._canvas_size[1]:
                if self._options.can_restart:
                    raise CanvasTooSmallError
                self._has_downscaled_frame = True
            native = letterbox_frame(native, *self._canvas_size)
        scale = native.time_base / stream.cctx.time_base
        # Rounding from the first frame keeps timestamp jitter away from the rounding boundaries.
        elapsed = (native.pts or 0) - self._first_pts
        exact_pts = round(float(self._output_first_pts * scale)) + float(elapsed * scale)
        pts = round(exact_pts)
        if self._previous_pts is not None and pts <= self._previous_pts:
            pts = self._previous_pts + 1
            if pts - exact_pts > _MAX_FRAME_DELAY:
                self._skipped_frame_count += 1
                return
        native.pts, native.time_base, self._previous_pts = pts, stream.cctx.time_base, pts
        self._durations[pts] = native.duration = max(round(float(native.duration * scale)), 1)
        self._mux_video(stream.encode(native))

    def finish(self) -> None:
        """Drain the encoders."""
        if self._stream:
            self._mux_video(self._stream.encode(None))
        for converter in self._audio_converters.values():
            self._mux_audio(converter.convert_packet(None))

    def list_notices(self) -> list[str]:
        """Describe what the finished output lacks, while the source is still open."""
        dropped = ", ".join(self._iter_dropped_items())
        notices = [f"dropped {dropped}"] if dropped else []
        if self._has_downscaled_frame:
            notices.append("scaled down the frames that are larger than the first")
        return notices

    def _add_streams(self, frame: Frame) -> av.VideoStream:
        source, first_frame, time_range = self._source, frame.native, self._options.time_range
        self._first_pts = self._output_first_pts = first_frame.pts or 0
        if math.isfinite(time_range.start):
            self._output_first_pts, time_range = 0, replace(time_range, start=frame.time)
        stream = self._stream = _add_video_stream(
            self._container, source, first_frame, self._options.encoder_options
        )
        width, height = self._canvas_size or (first_frame.width, first_frame.height)
        if "444" not in str(stream.cctx.pix_fmt):
            width, height = width + width % 2, height + height % 2
        self._canvas_size = stream.cctx.width, stream.cctx.height = width, height
        if self._muxer == "dv":
            _select_dv_system(stream, source.frame_rate)
        for audio_source in self._audio_sources:
            if converter := add_audio_stream(self._container, audio_source, time_range):
                self._audio_converters[audio_source.index] = converter
        while self._early_audio_packets:
            self._write_audio_packet(self._early_audio_packets.pop(0))
        return stream

    def _write_audio_packet(self, packet: av.Packet) -> None:
        if not is_packet_needed(packet, self._options.time_range):
            return
        if not self._stream:
            self._early_audio_packets.append(packet)
        elif converter := self._audio_converters.get(packet.stream_index):
            self._mux_audio(converter.convert_packet(packet))

    def _mux_video(self, packets: Iterable[av.Packet]) -> None:
        for packet in packets:
            packet.duration = self._durations.pop(packet.pts, 0)
            self._container.mux(packet)

    def _mux_audio(self, packets: Iterable[av.Packet]) -> None:
        for packet in packets:
            self._container.start_encoding()  # This fixes the output time bases.
            assert packet.stream
            packet.rescale_ts(packet.stream.time_base)
            previous_dts = self._previous_audio_dts.get(packet.stream_index)
            if packet.dts is not None:
                if previous_dts is not None and packet.dts <= previous_dts:  # Overlapping splice.
                    packet.pts = packet.dts = previous_dts + 1
                self._previous_audio_dts[packet.stream_index] = packet.dts
            self._container.mux(packet)

    def _iter_dropped_items(self) -> Iterator[str]:
        source = self._source
        for stream in self._audio_sources:
            converter = self._audio_converters.get(stream.index)
            if converter and converter.has_dropped_packets:
                yield f"undecodable packets of {describe_stream(stream)}"
        yield from source.list_dropped_items(
            self._audio_converters if self._options.audio else None
        )
        yield from (v for k, v in _DROPPED_SIDE_DATA.items() if k in source.first_side_data)
        if source.projection.has_tags and self._muxer not in _PROJECTION_MUXERS:
            yield "the 360° and stereo tags"
        if self._skipped_frame_count:
            yield f"{self._skipped_frame_count} frames above the container's constant frame rate"


class _UnseekableOutput:
    """Hides `seek`, since a stream may be in append mode or hold other data, and flushes."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream

    def write(self, data: bytes) -> None:
        self._stream.write(data)
        self._stream.flush()


@contextmanager
def write_video(
    destination: Path | IO[bytes], source: VideoSource, options: OutputOptions
) -> Iterator[VideoWriter]:
    """Write frames of `source` to `destination`, which is incomplete if the block raises.

    A file object, and any output of a live source, can be played while it is written.

    Raises:
        MediaError: An encoder or the muxer failed.
        OSError: `destination` cannot be written.
    """
    muxer = options.muxer
    container = av.open(
        destination.absolute() if isinstance(destination, Path) else _UnseekableOutput(destination),
        "w",
        muxer,
        container_options=_get_muxer_options(destination, muxer, source),
    )
    try:
        writer = VideoWriter(container, source, options)
        yield writer
        writer.finish()
        container.close()
    except OSError:
        raise
    except av.FFmpegError as error:
        raise MediaError(f"cannot encode the output as {muxer}: {format_error(error)}") from None
    finally:
        with suppress(av.FFmpegError):  # It would replace the error that left the file incomplete.
            container.close()


def measure_canvas_size(frames: Iterable[Frame]) -> tuple[int, int]:
    """Return the smallest width and height that contain every frame at its own size."""
    width = height = 0
    for frame in frames:
        width, height = max(width, frame.native.width), max(height, frame.native.height)
    check_frame_size(width, height)
    return width, height


def _get_muxer_options(
    destination: Path | IO[bytes], muxer: str, source: VideoSource
) -> dict[str, str]:
    options = {"flush_packets": "1"} if source.is_live else {}
    if muxer in ("mov", "mp4") and (source.is_live or not isinstance(destination, Path)):
        fragment_flag = "frag_every_frame" if source.is_live else "frag_keyframe"
        options["movflags"] = f"{fragment_flag}+delay_moov+default_base_moof"
    if muxer in ("matroska", "webm") and source.is_live:
        options["cluster_time_limit"] = "0"  # A cluster is written only when it is complete.
    if source.projection.has_tags and muxer in ("mov", "mp4"):
        options["strict"] = "unofficial"  # The spherical video boxes are not in the ISO standard.
    if muxer in ("mpegts", "vob"):
        options["output_ts_offset"] = f"{float(source.clock_offset):.6f}"
    if muxer == "mpegts" and isinstance(
        destination, Path
    ):  # AVCHD and Blu-ray use 192-byte packets.
        options["mpegts_m2ts_mode"] = str(int(destination.suffix.lower() in (".m2ts", ".mts")))
    return options


def _add_video_stream(
    container: OutputContainer,
    source: VideoSource,
    first_frame: av.VideoFrame,
    encoder_options: Mapping[str, str],
) -> av.VideoStream:
    muxer = container.format.name
    codec = av.Codec(_select_video_encoder(muxer, source, first_frame.format), "w")
    options = {**ENCODER_OPTIONS.get(codec.name, {}), **encoder_options}
    if source.is_live:
        options |= LIVE_ENCODER_OPTIONS.get(codec.name, {})
        options["g"] = str(math.ceil(LIVE_KEYFRAME_SECONDS * source.frame_rate))
    if codec.name == "libx265":
        hdr_options = _iter_x265_hdr_options(source.first_side_data)
        options["x265-params"] = ":".join(["log-level=none", *hdr_options])
    if muxer == "avi":
        options["bf"] = "0"  # AVI cannot store the timestamps of reordered frames.
    stream = container.add_stream(codec.name, options=options)
    assert isinstance(stream, av.VideoStream)
    if source.projection.has_tags and muxer in _PROJECTION_MUXERS:
        source.projection.tag_stream(stream)

    frame_rate = source.frame_rate.limit_denominator(_MAX_MPEG4_TIMESCALE)
    if supported_rates := [Fraction(r.numerator, r.denominator) for r in codec.frame_rates or ()]:
        frame_rate = min(supported_rates, key=lambda rate: abs(rate - source.frame_rate))
    time_base = source.time_base
    if OUTPUT_FORMATS[muxer].has_constant_rate and not muxer == source.demuxer == "avi":
        time_base = 1 / frame_rate
    encoder = stream.cctx
    stream.time_base = encoder.time_base = time_base
    if codec.name == "mpeg4":
        encoder.time_base = time_base.limit_denominator(_MAX_MPEG4_TIMESCALE)
    encoder.framerate, encoder.sample_aspect_ratio = frame_rate, 1
    encoder.thread_type = "SLICE" if source.is_live else "AUTO"
    supported_formats = [pixel_format.name for pixel_format in codec.video_formats or ()]
    is_supported = first_frame.format.name in supported_formats
    encoder.pix_fmt = first_frame.format.name if is_supported else "yuv420p"
    encoder.color_range, encoder.colorspace = first_frame.color_range, first_frame.colorspace
    encoder.color_primaries, encoder.color_trc = first_frame.color_primaries, first_frame.color_trc
    if codec.name == "libx265" and muxer in ("mov", "mp4"):
        encoder.codec_tag = "hvc1"  # The only tag that Apple's players accept.
    return stream


def _select_video_encoder(muxer: str, source: VideoSource, pixel_format: av.VideoFormat) -> str:
    output_format = OUTPUT_FORMATS[muxer]
    if (muxer, source.codec_name, pixel_format.name) == ("avi", "mpeg4", "yuv420p"):
        return "mpeg4"
    if pixel_format.components[0].bits > 8 and output_format.high_depth_encoder:
        return output_format.high_depth_encoder
    return output_format.video_encoder


def _select_dv_system(stream: av.VideoStream, frame_rate: Fraction) -> None:
    """DV has fixed frame sizes and rates. PyAV scales each frame to the encoder's size."""
    encoder = stream.cctx
    is_pal = frame_rate % 25 == 0
    height = 576 if is_pal else 480
    encoder.sample_aspect_ratio = Fraction(encoder.width * height, encoder.height * 720)
    encoder.width, encoder.height, encoder.pix_fmt = 720, height, "yuv420p" if is_pal else "yuv411p"
    encoder.framerate = Fraction(25) if is_pal else Fraction(30000, 1001)
    stream.time_base = encoder.time_base = 1 / encoder.framerate


def _iter_x265_hdr_options(side_data: Mapping[str, bytes]) -> Iterator[str]:
    """Convert FFmpeg's structures for HDR10's mastering display and content light levels."""
    if display := side_data.get("MASTERING_DISPLAY_METADATA"):
        rationals = struct.iter_unpack("2i", display[:80])
        values = [numerator / (denominator or 1) for numerator, denominator in rationals]
        red, green, blue, white = (
            f"{values[index] * 5e4:.0f},{values[index + 1] * 5e4:.0f}" for index in (0, 2, 4, 6)
        )
        luminance = f"{values[9] * 1e4:.0f},{values[8] * 1e4:.0f}"
        yield f"master-display=G({green})B({blue})R({red})WP({white})L({luminance})"
    if light_levels := side_data.get("CONTENT_LIGHT_LEVEL"):
        yield "max-cll={},{}".format(*struct.unpack_from("2I", light_levels))
