"""The supported video containers, and the encoders that each one is written with."""

from typing import NamedTuple

DEFAULT_MUXERS = {
    **{name: name for name in ("asf", "avi", "dv", "flv", "h264", "hevc", "ivf", "matroska")},
    **{name: name for name in ("mpegts", "mxf", "nut", "yuv4mpegpipe")},
    "live_flv": "flv",
    "mov": "mp4",
    "mpeg": "vob",
    "mpegvideo": "mpeg2video",
    "ogg": "ogv",
}
"""Every permitted demuxer, with the muxer for an output whose suffix names no container."""

_MPEG_OPTIONS = {"qmin": "2", "qmax": "3"}
_VPX_OPTIONS = {"deadline": "realtime", "cpu-used": "6"}
ENCODER_OPTIONS = {
    "libx264": {"preset": "veryfast", "crf": "20"},
    "libx265": {"preset": "veryfast", "crf": "22"},
    "libvpx-vp9": {**_VPX_OPTIONS, "crf": "28", "b": "0", "row-mt": "1"},
    "libvpx": {**_VPX_OPTIONS, "crf": "8", "qmax": "24", "b": "50M"},
    **dict.fromkeys(("mpeg2video", "mpeg4", "wmv2"), _MPEG_OPTIONS),
}
LIVE_ENCODER_OPTIONS = {
    "libx264": {"preset": "ultrafast", "tune": "zerolatency", "crf": "22"},
    "libx265": {"preset": "ultrafast", "tune": "zerolatency"},
    **{name: {"lag-in-frames": "0", "cpu-used": "8"} for name in ("libvpx", "libvpx-vp9")},
}
"""Overrides with which an encoder returns each frame at once."""


class OutputFormat(NamedTuple):
    video_encoder: str = "libx264"
    high_depth_encoder: str | None = None
    """Replaces `video_encoder` above 8 bits. More players decode 10-bit HEVC than 10-bit H.264."""
    audio_encoder: str | None = None
    """For audio that cannot be copied. None if the container holds no audio."""
    copied_audio_codecs: tuple[str, ...] | None = None
    """For a muxer that also accepts codecs that it cannot signal. None leaves it to the muxer."""
    has_constant_rate: bool = False
    """Whether the container or the codec needs frames at multiples of one period."""


OUTPUT_FORMATS = {
    **dict.fromkeys(("matroska", "mov", "mp4", "nut"), OutputFormat("libx264", "libx265", "aac")),
    "asf": OutputFormat("wmv2", None, "wmav2", ("wmav1", "wmav2", "wmapro", "mp3")),
    "avi": OutputFormat(audio_encoder="libmp3lame", has_constant_rate=True),
    "dv": OutputFormat("dvvideo", None, "pcm_s16le", (), has_constant_rate=True),
    "flv": OutputFormat(audio_encoder="aac"),
    "h264": OutputFormat(has_constant_rate=True),
    "hevc": OutputFormat("libx265", has_constant_rate=True),
    "ivf": OutputFormat("libvpx-vp9"),
    "mpeg2video": OutputFormat("mpeg2video", has_constant_rate=True),
    "mpegts": OutputFormat("libx264", "libx265", "ac3", ("aac", "ac3", "eac3", "mp2", "mp3")),
    "mxf": OutputFormat("mpeg2video", None, "pcm_s24le", (), has_constant_rate=True),
    "ogv": OutputFormat("libvpx", None, "libopus", ("flac", "opus", "vorbis")),
    "vob": OutputFormat(
        "mpeg2video", None, "ac3", ("ac3", "dts", "mp2", "mp3"), has_constant_rate=True
    ),
    "webm": OutputFormat("libvpx-vp9", None, "libopus"),
    "yuv4mpegpipe": OutputFormat("wrapped_avframe", has_constant_rate=True),
}
"""By muxer name."""
