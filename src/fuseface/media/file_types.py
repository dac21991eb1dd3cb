"""File type identification by content. It loads no decoder."""

import re
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple

from fuseface.media.isobmff import find_boxes

Category = Literal["image", "video", "unsupported", "other"]


class FileType(NamedTuple):
    category: Category
    """Here "unsupported" is an image, video or document that fuseface cannot process, and
    "other" has no recognizable visual content, which includes audio-only files."""
    format: str = ""
    """An image's Pillow format, a video's FFmpeg demuxer if known, or else a name for messages."""


IMAGE_FORMATS = {
    **dict.fromkeys((".jpg", ".jpeg", ".jpe", ".jfif", ".mpo"), "JPEG"),
    **dict.fromkeys((".png", ".apng"), "PNG"),
    ".bmp": "BMP",
    ".gif": "GIF",
    **dict.fromkeys((".ppm", ".pgm", ".pbm", ".pnm"), "PPM"),
    ".webp": "WEBP",
    ".avif": "AVIF",
    **dict.fromkeys((".heic", ".heif", ".hif"), "HEIF"),
    **dict.fromkeys((".tif", ".tiff"), "TIFF"),
    ".jxl": "JXL",
}
"""Pillow's format name for each image suffix."""
VIDEO_FORMATS = {
    **dict.fromkeys((".mp4", ".m4v", ".3gp", ".3g2", ".f4v", ".lrv", ".insv"), "mp4"),
    **dict.fromkeys((".mov", ".qt"), "mov"),
    **dict.fromkeys((".avi", ".divx"), "avi"),
    **dict.fromkeys((".ts", ".mts", ".m2ts", ".m2t", ".tod"), "mpegts"),
    **dict.fromkeys((".mpg", ".mpeg", ".vob", ".mod"), "vob"),
    **dict.fromkeys((".wmv", ".asf"), "asf"),
    **dict.fromkeys((".ogv", ".ogg"), "ogv"),
    **dict.fromkeys((".h264", ".264", ".avc"), "h264"),
    **dict.fromkeys((".h265", ".265", ".hevc"), "hevc"),
    **dict.fromkeys((".m2v", ".m1v", ".mpv"), "mpeg2video"),
    **dict.fromkeys((".dv", ".dif"), "dv"),
    **{".mkv": "matroska", ".webm": "webm", ".flv": "flv", ".mxf": "mxf"},
    **{".nut": "nut", ".ivf": "ivf", ".y4m": "yuv4mpegpipe"},
}
"""FFmpeg's muxer name for each video suffix."""
RAW_SUFFIXES = frozenset(
    f".{suffix}"
    for suffix in "3fr arw cr2 cr3 crw dcr dng erf iiq kdc mef mos mrw nef nrw orf pef raf raw "  # noqa: SIM905
    "rw2 rwl sr2 srf srw x3f".split()
)
CAMERA_RAW = FileType("unsupported", "camera RAW")

HEADER_SIZE = 2048
"""Bytes read to match a signature."""
_STREAM_PROBE_SIZE = 1 << 18
"""Bytes searched for the stream declarations of a container."""
_AUDIO = FileType("other", "audio")
_FTYP = rb".{4}ftyp"
# The first pattern that matches the start of the file wins.
_SIGNATURES: dict[Category, dict[str, bytes]] = {
    "image": {
        "JPEG": rb"\xff\xd8\xff(?!\xf7)",
        "PNG": rb"\x89PNG\r\n\x1a\n",
        "WEBP": rb"RIFF.{4}WEBP",
        "GIF": rb"GIF8[79]a",
        "TIFF": rb"(II[*+]\0|MM\0[*+])(?!.{4}CR\x02)",
        "AVIF": _FTYP + rb"(avi[fs]|m[is]f1(.{4}){1,8}?avi[fs])",
        "HEIF": _FTYP + rb"(he[iv][cxms]|m[is]f1)",
        "JXL": rb"\xff\x0a|\0\0\0\x0cJXL \r\n\x87\n",
        "BMP": rb"BM.{12}[\x0c\x10\x28\x34\x38\x40\x6c\x7c]\0\0\0",
        "PPM": rb"P[1-6](\s++(#[^\r\n]*+\s++)*+\d++){2}\s",
    },
    "unsupported": {
        CAMERA_RAW.format: rb"II\*\0.{4}CR\x02|IIR[OS]\x08\0|MMOR\0|IIU\0|FUJIFILMCCD-RAW|FOVb"
        rb"|\0MRM|II.{4}HEAPCCDR|" + _FTYP + rb"crx ",
        "PDF": rb"(\xef\xbb\xbf)?\s*%PDF-",
        "PostScript": rb"%!PS|\xc5\xd0\xd3\xc6",
        "Photoshop": rb"8BPS\0[\x01\x02]",
        "GIMP": rb"gimp xcf ",
        "Krita or OpenRaster": rb"PK\x03\x04.{26}mimetype(image/|application/x-krita)",
        "SVG": rb"(\xef\xbb\xbf)?(\s|<\?.*?\?>|<!--.*?-->)*+<(!DOCTYPE |\w+:)?svg[\s>]",
        "DICOM": rb".{128}DICM",
        "OpenEXR": rb"v/1\x01",
        "Radiance HDR": rb"#\?(RADIANCE|RGBE)",
        "JPEG 2000": rb"\0\0\0\x0cjP  \r\n|\xff\x4f\xff\x51",
        "JPEG XR": rb"II\xbc\x01",
        "Netpbm PAM or PFM": rb"P7\s+[A-Z#]|P[Ff]\s+\d+\s+\d+\s",
        "DjVu": rb"AT&TFORM",
        "DPX or Cineon": rb"SDPX|XPDS|\x80\x2a\x5f\xd7",
        "FITS": rb"SIMPLE  = ",
        "QOI": rb"qoif",
        "DDS": rb"DDS \x7c\0",
        "PCX": rb"\x0a[\0\x02-\x05]\x01[\x01\x02\x04\x08]",
        "icon": rb"\0\0\x01\0[\x01-\x20]\0.{3}\0[\0\x01]\0|icns\0",
        "SGI": rb"\x01\xda[\0\x01][\x01\x02]\0[\x01-\x03]",
        "Sun raster": rb"\x59\xa6\x6a\x95",
        "X11 image": rb"\0\0..\0\0\0\x07\0\0\0[\0-\x02]\0\0\0|/\* XPM \*/",
        "Windows metafile": rb"\xd7\xcd\xc6\x9a|\x01\0\0\0.{36} EMF",
        "JPEG-LS": rb"\xff\xd8\xff\xf7",
        "Flash": rb"[CFZ]WS[\x01-\x32]..[\0-\x08]\0",
        "raw AV1": rb"\x12\0\x0a",
        "RealMedia": rb"\.RMF",
        "Windows TV": rb"\xb7\xd8\x00\x20\x37\x49\xda\x11",
        "RED RAW": rb".{4}RED[12]",
    },
    "video": {
        "mov": _FTYP + rb"|[\0-\x08].{3}(moov|mdat|wide|free|skip|pnot|styp)|.{4}mdat\0",
        "matroska": rb"\x1a\x45\xdf\xa3",
        "avi": rb"RIFF.{4}AVI[ X]",
        "mpeg": rb"\0\0\x01\xba",
        "flv": rb"FLV\x01",
        "asf": rb"\x30\x26\xb2\x75\x8e\x66\xcf\x11",
        "ogg": rb"OggS\0",
        "mxf": rb"\x06\x0e\x2b\x34\x02\x05\x01\x01\x0d\x01\x02",
        "nut": rb"nut/multimedia container",
        "dv": rb"\x1f\x07\0[\x3f\xbf]",
        "ivf": rb"DKIF\0\0",
        "yuv4mpegpipe": rb"YUV4MPEG2 ",
        "mpegvideo": rb"\0\0\x01\xb3",
        "h264": rb"\0?\0\0\x01([\x27\x47\x67]|\x09.\0\0|\x06\x05)",
        "hevc": rb"\0?\0\0\x01[\x40\x46]\x01",
        # Packets of 188, 192 (M2TS) or 204 bytes, after at most one partial packet. The lookahead
        # for a control character rejects text.
        "mpegts": rb"(?=.*?[\0-\x08]).{0,203}?((G.{187}){5}|(G.{191}){5}|(G.{203}){5})",
    },
}
# For each demuxer, the patterns that declare an audio stream and a video stream.
_STREAM_PATTERNS = {
    "matroska": (rb"\x86.A_[A-Z]", rb"\x86.V_[A-Z]"),
    "avi": (rb"strh.{4}auds", rb"strh.{4}(vids|iavs)"),
    "flv": (rb"\AFLV\x01\x04", rb"\AFLV\x01[\x01\x05]|videocodecid"),
    "asf": (rb"\x40\x9e\x69\xf8\x4d\x5b\xcf\x11", rb"\xc0\xef\x19\xbc\x4d\x5b\xcf\x11"),
    "ogg": (rb"\x01vorbis|OpusHead|\x7fFLAC|Speex   ", rb"\x80theora|OVP80|BBCD\0|\x01video\0"),
    **dict.fromkeys(("mpeg", "mpegts"), (rb"\0\0\x01[\xbd\xc0-\xdf]", rb"\0\0\x01[\xe0-\xef\xfd]")),
}
_AMBIGUOUS_SUFFIXES = {".ts", ".mts", ".mod", ".ogg", ".qt", ".dif", ".nut", ".avc", ".mpv"}
"""Video suffixes that other file types use too, such as TypeScript and go.mod."""
# A file with one of these suffixes and no known signature is damaged or has no signature.
_SUFFIX_TYPES = {
    **{suffix: FileType("image", name) for suffix, name in IMAGE_FORMATS.items()},
    **dict.fromkeys(VIDEO_FORMATS.keys() - _AMBIGUOUS_SUFFIXES, FileType("video")),
    **dict.fromkeys(RAW_SUFFIXES, CAMERA_RAW),
    ".tga": FileType("unsupported", "TGA"),
    **dict.fromkeys((".svg", ".svgz"), FileType("unsupported", "SVG")),
    ".dcm": FileType("unsupported", "DICOM"),
    ".xbm": FileType("unsupported", "X11 image"),
    ".pdf": FileType("unsupported", "PDF"),
}


def identify_file(path: Path) -> FileType:
    """Identify a file by its content, or by its suffix if the content has no known signature.

    The fallback makes a damaged `a.jpg` an image, so that its reader reports the damage.

    Args:
        path: A regular file. Opening a FIFO blocks.

    Raises:
        OSError: The file cannot be read.
    """
    with path.open("rb") as file:
        return identify_content(file, path.suffix)


def identify_content(file: BinaryIO, suffix: str = "", probe_streams: bool = True) -> FileType:
    """Identify a seekable binary `file`, as `identify_file` does. Its position is not restored.

    Without `probe_streams`, it reads only `HEADER_SIZE` bytes, and an audio file is a video.
    """
    file.seek(0)
    file_type = _match_signature(file.read(HEADER_SIZE))
    if file_type is None:
        return get_suffix_type(suffix)
    if file_type.format == "TIFF" and suffix.lower() in RAW_SUFFIXES:
        return CAMERA_RAW
    if file_type.format == "JPEG" and suffix.lower() in (".mjpeg", ".mjpg"):
        return FileType("unsupported", "raw Motion JPEG")  # As a photo, it would lose its frames.
    if probe_streams and file_type.category == "video" and _is_audio_only(file, file_type.format):
        return _AUDIO
    return file_type


def get_suffix_type(suffix: str) -> FileType:
    """Return the type that a suffix such as ".JPG" implies, for a file that cannot be read."""
    return _SUFFIX_TYPES.get(suffix.lower(), FileType("other"))


def format_unsupported_error(file_type: FileType) -> str:
    """Return the error message for a file of the "unsupported" category."""
    return f"{file_type.format} files are not supported; export a JPEG, PNG or TIFF instead"


def _match_signature(header: bytes) -> FileType | None:
    for category, patterns in _SIGNATURES.items():
        for format_name, pattern in patterns.items():
            if re.match(pattern, header, re.DOTALL):
                return FileType(category, format_name)
    return None


def _is_audio_only(file: BinaryIO, demuxer: str) -> bool:
    """Return True only if the container declares audio and no video, so damage is not hidden."""
    if demuxer == "mov":
        boxes = find_boxes(file, b"moov/trak/mdia/hdlr")
        handler_types = {box.read_payload(file, 12)[8:] for box in boxes}
        return b"soun" in handler_types and b"vide" not in handler_types
    if demuxer not in _STREAM_PATTERNS:
        return False
    audio_pattern, video_pattern = _STREAM_PATTERNS[demuxer]
    # MPEG streams are declared by their packets, and the video may start after the audio.
    block_count = 64 if demuxer.startswith("mpeg") else 1
    file.seek(0)
    has_audio = False
    for _ in range(block_count):
        block = file.read(_STREAM_PROBE_SIZE)
        if re.search(video_pattern, block, re.DOTALL):
            return False
        has_audio = has_audio or bool(re.search(audio_pattern, block, re.DOTALL))
    return has_audio
