import io
import struct

import imagecodecs
import numpy as np
import pytest
import tifffile
from photos import PHOTO, blur_photo, encode_with_pillow, is_redacted, make_png_chunk, run_job
from PIL import Image

from fuseface import MediaError, read_image
from fuseface.batch.jobs import CropJob, DetectJob
from fuseface.media.codecs import load_codec
from fuseface.media.image_reader import open_image, read_displayed_size
from fuseface.media.isobmff import find_boxes, iter_boxes

GRAY = PHOTO[..., 1]


def set_pixels(samples, value, count=1):
    """Return a copy with the first `count` columns of the top ten rows set to `value`."""
    samples = samples.copy()
    samples[:10, :count] = value
    return samples


DEEP_SAMPLES = {
    "10 bits": GRAY * np.uint16(4),
    "14 bits and hot pixels": set_pixels(GRAY * np.uint16(8), 65535),
    "offset": GRAY * np.uint16(2) + 30_000,
    "12-bit color": PHOTO * np.uint16(16),
    "16-bit color": PHOTO * np.uint16(257),
    "gray with alpha": np.dstack([GRAY * np.uint16(4), np.full(GRAY.shape, 65535, np.uint16)]),
    "signed": GRAY * np.int16(8) - 1024,
    "int32": GRAY * np.int32(1000),
    "float over 1": set_pixels(GRAY / np.float32(255), 1.02),
    "float with NaN": set_pixels(set_pixels(GRAY / np.float32(255), np.inf, 9), np.nan),
    "float with no-data": set_pixels(GRAY / np.float32(9), -3.4e38, 200),
    "float64 color": PHOTO / 2550,
    "float16 color": (PHOTO / 255).astype(np.float16),
}


@pytest.mark.parametrize(
    ("name", "suffix"),
    [(name, ".tif") for name in DEEP_SAMPLES]
    + [(name, suffix) for name in list(DEEP_SAMPLES)[:6] for suffix in (".png", ".jxl")],
)
def test_deep_samples_are_redacted_and_keep_their_values(tmp_path, name, suffix):
    samples, path = DEEP_SAMPLES[name], tmp_path / f"deep{suffix}"
    if suffix == ".tif":
        has_alpha = samples.shape[2:] == (2,)
        photometric = "rgb" if samples.shape[2:] == (3,) else "minisblack"
        tifffile.imwrite(
            path,
            samples,
            photometric=photometric,
            extrasamples=[2] * has_alpha or None,
            compression="zlib",
        )
    else:
        imagecodecs.imwrite(path, samples)
    output_path = blur_photo(path)
    output = (tifffile if suffix == ".tif" else imagecodecs).imread(output_path)
    assert output.dtype == samples.dtype and is_redacted(output, samples)
    np.testing.assert_array_equal(output[235:], samples[235:])


def test_deep_color_ppm_is_redacted_and_keeps_its_values(tmp_path):
    header, samples = b"P6\n288 256\n65535\n", (PHOTO * np.uint16(4)).astype(">u2")
    (tmp_path / "a.ppm").write_bytes(header + samples.tobytes())
    content = blur_photo(tmp_path / "a.ppm").read_bytes()
    output = np.frombuffer(content, ">u2", offset=len(header)).reshape(samples.shape)
    assert is_redacted(output, samples) and (output[235:] == samples[235:]).all()


@pytest.mark.parametrize(
    ("samples", "options"),
    [
        (~(GRAY * np.uint16(257)), {"photometric": "miniswhite"}),
        (~(GRAY * np.uint16(257)), {"photometric": "miniswhite", "byteorder": ">"}),
        (1 - GRAY / np.float32(255), {"photometric": "miniswhite"}),
        (GRAY * np.uint16(16), {"bitspersample": 12}),
        (GRAY * np.uint16(64), {"bitspersample": 14}),
        (np.stack([GRAY * np.uint16(257)] * 3), {"photometric": "rgb", "planarconfig": "separate"}),
        (np.rot90(GRAY * np.uint16(257)), {"extratags": [(274, "H", 1, 6)]}),
        (np.dstack([0 * GRAY] * 3 + [~GRAY]) * np.uint16(257), {"photometric": "separated"}),
        (GRAY, {"bigtiff": True, "extratags": [(271, "s", 0, "Canon")]}),
    ],
    ids=lambda value: str(value) if isinstance(value, dict) else "",
)
def test_tiff_variants_are_read_and_written_as_displayed(tmp_path, samples, options):
    tifffile.imwrite(tmp_path / "a.tif", samples, **options)
    np.testing.assert_allclose(read_image(tmp_path / "a.tif")[..., 1], GRAY, atol=2)
    output = read_image(blur_photo(tmp_path / "a.tif"))[..., 1]
    assert is_redacted(output, GRAY)
    np.testing.assert_allclose(output[235:], GRAY[235:], atol=2)


def make_hdr_image(suffix, transfer):
    if suffix == ".png":
        content = encode_with_pillow(PHOTO, "PNG")
        chunks = (b"cICP" + bytes([9, transfer, 0, 1]), b"cLLI" + bytes(8))
        return content[:33] + b"".join(map(make_png_chunk, chunks)) + content[33:]
    if suffix == ".heic":
        return encode_with_pillow(
            PHOTO, "HEIF", color_primaries=9, transfer_characteristics=transfer
        )
    options = {"bitspersample": 10, "primaries": 9, "transfer": transfer}
    if suffix == ".jxl":
        return imagecodecs.jpegxl_encode(PHOTO * np.uint16(4), 90, **options)
    return imagecodecs.avif_encode(PHOTO * np.uint16(4), 80, speed=10, matrix=9, **options)


@pytest.mark.parametrize(
    ("suffix", "output_suffix", "transfer"),
    [
        *[(suffix, None, 16) for suffix in (".png", ".heic", ".avif", ".jxl")],
        *[
            (".png", ".heic", 18),
            (".heic", ".avif", 18),
            (".avif", ".jxl", 18),
            (".jxl", ".png", 18),
        ],
    ],
)
def test_pq_and_hlg_tags_are_kept(tmp_path, suffix, output_suffix, transfer):
    (tmp_path / f"a{suffix}").write_bytes(make_hdr_image(suffix, transfer))
    output_path = blur_photo(tmp_path / f"a{suffix}", output_suffix)
    with open_image(output_path) as image:
        assert load_codec(image.format).read_cicp(image) == (9, transfer)
    assert (b"cLLI" in output_path.read_bytes()) == (suffix == output_path.suffix == ".png")
    output = read_image(output_path)
    assert is_redacted(output) and np.abs(output[235:] - PHOTO[235:].astype(int)).mean() < 8


def test_jpeg_crop_of_an_hdr_image_gets_an_equivalent_profile(tmp_path):
    (tmp_path / "a.avif").write_bytes(make_hdr_image(".avif", 16))
    run_job(CropJob(tmp_path), tmp_path / "a.avif")
    assert b"cicp\0\0\0\0\x09\x10" in Image.open(tmp_path / "a_1.avif.jpg").info["icc_profile"]


def test_jpeg_xl_animation_is_searched_but_not_written(tmp_path):
    imagecodecs.imwrite(tmp_path / "a.jxl", np.stack([PHOTO * 0, PHOTO]), effort=1)
    result = run_job(DetectJob(), tmp_path / "a.jxl")
    assert (len(result.faces), len(result.later_frames[0].faces)) == (0, 1)
    with pytest.raises(MediaError, match="multiple frames as JXL"):
        blur_photo(tmp_path / "a.jxl")


@pytest.mark.parametrize(
    "trailer",
    [b"", bytes(4000), bytes(range(1, 256)) + b"\x3f\xff\xc1SEFT"],
    ids=["none", "zeros", "vendor"],
)
@pytest.mark.parametrize(("mode", "progressive"), [("RGB", False), ("RGB", True), ("CMYK", False)])
def test_jpeg_needs_every_row_but_no_end_marker(mode, progressive, trailer):
    file = io.BytesIO()
    Image.fromarray(PHOTO).convert(mode).save(file, "JPEG", progressive=progressive)
    content = file.getvalue()
    np.testing.assert_array_equal(
        read_image(content[:-2] + trailer), Image.open(file).convert("RGB")
    )
    with pytest.raises(MediaError, match=r"truncated|broken"):
        read_image(content[: len(content) * 2 // 3] + trailer)


def add_clean_aperture(content, width, height, x_offset, y_offset):
    """Add a `clap` property to a one-item AVIF, without moving its media data."""
    file = io.BytesIO(content)
    (meta,), (ipco,), (ipma,) = (
        find_boxes(file, path) for path in (b"meta", b"meta/iprp/ipco", b"meta/iprp/ipma")
    )

    def make_box(box_type, payload):
        return struct.pack(">I4s", len(payload) + 8, box_type) + payload

    clap = make_box(b"clap", struct.pack(">8i", width, 1, height, 1, x_offset, 1, y_offset, 1))
    associations = bytearray([*ipma.read_payload(file), 0x81 + len(list(iter_boxes(file, ipco)))])
    associations[10] += 1
    iprp = make_box(b"ipco", ipco.read_payload(file) + clap) + make_box(b"ipma", associations)
    new_meta = make_box(b"meta", content[meta.start : ipco.start - 16] + make_box(b"iprp", iprp))
    return content.replace(b"meta", b"free", 1) + new_meta


@pytest.mark.parametrize("orientation", [1, 6])
def test_avif_is_cropped_to_its_clean_aperture(tmp_path, orientation):
    exif, path = Image.Exif(), tmp_path / "cropped.avif"
    exif[274] = orientation
    content = encode_with_pillow(PHOTO, "AVIF", exif=exif, speed=10)
    path.write_bytes(add_clean_aperture(content, 64, 200, -112, 28))
    expected = np.rot90(PHOTO[56:, :64], -(orientation == 6))
    assert read_displayed_size(path) == expected.shape[1::-1]
    assert np.abs(read_image(blur_photo(path)) - expected.astype(int)).mean() < 5
