"""Video decoding that distinguishes damage from the effects of a cut without re-encoding."""

from collections.abc import Callable, Iterator

import av

from fuseface.media.video_display import MAX_FRAME_PIXELS, check_frame_size

RESYNC_PACKET_COUNT = 32
"""Packets after a cut whose errors are ignored: the delay of frame threads plus reordering."""
_PADDING_PIXELS = 64 * 8192
_ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}
"""FFmpeg's native decoders ignore WebM's alpha channel."""


def get_decoder_limits(max_pixels: int) -> dict[str, str]:
    """Return options that stop FFmpeg from allocating an oversized frame.

    It counts the padding of each row, and `check_frame_size` applies the exact limit.
    """
    return {"max_pixels": str(min(max_pixels + _PADDING_PIXELS, MAX_FRAME_PIXELS * 17 // 16))}


class VideoDecoder:
    """Decodes the packets of `stream`, and calls `on_damage` for each one that is damaged.

    Args:
        has_low_delay: Use no frame threads, each of which delays the output by one frame.
    """

    def __init__(
        self,
        stream: av.VideoStream,
        on_damage: Callable[[], None],
        max_pixels: int,
        has_low_delay: bool,
    ) -> None:
        self._on_damage, self._max_pixels = on_damage, max_pixels
        self._context = stream.cctx
        has_alpha = any(key.lower() == "alpha_mode" for key in stream.metadata)
        if has_alpha and (decoder_name := _ALPHA_DECODERS.get(stream.cctx.name)):
            self._context = av.Codec(decoder_name).create("video")
        self._context.thread_type = "SLICE" if has_low_delay else "AUTO"
        # H.264 flags concealed frames, and with "explode" rejects the first frames of an open GOP.
        error_detection = "0" if self._context.name == "h264" else "explode"
        self._context.options = {"err_detect": error_detection, **get_decoder_limits(max_pixels)}
        self._first_keyframe: av.Packet | None = None
        self._resync_countdown = 0

    def decode_packet(self, packet: av.Packet) -> Iterator[av.VideoFrame]:
        """Yield the frames that become available. An empty packet drains the decoder."""
        if packet.size:
            is_at_cut = self._is_at_cut(packet)
            self._resync_countdown = (
                RESYNC_PACKET_COUNT if is_at_cut else max(self._resync_countdown - 1, 0)
            )
        # Each error interrupts draining, and at most one is pending per delayed packet.
        for _ in range(1 if packet.size else RESYNC_PACKET_COUNT):
            try:
                frames = self._context.decode(packet)
                break
            except av.error.EOFError:
                return
            except av.FFmpegError:
                check_frame_size(self._context.width, self._context.height, self._max_pixels)
                self._report_error()
        else:
            return
        for frame in frames:
            if frame.is_corrupt:
                self._report_error()
            yield frame

    def _is_at_cut(self, packet: av.Packet) -> bool:
        """Whether `packet` is hidden by an edit list, or references frames before the file."""
        if self._first_keyframe is None and packet.is_keyframe:
            self._first_keyframe = packet
        if packet.is_discard or self._first_keyframe is None:
            return True
        keyframe_pts = self._first_keyframe.pts
        return packet.pts is not None and keyframe_pts is not None and packet.pts < keyframe_pts

    def _report_error(self) -> None:
        if not self._resync_countdown:
            self._on_damage()
