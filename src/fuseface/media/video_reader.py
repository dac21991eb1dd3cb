"""Demuxing a video into displayed frames with increasing timestamps."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import av
from av.container import InputContainer
from av.stream import Disposition, Stream

from fuseface.errors import MediaError, format_error
from fuseface.media.file_objects import FileObject, get_file_name, rewind_file_object
from fuseface.media.frames import Frame
from fuseface.media.packet_dropper import PacketDropper
from fuseface.media.video_decoder import VideoDecoder, get_decoder_limits
from fuseface.media.video_display import MAX_FRAME_PIXELS, DisplayTransform, check_frame_size
from fuseface.media.video_formats import DEFAULT_MUXERS
from fuseface.media.video_projection import VideoProjection
from fuseface.media.video_source import VideoSource

DURATION_TOLERANCE = 0.25
"""Seconds by which the packets may end before the declared duration."""
MAX_TIMESTAMP_GAP = 10
"""Seconds. In an MPEG stream, a longer gap is a discontinuity and is removed."""
MAX_TIMESTAMP_OVERLAP = 0.1
"""Seconds. A longer step backward is a discontinuity."""
MAX_AUDIO_LAG = 10
"""Seconds by which a container may store audio after the video of the same time."""
_UNKNOWN_AVI_FRAME_COUNT, _UNKNOWN_IVF_DURATION = 1 << 30, 0xFFFFFFFF
"""FFmpeg's placeholders in the header of a file that it wrote to a pipe."""
_FOREIGN_PACKET_PREFIXES = {
    **dict.fromkeys(("mpeg1video", "mpeg2video"), re.compile(rb"\0\0\0\x01(\x09|\x46\x01)")),
    **dict.fromkeys(("h264", "hevc"), re.compile(rb"\0\0\x01\xb3")),
}
"""By decoder: H.264's or HEVC's access unit delimiter, and MPEG-2's sequence header. A transport
stream can change its codec, and a decoder may skip the other's packets without an error."""
# The lists exclude playlists, concat scripts and the network, which a file could otherwise name.
_DEMUXER_OPTIONS = {"format_whitelist": ",".join(DEFAULT_MUXERS), "protocol_whitelist": "file"}
_STILL_IMAGE = Disposition.attached_pic | Disposition.timed_thumbnails | Disposition.still_image


class VideoReader(VideoSource):
    """The default video stream of a container.

    An interlaced first frame doubles `frame_rate` and halves `time_base`.
    """

    def __init__(
        self, name: str, container: InputContainer, keep_partial: bool, max_pixels: int
    ) -> None:
        self.container, self._keep_partial, self._max_pixels = container, keep_partial, max_pixels
        try:
            self.stream = stream = _select_video_stream(container)
            check_frame_size(stream.cctx.width, stream.cctx.height, max_pixels)
        except MediaError as error:
            raise MediaError(f"{name}: {error}") from None
        self.has_timestamps = not container.format.flags & av.format.Flags.no_timestamps.value
        # FFmpeg only estimates a program stream's average rate, and poorly under soft telecine.
        is_dvd_video = (container.format.name, stream.cctx.name) == ("mpeg", "mpeg2video")
        rate = (
            stream.average_rate if self.has_timestamps and not is_dvd_video else stream.codec_rate
        )
        frame_rate = _to_fraction(rate or stream.guessed_rate or Fraction(25))
        super().__init__(name, frame_rate, _to_fraction(stream.time_base))
        self.demuxer, self.codec_name = container.format.name.partition(",")[0], stream.cctx.name
        self.projection = VideoProjection.from_side_data(stream.cctx.coded_side_data)
        self.audio_streams = container.streams.audio
        self._packet_dropper: PacketDropper | None = None
        self._is_broadcast_stream = self.demuxer in ("mpeg", "mpegts")
        if self._is_broadcast_stream:
            self.clock_offset = Fraction(container.start_time or 0, av.time_base)
        self._transform = DisplayTransform(stream, max_pixels)
        self._end_time = 0.0
        self._audio_end_times = {stream.index: 0.0 for stream in self.audio_streams}
        self._is_damaged = False

    @property
    def duration(self) -> float | None:
        """The declared duration in seconds."""
        return self.container.duration and self.container.duration / av.time_base

    def enable_live_mode(self, packet_dropper: PacketDropper) -> None:
        """Decode with the least delay, and continue after damage. Call it before iterating."""
        self._packet_dropper, self._keep_partial = packet_dropper, True

    def iter_frames(self) -> Iterator[Frame]:
        """Yield the displayed frames in `time_range`. The earlier ones are decoded too.

        Raises:
            MediaError: The file is damaged or truncated, and `keep_partial` is false.
        """
        frame_count, previous_pts = 0, None
        packets = self._iter_video_packets()
        try:
            for native in self._transform.iter_frames(self._iter_decoded_frames(packets)):
                assert native.pts is not None
                scale = _to_fraction(native.time_base) / self.time_base
                native.pts, native.duration = int(native.pts * scale), int(native.duration * scale)
                native.time_base = self.time_base
                if native.pts == previous_pts:  # A second field, and the time base is too coarse.
                    continue
                frame = Frame(frame_count, float(native.pts * self.time_base), native)
                frame_count, previous_pts = frame_count + 1, native.pts
                if frame.time >= self.time_range.end:
                    self._read_remaining_audio(packets)
                    break
                if frame.time in self.time_range:
                    yield frame
            if not frame_count:
                raise MediaError(
                    "no decodable frames; the video is damaged, encrypted, "
                    "or stored in another file, which is never opened"
                )
        except MediaError as error:
            raise MediaError(f"{self.name}: {error}") from None

    def list_unsearched_streams(self) -> list[str]:
        streams = _list_video_streams(self.container)
        return [describe_stream(stream) for stream in streams if stream is not self.stream]

    def list_dropped_items(self, audio_indices: Collection[int] | None) -> list[str]:
        items = [
            describe_stream(stream)
            for stream in self.container.streams
            if stream is not self.stream
            and (
                stream.type != "audio"
                or not (audio_indices is None or stream.index in audio_indices)
            )
        ]
        if self.container.chapters():
            items.append("chapters")
        if self._transform.has_transparency:
            items.append("the alpha channel (transparent pixels are black)")
        return items

    def _iter_decoded_frames(self, packets: Iterator[av.Packet]) -> Iterator[av.VideoFrame]:
        """Yield the stream's frames, with strictly increasing timestamps."""
        time_base, previous = self.time_base, None
        default_duration = max(round(1 / (self.frame_rate * time_base)), 1)
        first_dts = 0
        for frame in self._decode_packets(packets):
            frame.duration = frame.duration or default_duration
            pts = frame.best_effort_timestamp
            if self.demuxer == "mov" and pts is not None and pts + frame.duration <= 0:
                continue  # FFmpeg does not flag what the edit list of a fragmented file hides.
            if previous is None:
                first_dts = frame.dts or 0
                self._read_first_frame(frame)
            if self.demuxer == "avi":  # AVI stores no presentation timestamps.
                pts = None if frame.dts is None else frame.dts - first_dts
            if previous is None:
                pts = pts or 0
            elif pts is None or (previous[0] - pts) * time_base > MAX_TIMESTAMP_OVERLAP:
                pts = sum(previous)
            else:
                pts = max(pts, previous[0] + 1)
            frame.pts, frame.time_base = pts, time_base
            previous = pts, frame.duration
            yield frame

    def _read_first_frame(self, frame: av.VideoFrame) -> None:
        self.first_side_data = {key.name: bytes(data) for key, data in frame.side_data.items()}
        if frame.interlaced_frame:
            self.frame_rate, self.time_base = self.frame_rate * 2, self.time_base / 2

    def _decode_packets(self, packets: Iterator[av.Packet]) -> Iterator[av.VideoFrame]:
        decoder = VideoDecoder(
            self.stream, self._report_damage, self._max_pixels, bool(self._packet_dropper)
        )
        if self._packet_dropper:
            packets = self._packet_dropper.filter_packets(packets)
        packet_count = 0
        for packet in packets:
            packet_count += 1
            yield from decoder.decode_packet(packet)
        yield from decoder.decode_packet(av.Packet())
        if packet_count:
            self._check_duration(packet_count)

    def _iter_video_packets(self) -> Iterator[av.Packet]:
        """Pass the audio packets between them to `on_audio_packet`."""
        timeline = _Timeline(self.clock_offset) if self._is_broadcast_stream else None
        foreign_prefix = self.demuxer == "mpegts" and _FOREIGN_PACKET_PREFIXES.get(self.codec_name)
        for packet in self._iter_packets():
            if timeline:
                timeline.shift_packet(packet)
            timestamp = packet.dts if packet.pts is None else packet.pts
            if timestamp is not None and packet.time_base:
                end_time = float((timestamp + (packet.duration or 0)) * packet.time_base)
                self._end_time = max(self._end_time, end_time)
                if packet.stream_index in self._audio_end_times:
                    self._audio_end_times[packet.stream_index] = end_time
            # MPEG-TS also flags the intact packet at which two recordings were concatenated.
            if packet.is_corrupt and not self._is_broadcast_stream:
                self._report_damage()
            if packet.stream is self.stream:
                if foreign_prefix and foreign_prefix.match(memoryview(packet)):
                    self._report_damage(
                        f"its video near {self._end_time:.1f} s is not {self.codec_name}, "
                        "and a change of codec is not supported"
                    )
                yield packet
            elif self.on_audio_packet and packet.stream and packet.stream.type == "audio":
                self.on_audio_packet(packet)

    def _read_remaining_audio(self, packets: Iterator[av.Packet]) -> None:
        """Demux, without decoding the video, until every audio stream passes `time_range`."""
        end = self.time_range.end
        while (
            self.on_audio_packet
            and min(self._audio_end_times.values(), default=end) < end
            and self._end_time < end + MAX_AUDIO_LAG
            and next(packets, None) is not None
        ):
            pass

    def _iter_packets(self) -> Iterator[av.Packet]:
        try:
            yield from (packet for packet in self.container.demux() if packet.size)
            return
        except OSError as error:
            reason = format_error(error)
        except av.error.ExitError:
            reason = f"no data for {self.container.read_timeout} s"
        except av.FFmpegError:
            reason = None
        # Outside the handler, so that FFmpeg's exception, which may hold a URL, is not the context.
        if reason:
            raise MediaError(reason)
        self._report_damage()

    def _check_duration(self, packet_count: int) -> None:
        """A file that is truncated between two packets demuxes without an error."""
        declared = self.duration or 0
        if self.demuxer == "avi":  # FFmpeg scales an AVI's duration by the file's actual size.
            if self.stream.frames == _UNKNOWN_AVI_FRAME_COUNT:
                return
            declared = float(self.stream.frames * self.stream.time_base)
        elif self.container.duration_estimation_method != "stream" or (
            self.demuxer == "ivf" and self.stream.duration == _UNKNOWN_IVF_DURATION
        ):
            return
        elif self.demuxer == "mov" and (start := self.stream.start_time or 0) < 0:
            # A fragmented file's duration includes what its edit list hides.
            declared = float((start + (self.stream.duration or 0)) * self.stream.time_base)
        tolerance = max(DURATION_TOLERANCE, 2 / float(self.frame_rate))
        if not 0 < self.stream.frames <= packet_count and self._end_time < declared - tolerance:
            self._report_damage(f"truncated: it ends at {self._end_time:.1f} s of {declared:.1f} s")

    def _report_damage(self, message: str | None = None) -> None:
        message = message or f"damaged or truncated near {self._end_time:.1f} s"
        if not self._keep_partial:
            raise MediaError(f"{message}; `keep_partial` processes the readable frames")
        if not self._is_damaged:
            self._is_damaged = True
            self.notices.append(f"{message}; kept the readable frames")


class _Timeline:
    """Makes timestamps continuous where MPEG recordings were spliced or concatenated."""

    def __init__(self, start_time: Fraction) -> None:
        self._latest_offset = -start_time
        self._offsets: dict[int, Fraction] = {}
        self._next_times: dict[int, Fraction] = {}

    def shift_packet(self, packet: av.Packet) -> None:
        index, time_base = packet.stream_index, _to_fraction(packet.time_base)
        offset = self._offsets.setdefault(index, self._latest_offset)
        if packet.dts is not None and packet.stream and packet.stream.type in ("video", "audio"):
            time = packet.dts * time_base
            gap = time + offset - self._next_times.get(index, time + offset)
            if not -MAX_TIMESTAMP_OVERLAP <= gap <= MAX_TIMESTAMP_GAP:
                # Reuse another stream's correction of this discontinuity, to stay synchronized.
                if self._latest_offset == offset or abs(offset - gap - self._latest_offset) > 1:
                    self._latest_offset = offset - gap
                offset = self._offsets[index] = self._latest_offset
            self._next_times[index] = time + offset + (packet.duration or 0) * time_base
        shift = round(offset / time_base)
        packet.dts = None if packet.dts is None else packet.dts + shift
        packet.pts = None if packet.pts is None else packet.pts + shift


@contextmanager
def open_video(
    source: Path | FileObject,
    keep_partial: bool = False,
    max_pixels: int = MAX_FRAME_PIXELS,
    name: str | None = None,
    options: Mapping[str, str] | None = None,
) -> Iterator[VideoReader]:
    """Open a video, whose container is recognized by its content.

    Args:
        source: A file object may be unseekable. A seekable one is rewound. It stays open.
        keep_partial: Skip damaged or missing data with a notice, instead of raising.
        max_pixels: The limit on a frame's width × height.
        name: For messages. By default that of `source`.
        options: More demuxer options.

    Raises:
        MediaError: The file is not a supported video, or its frames exceed the size limit.
    """
    name = name or (str(source) if isinstance(source, Path) else get_file_name(source))
    if not isinstance(source, Path):
        rewind_file_object(source)
    try:
        container = av.open(
            source.absolute() if isinstance(source, Path) else source,
            "r",
            options=get_decoder_limits(max_pixels),
            container_options={**(options or {}), **_DEMUXER_OPTIONS},
        )
    except OSError as error:
        raise MediaError(f"{name}: {format_error(error)}") from None
    except av.FFmpegError:
        raise MediaError(
            f"{name}: damaged, or not a video in a supported container "
            "(playlists and concat scripts are never followed)"
        ) from None
    with container:
        yield VideoReader(name, container, keep_partial, max_pixels)


def describe_stream(stream: Stream) -> str:
    """Return a name for messages, such as "audio stream 2 (aac)"."""
    stream_type = "cover image" if stream.disposition & _STILL_IMAGE else stream.type
    codec = f" ({stream.cctx.codec.canonical_name})" if stream.cctx else ""
    return f"{stream_type} stream {stream.index}{codec}"


def _list_video_streams(container: InputContainer) -> list[av.VideoStream]:
    """Return the video streams, without cover images and thumbnails."""
    return [stream for stream in container.streams.video if not stream.disposition & _STILL_IMAGE]


def _select_video_stream(container: InputContainer) -> av.VideoStream:
    streams = _list_video_streams(container)
    if not streams:
        raise MediaError("it has no video stream")
    if not (decodable_streams := [stream for stream in streams if stream.cctx]):
        raise MediaError("its video codec has no decoder")
    return max(decodable_streams, key=lambda stream: bool(stream.disposition & Disposition.default))


def _to_fraction(ratio: av.AVRational | Fraction) -> Fraction:
    return Fraction(ratio.numerator, ratio.denominator)
