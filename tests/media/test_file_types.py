import io

import av
import numpy as np
import pytest
from PIL import Image
from support import PORTRAIT

from fuseface.media.file_types import FileType, identify_content, identify_file


def encode_container(muxer, video_codec, audio_codec):
    file = io.BytesIO()
    with av.open(file, "w", muxer) as container:
        frames = []
        if video_codec:
            stream = container.add_stream(video_codec, 25, width=64, height=48)
            frames.append((stream, av.VideoFrame.from_ndarray(np.zeros((48, 64, 3), np.uint8))))
        sample_rate = 44_100 if muxer == "flv" else 48_000
        stream = container.add_stream(audio_codec, sample_rate, layout="mono", bit_rate=64_000)
        audio = av.AudioFrame.from_ndarray(np.zeros((1, 9600), np.int16), layout="mono")
        audio.sample_rate = sample_rate
        for stream, frame in [*frames, (stream, audio)]:  # noqa: B020
            container.mux([*stream.encode(frame), *stream.encode()])
    return file


@pytest.mark.parametrize(
    ("muxer", "video_codec", "audio_codec", "demuxer"),
    [
        *[(muxer, "mpeg4", "aac", "mov") for muxer in ("mp4", "mov", "3gp")],
        ("matroska", "mpeg4", "aac", "matroska"),
        ("webm", "libvpx", "libopus", "matroska"),
        ("avi", "mpeg4", "mp2", "avi"),
        ("mpegts", "mpeg2video", "mp2", "mpegts"),
        ("vob", "mpeg2video", "ac3", "mpeg"),
        ("flv", "flv", "aac", "flv"),
        ("asf", "wmv2", "wmav2", "asf"),
        ("ogg", "libvpx", "libopus", "ogg"),
    ],
)
def test_container_is_a_video_only_with_a_video_stream(muxer, video_codec, audio_codec, demuxer):
    video = encode_container(muxer, video_codec, audio_codec)
    assert identify_content(video, ".jpg") == FileType("video", demuxer)
    audio = encode_container(muxer, None, audio_codec)
    assert identify_content(audio, ".mp4") == FileType("other", "audio")


def test_mp4_without_a_movie_box_is_a_video():
    content = encode_container("mp4", "mpeg4", "aac").getvalue()
    assert identify_content(io.BytesIO(content[: content.index(b"moov") - 4])).category == "video"


@pytest.mark.parametrize(
    "format_name", ["JPEG", "PNG", "WEBP", "GIF", "TIFF", "AVIF", "BMP", "PPM"]
)
def test_image_is_identified_by_content(tmp_path, format_name):
    Image.new("RGB", (8, 8)).save(tmp_path / "image.mp4", format_name)
    assert identify_file(tmp_path / "image.mp4") == FileType("image", format_name)


@pytest.mark.parametrize(
    ("content", "suffix", "expected"),
    [
        (b"%PDF-1.7", "", ("unsupported", "PDF")),
        (b"8BPS\0\1", "", ("unsupported", "Photoshop")),
        (b'<?xml version="1.0"?>\n<!-- a -->\n<svg xmlns="">', ".xml", ("unsupported", "SVG")),
        (bytes(128) + b"DICM", "", ("unsupported", "DICOM")),
        (b"v/1\x01", "", ("unsupported", "OpenEXR")),
        (b"\x01\xda\0\x01\0\x03", "", ("unsupported", "SGI")),
        (b"FWS\x09\x10\x27\0\0", "", ("unsupported", "Flash")),
        (b"\xff\xd8\xff\xf7", "", ("unsupported", "JPEG-LS")),
        (PORTRAIT.read_bytes()[:64], ".mjpeg", ("unsupported", "raw Motion JPEG")),
        (b"II*\0\x10\0\0\0CR\2\0", ".tif", ("unsupported", "camera RAW")),
        (b"\0\0\0\x18ftypcrx ", "", ("unsupported", "camera RAW")),
        (b"MM\0*\0\0\0\x08", ".NEF", ("unsupported", "camera RAW")),
        (PORTRAIT.read_bytes()[:64], ".NEF", ("image", "JPEG")),
        (b"\0\0\0\x18ftypmif1\0\0\0\0mif1avif", "", ("image", "AVIF")),
        (b"\0\0\0\x18ftypmif1\0\0\0\0mif1heic", "", ("image", "HEIF")),
        ((b"\0\0\0\0G" + bytes(187)) * 8, "", ("video", "mpegts")),
        (b"", ".JPG", ("image", "JPEG")),
        (b"<html>", ".mp4", ("video", "")),
        (b"<html><svg>", ".html", ("other", "")),
        (b"export const count = 1;", ".ts", ("other", "")),
        (b"#EXTM3U\nclip.ts", ".m3u8", ("other", "")),
        (b"BMW service history, 2019", ".txt", ("other", "")),
        (b"The free software license", ".txt", ("other", "")),
        (b"G" * 2000, ".txt", ("other", "")),
    ],
    ids=lambda value: value[1] if isinstance(value, tuple) else "",
)
def test_signature_takes_precedence_over_suffix(content, suffix, expected):
    assert identify_content(io.BytesIO(content), suffix) == expected
