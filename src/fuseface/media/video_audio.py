"""Carrying an audio stream into an output: by stream copy, or else by transcoding."""

import io
import math
from collections import deque
from collections.abc import Iterator
from fractions import Fraction

import av
from av.container import OutputContainer

from fuseface.media.time_range import TimeRange
from fuseface.media.video_formats import OUTPUT_FORMATS

PREROLL_DURATION = 0.08
"""Seconds of audio before an edit list's start that a decoder needs. Opus needs the most."""
BIT_RATE_PER_CHANNEL = 96_000
_MAX_PACKET_DURATION = 1
"""Seconds, including the pre-roll. A container need not declare a packet's duration."""
_MAX_BIT_RATE = 448_000
_DEFAULT_SAMPLE_RATE = 48_000
_MAX_CHANNEL_COUNTS = {"aac": 8, "ac3": 6, "libopus": 8, "pcm_s24le": 8}
"""Other encoders take two channels."""


class AudioCopier:
    """Copies packets, except those that an edit list hides."""

    def __init__(self, container: OutputContainer, source: av.AudioStream) -> None:
        self.stream = container.add_stream_from_template(source, opaque=True)
        self.has_dropped_packets = False
        self._has_edit_list = source.container.format.name.startswith("mov")
        self._preroll: deque[av.Packet] | None = deque()
        """The latest hidden packets; None after the first audible one."""

    def convert_packet(self, packet: av.Packet | None) -> Iterator[av.Packet]:
        """Yield the output packets for an input packet, or for None at the end."""
        if packet is None:
            return
        packet.stream = self.stream
        if not (packet.is_discard or (self._has_edit_list and _get_end_time(packet) <= 0)):
            yield from self._preroll or ()
            self._preroll = None
            yield packet
        elif self._preroll is not None:
            self._preroll.append(packet)
            while _get_end_time(packet) - _get_end_time(self._preroll[0]) >= PREROLL_DURATION:
                self._preroll.popleft()


class AudioTranscoder:
    """Decodes packets, which applies the edit list, and encodes the samples in `time_range`."""

    def __init__(
        self,
        container: OutputContainer,
        source: av.AudioStream,
        encoder: str,
        time_range: TimeRange,
    ) -> None:
        self._decoder, self._time_range = source.cctx, time_range
        sample_rate, channel_count = source.cctx.sample_rate, source.cctx.channels
        if sample_rate not in (av.Codec(encoder, "w").audio_rates or ()):
            sample_rate = _DEFAULT_SAMPLE_RATE
        if channel_count > _MAX_CHANNEL_COUNTS.get(encoder, 2) or container.format.name == "dv":
            channel_count = 2
        stream = container.add_stream(
            encoder,
            sample_rate,
            layout=f"{channel_count}c",
            bit_rate=min(BIT_RATE_PER_CHANNEL * channel_count, 4 * sample_rate, _MAX_BIT_RATE),
            disposition=source.disposition,
        )
        assert isinstance(stream, av.AudioStream)
        self.stream = stream
        self.has_dropped_packets = False
        self._resampler = av.AudioResampler()
        self._input_format: tuple[str, str, int] | None = None

    def convert_packet(self, packet: av.Packet | None) -> Iterator[av.Packet]:
        """Yield the output packets for an input packet, or for None at the end."""
        try:
            frames = self._decoder.decode(packet)
        except av.FFmpegError:
            self.has_dropped_packets, frames = True, []
        for frame in frames:
            input_format = frame.format.name, frame.layout.name, frame.sample_rate
            if input_format != self._input_format:  # Broadcasts switch between stereo and 5.1.
                yield from self._encode_frame(None)
                encoder, self._input_format = self.stream.cctx, input_format
                self._resampler = av.AudioResampler(encoder.format, encoder.layout, encoder.rate)
            yield from self._encode_frame(frame)
        if packet is None:
            yield from self._encode_frame(None)
            yield from self.stream.encode(None)

    def _encode_frame(self, frame: av.AudioFrame | None) -> Iterator[av.Packet]:
        is_trimmed = self._time_range.is_bounded
        for resampled in self._resampler.resample(frame):
            if resampled is not None:
                kept = _trim_samples(resampled, self._time_range) if is_trimmed else resampled
                if kept is not None:
                    yield from self.stream.encode(kept)


def add_audio_stream(
    container: OutputContainer, source: av.AudioStream, time_range: TimeRange
) -> AudioCopier | AudioTranscoder | None:
    """Add a stream for `source`. Return None if it has no decoder, or `container` has no audio.

    A bounded `time_range` is transcoded, because a copied packet can hold sound from outside it.
    """
    encoder = OUTPUT_FORMATS[container.format.name].audio_encoder
    if not (encoder and source.cctx and source.cctx.sample_rate and source.cctx.channels):
        return None
    converter = (
        AudioCopier(container, source)
        if not time_range.is_bounded and _can_copy_stream(source, container.format.name)
        else AudioTranscoder(container, source, encoder, time_range)
    )
    converter.stream.metadata.clear()
    if source.language:
        converter.stream.metadata["language"] = source.language
    return converter


def is_packet_needed(packet: av.Packet, time_range: TimeRange) -> bool:
    """Return False for a packet that ends too early to affect the samples in `time_range`."""
    return packet.pts is None or _get_end_time(packet) >= time_range.start - _MAX_PACKET_DURATION


def _trim_samples(frame: av.AudioFrame, time_range: TimeRange) -> av.AudioFrame | None:
    """Return the samples in `time_range`, with times that count from its start if it has one."""
    rate, time = frame.sample_rate, frame.time or 0
    first, stop = (
        round(min(max((bound - time) * rate, 0), frame.samples))
        for bound in (time_range.start, time_range.end)
    )
    if first >= stop:
        return None
    fifo, frame.pts = av.AudioFifo(), None
    fifo.write(frame)
    if first:
        fifo.read(first)
    trimmed = fifo.read(stop - first)
    assert trimmed
    origin = time_range.start if math.isfinite(time_range.start) else 0
    trimmed.pts, trimmed.time_base = round((time - origin) * rate) + first, Fraction(1, rate)
    return trimmed


def _can_copy_stream(source: av.AudioStream, muxer: str) -> bool:
    codec = source.cctx.codec.canonical_name
    if (copied_codecs := OUTPUT_FORMATS[muxer].copied_audio_codecs) is not None:
        return codec in copied_codecs
    if codec == "aac" and not source.cctx.extradata and muxer in ("avi", "nut"):
        return False  # These muxers do not convert ADTS framing.
    try:  # A muxer checks most codec parameters only when it writes its header.
        with av.open(io.BytesIO(), "w", muxer) as trial:
            trial.add_stream_from_template(source, opaque=True)
            trial.start_encoding()
    except ValueError, av.FFmpegError:
        return False
    return True


def _get_end_time(packet: av.Packet) -> float:
    return float(((packet.pts or 0) + (packet.duration or 0)) * packet.time_base)
