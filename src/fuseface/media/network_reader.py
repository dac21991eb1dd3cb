"""Opening an RTSP or HTTP URL, without its credentials reaching a message or a log."""

import errno
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction

import av
from av.container import InputContainer

from fuseface.errors import MediaError
from fuseface.media.live_source import MAX_FRAME_RATE, LiveSource
from fuseface.media.video_decoder import get_decoder_limits
from fuseface.media.video_formats import DEFAULT_MUXERS
from fuseface.media.video_reader import VideoReader

OPEN_TIMEOUT, READ_TIMEOUT = 10, 5
"""Seconds to connect, and seconds without data after which a connection counts as lost."""
_MULTIPART_JPEG = "mpjpeg"
# Neither list has "file" or a playlist format, so that a server cannot name another resource.
_HTTP_OPTIONS = {
    "protocol_whitelist": "http,https,httpproxy,tcp,tls",
    "format_whitelist": ",".join([*DEFAULT_MUXERS, _MULTIPART_JPEG]),
}
_RTSP_OPTIONS = {"protocol_whitelist": "tcp,tls,rtp,udp", "rtsp_flags": "prefer_tcp"}
FAST_PROBE_OPTIONS = {"analyzeduration": "100000", "fpsprobesize": "0"}
"""The frames that probing reads are late. By default it reads up to 5 s."""


class NetworkReader(VideoReader):
    """One connection. FFmpeg's log, which a program can enable, quotes URLs: it is discarded."""

    @property
    def is_recording(self) -> bool:
        """Whether it has a known end. A fragmented MP4's duration is that of its first fragment."""
        if self.demuxer == _MULTIPART_JPEG:
            return False
        has_duration = self.duration and (self.demuxer != "mov" or self.stream.frames)
        return bool(has_duration or _has_length(self.container))

    def _iter_packets(self) -> Iterator[av.Packet]:
        packets = super()._iter_packets()
        while True:
            with av.logging.Capture():
                packet = next(packets, None)
            if packet is None:
                return
            yield packet


@contextmanager
def open_url(
    source: LiveSource, url: str, keep_partial: bool, max_pixels: int
) -> Iterator[NetworkReader]:
    """Connect once. Every `MediaError` names `source.name`, and has no reference to `url`."""
    container = _connect(source, url, max_pixels, source.live is not False)
    try:
        if source.live is None and _has_length(container):
            _close(container)
            container = _connect(source, url, max_pixels, probes_fast=False)
        reader = NetworkReader(source.name, container, keep_partial, max_pixels)
        if reader.frame_rate > MAX_FRAME_RATE:  # FFmpeg falls back to the 90 kHz RTP clock.
            reader.frame_rate = Fraction(source.frame_rate).limit_denominator(1001)
        yield reader
    finally:
        _close(container)


def _connect(source: LiveSource, url: str, max_pixels: int, probes_fast: bool) -> InputContainer:
    options = _RTSP_OPTIONS if url.startswith("rtsp") else _HTTP_OPTIONS
    tls_options = {"tls_verify": "1"}
    if ca_file := ssl.get_default_verify_paths().cafile:  # The wheel's own path is its builder's.
        tls_options["ca_file"] = ca_file
    try:
        with av.logging.Capture():
            return av.open(
                url,
                options=get_decoder_limits(max_pixels) | tls_options,
                container_options={**options, **(FAST_PROBE_OPTIONS if probes_fast else {})},
                timeout=(OPEN_TIMEOUT, READ_TIMEOUT),
            )
    except av.error.ExitError:
        reason = f"no response within {OPEN_TIMEOUT} s"
    except av.error.InvalidDataError, av.error.ArgumentError, av.error.EOFError:
        reason = "not a video in a supported container (playlists such as HLS are never followed)"
    except av.FFmpegError as error:
        reason = str(error.strerror)
        if error.errno == errno.EIO and url.startswith(("https", "rtsps")):
            reason = "the TLS handshake failed; for a private certificate, set SSL_CERT_FILE"
    # Outside the handler, so that FFmpeg's exception, which holds the URL, is not the context.
    raise MediaError(f"{source.name}: cannot open it: {reason}")


def _close(container: InputContainer) -> None:
    with av.logging.Capture():
        container.close()


def _has_length(container: InputContainer) -> bool:
    """Some cameras declare an arbitrary length for an endless multipart response."""
    return (container.size or 0) > 0 and container.format.name != _MULTIPART_JPEG
