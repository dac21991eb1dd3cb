import io
import struct
import subprocess
import sys

import numpy as np
import pytest
from photos import make_png_chunk
from PIL import Image, ImageOps
from support import PORTRAIT, assert_same_faces, list_camera_images, read_portrait

from fuseface import MediaError, read_image
from fuseface.media.image_reader import (
    MAX_PIXELS,
    iter_frames,
    open_image,
    read_displayed_size,
    read_downscaled,
)

STORAGE_TRANSPOSITIONS = {1: None, 2: 0, 3: 3, 4: 1, 5: 5, 6: 2, 7: 6, 8: 4}


@pytest.mark.parametrize("format_name", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIF"])
@pytest.mark.parametrize("orientation", STORAGE_TRANSPOSITIONS)
def test_every_orientation_is_displayed_upright(tmp_path, format_name, orientation):
    displayed = Image.fromarray(read_portrait()[60:124, 180:276])
    stored = (
        displayed if orientation == 1 else displayed.transpose(STORAGE_TRANSPOSITIONS[orientation])
    )
    exif = Image.Exif()
    exif[274] = orientation
    stored.save(tmp_path / "photo", format_name, exif=exif.tobytes())
    assert read_displayed_size(tmp_path / "photo") == displayed.size
    assert np.abs(read_image(tmp_path / "photo") - np.array(displayed, float)).mean() < 8


@pytest.mark.parametrize(
    ("format_name", "mode"),
    [
        *[(format_name, "RGB") for format_name in ("WEBP", "AVIF", "HEIF", "TIFF", "BMP", "MPO")],
        *[("PNG", mode) for mode in ("L", "LA", "P", "RGBA")],
        *[("JPEG", "CMYK"), ("JPEG", "L"), ("TIFF", "CMYK"), ("GIF", "P")],
    ],
)
def test_formats_are_identified_by_content_and_give_the_same_faces(
    tmp_path, detector, format_name, mode
):
    Image.open(PORTRAIT).convert(mode).save(tmp_path / "misnamed é.JPG", format_name)
    assert_same_faces(detector.detect(tmp_path / "misnamed é.JPG"), detector.detect(PORTRAIT))


@pytest.mark.parametrize("format_name", ["PNG", "TIFF", "PPM"])
def test_16_bit_gray_is_not_clipped(format_name):
    gray, file = read_portrait()[..., 1], io.BytesIO()
    Image.fromarray(gray.astype(np.uint16) * 257).save(file, format_name)
    np.testing.assert_array_equal(read_image(file.getvalue())[..., 0], gray)


def test_camera_files_match_pillow():
    for path in list_camera_images():
        if path.stat().st_size > 800_000:
            continue
        with Image.open(path) as image:
            displayed = ImageOps.exif_transpose(image)
        pixels = read_image(path)
        assert pixels.shape == (displayed.height, displayed.width, 3), path
        if displayed.mode in ("RGB", "L", "CMYK"):
            assert np.array_equal(pixels, displayed.convert("RGB")), path


def test_jpeg_is_downscaled_on_request():
    with open_image(PORTRAIT) as image:
        pixels, *rest = read_downscaled(image, 4)
    assert (pixels.shape, rest) == ((128, 128, 3), [512, 512, 4])


def make_png_header(width, height):
    header = b"IHDR" + struct.pack(">2I5B", width, height, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + make_png_chunk(header) + make_png_chunk(b"IDAT")


def make_dng():
    file = io.BytesIO()
    Image.new("RGB", (8, 8)).save(file, "TIFF", tiffinfo={50706: b"\1\4\0\0"})
    return file.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("empty.jpg", b"", "not an image"),
        ("page.png", b"<html>", "not an image"),
        ("half.jpg", PORTRAIT.read_bytes()[:20_000], "truncated"),
        ("camera.NEF", b"II*\0", "RAW"),
        ("document.jpg", b"%PDF-1.7", "PDF files are not supported"),
        ("half.jxl", b"\xff\x0a\xfa\x7f", "damaged"),
        ("renamed.tif", make_dng(), "RAW"),
        ("huge.png", make_png_header(16_000, 16_000), "250 megapixels"),
        ("vast.png", make_png_header(90_000, 90_000), "250 megapixels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_error_names_the_file_and_the_cause(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(MediaError, match=f"{name}: .*{cause}"):
        read_image(tmp_path / name)


@pytest.mark.parametrize(
    ("array", "received"),
    [
        (np.zeros((3, 64, 64), np.uint8), r"\(3, 64, 64\)"),
        (np.zeros((0, 9, 3), np.uint8), r"\(0, 9, 3\)"),
        (np.zeros((9, 9, 3), np.int64), "int64"),
        (np.full((9, 9, 3), 255.0), r"float64 in 255\.\.255"),
        (np.full((9, 9, 3), np.nan), "nan"),
    ],
)
def test_invalid_array_error_names_the_value(array, received):
    with pytest.raises(MediaError, match=f"got .*{received}"):
        read_image(array)


def test_animation_over_the_limit_is_rejected_before_any_frame_is_decoded():
    frame = b"," + struct.pack("<4HB", 0, 0, 1, 1, 0) + b"\2\2D\1\0"
    header = b"GIF89a" + struct.pack("<2H3B", 1000, 1000, 0x80, 0, 0) + bytes(6)
    with (
        pytest.raises(MediaError, match="1100 megapixels, over the limit of 1000"),
        open_image(header + frame * 1100 + b";") as image,
    ):
        next(iter_frames(image))


def test_avif_decoder_allows_the_documented_size():
    assert Image.MAX_IMAGE_PIXELS // 2 >= MAX_PIXELS  # The limit that Pillow passes to libavif.


def test_reading_a_jpeg_loads_no_other_codec():
    code = f"import sys, fuseface; fuseface.read_image({str(PORTRAIT)!r}); print(*sys.modules)"
    modules = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    plugins = {f"PIL.{name}ImagePlugin" for name in ("Png", "Gif", "Avif", "WebP")}
    assert not modules & {"pillow_heif", "imagecodecs", "tifffile", *plugins}
