import json
import tracemalloc

import numpy as np
import pytest
from batch_support import invoke_cli
from panoramas import PANORAMA_XMP, VIEW_FACE, make_panorama, render_view
from photos import PHOTO, PHOTO_FACE, blur_photo, encode_with_pillow, is_redacted, run_job
from PIL import Image, ImageSequence
from support import list_camera_images, measure_sharpness, read_portrait

from fuseface import MediaError, blur, box_ops, read_image
from fuseface.batch.jobs import BlurJob, CropJob, DetectJob
from fuseface.editing.cropping import Cropper
from fuseface.media.image_reader import read_image_with_projection
from fuseface.media.projection import Equirectangular

JPEG_START = b"\xff\xd8\xff"


def test_mpo_loses_its_second_view(tmp_path):
    image = Image.fromarray(PHOTO)
    image.save(tmp_path / "pair.mpo", save_all=True, append_images=[image])
    assert blur_photo(tmp_path / "pair.mpo").read_bytes().count(JPEG_START) == 1


@pytest.mark.parametrize("suffix", ["png", "webp", "tiff"])
def test_color_of_transparent_pixels_is_cleared(tmp_path, suffix):
    pixels = np.dstack([PHOTO, np.full(PHOTO.shape[:2], 255, np.uint8)])
    pixels[:200, :, 3] = 0
    Image.fromarray(pixels).save(tmp_path / f"cutout.{suffix}", lossless=True, exact=True)
    output = np.array(Image.open(blur_photo(tmp_path / f"cutout.{suffix}")))
    assert not output[:200].any()
    np.testing.assert_array_equal(output[220:], pixels[220:])


@pytest.mark.parametrize("ink", [0, 255])
def test_face_in_the_alpha_channel_is_redacted(tmp_path, ink):
    alpha = PHOTO[..., 1] if ink else ~PHOTO[..., 1]
    Image.fromarray(np.dstack([np.full_like(PHOTO, ink), alpha])).save(tmp_path / "ink.png")
    output = np.array(Image.open(blur_photo(tmp_path / "ink.png")))
    assert is_redacted(output[..., [3] * 3], np.dstack([alpha] * 3))


def test_bright_scale_bar_does_not_hide_a_face_in_deep_samples(tmp_path):
    samples = PHOTO[..., 1].astype(np.uint16) * 2
    samples[-8:] = np.linspace(0, 65535, samples[-8:].size).reshape(8, -1)
    Image.fromarray(samples).save(tmp_path / "scale_bar.png")
    output = np.array(Image.open(blur_photo(tmp_path / "scale_bar.png")))
    assert is_redacted(np.dstack([(output // 2).astype(np.uint8)] * 3))


@pytest.mark.parametrize("suffix", ["gif", "png", "webp", "avif", "tiff", "heic"])
def test_every_frame_and_page_is_redacted(tmp_path, suffix):
    first, *others = (Image.fromarray(np.roll(PHOTO, 30 * index, 1)) for index in range(3))
    path = tmp_path / f"frames.{suffix}"
    first.save(path, save_all=True, append_images=others, duration=[100, 200, 300], speed=10)
    frames, durations = [], []
    for frame in ImageSequence.Iterator(Image.open(blur_photo(path))):
        frames.append(np.roll(frame.convert("RGB"), -30 * len(frames), 1))
        durations.append(frame.info.get("duration"))
    assert list(map(is_redacted, frames)) == [True] * 3
    assert durations == ([None] * 3 if suffix in ("tiff", "heic") else [100, 200, 300])


def test_pages_keep_their_sizes_and_modes(tmp_path):
    pages = [
        Image.fromarray(PHOTO[:230]).convert("CMYK"),
        Image.fromarray(PHOTO[..., 1] * np.uint16(257)),
    ]
    Image.fromarray(PHOTO).save(tmp_path / "pages.tif", save_all=True, append_images=pages)
    output = ImageSequence.Iterator(Image.open(blur_photo(tmp_path / "pages.tif")))
    layouts = [(page.mode, page.height, is_redacted(read_image(page))) for page in output]
    assert layouts == [("RGB", 256, True), ("CMYK", 230, True), ("I;16", 256, True)]
    for suffix, message in ((".png", "different sizes"), (".jpg", "multiple frames as JPEG")):
        with pytest.raises(MediaError, match=message):
            blur_photo(tmp_path / "pages.tif", suffix)


def test_primary_heif_image_is_reported_first_and_stays_primary(tmp_path):
    path = tmp_path / "burst.heic"
    Image.fromarray(PHOTO[:224]).save(
        path, save_all=True, append_images=[Image.fromarray(PHOTO)], primary_index=1
    )
    result = run_job(BlurJob(tmp_path / "out"), path)
    assert (result.height, result.later_frames[0].height) == (256, 224)
    output = Image.open(tmp_path / "out/burst.heic")
    assert (output.tell(), output.height) == (1, 256)
    assert [is_redacted(np.array(page)) for page in ImageSequence.Iterator(output)] == [True] * 2


def test_default_apng_image_is_reported_first_and_stays_outside_the_animation(tmp_path):
    path, frames = tmp_path / "poster.png", [np.roll(PHOTO, shift, 1) for shift in (30, 60)]
    Image.fromarray(PHOTO).save(
        path,
        default_image=True,
        append_images=list(map(Image.fromarray, frames)),
        duration=[50, 70],
    )
    result = run_job(BlurJob(tmp_path / "out"), path)
    assert box_ops.compute_iou(result.faces.boxes[0], PHOTO_FACE) > 0.6
    output = Image.open(tmp_path / "out/poster.png")
    assert output.default_image
    for index, duration in enumerate((None, 50, 70)):
        output.seek(index)
        assert is_redacted(np.roll(output, -30 * index, 1))
        assert output.info.get("duration") == duration


def test_jpeg_keeps_its_quantization_tables(tmp_path):
    Image.fromarray(PHOTO).save(tmp_path / "low.jpg", quality=40)
    tables = Image.open(tmp_path / "low.jpg").quantization
    assert Image.open(blur_photo(tmp_path / "low.jpg")).quantization == tables


@pytest.mark.parametrize(("longitude", "latitude"), [(180, 10), (-30, -80)])
def test_panorama_round_trips_through_a_result_file(tmp_path, monkeypatch, longitude, latitude):
    monkeypatch.chdir(tmp_path)
    panorama = make_panorama(longitude, latitude)
    Image.fromarray(panorama).save("a.jpg", xmp=PANORAMA_XMP, quality=95)
    invoke_cli("detect a.jpg -o faces.jsonl")
    (face,) = json.loads((tmp_path / "faces.jsonl").read_text())["faces"]
    assert face["box"][0] < 0 or face["box"][2] > 1024
    invoke_cli("blur a.jpg -o out.png --faces faces.jsonl")
    pixels, projection = read_image_with_projection("out.png")
    assert projection == Equirectangular()
    before, after = (render_view(image, longitude, latitude) for image in (panorama, pixels))
    assert measure_sharpness(after, VIEW_FACE) < measure_sharpness(before, VIEW_FACE) / 2
    assert (
        np.abs(
            blur("a.jpg", run_job(DetectJob(), tmp_path / "a.jpg").faces) - pixels.astype(int)
        ).mean()
        < 0.1
    )


def test_32_px_faces_are_redacted_in_a_27_megapixel_image(tmp_path):
    tile = np.array(Image.fromarray(read_portrait()).resize((145, 145), Image.Resampling.LANCZOS))
    canvas = np.full((3000, 9000, 3), 128, np.uint8)
    for index in range(8):
        canvas[333 * index :, 1001 * index :][:145, :145] = tile
    Image.fromarray(canvas).save(tmp_path / "large.jpg", quality=95)
    assert len(run_job(BlurJob(tmp_path / "out"), tmp_path / "large.jpg").faces) >= 8


def measure_peak_memory(job, path):
    """Return the peak bytes of Python objects and NumPy arrays."""
    tracemalloc.start()
    try:
        run_job(job, path)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("job_type", [BlurJob, DetectJob])
def test_memory_does_not_grow_with_the_frame_count(tmp_path, job_type):
    peaks = []
    for count in (2, 3, 18):  # The first run imports modules.
        first, *others = (Image.new("RGB", (320, 240), (index, 0, 9)) for index in range(count))
        first.save(tmp_path / "a.png", append_images=others)
        peaks.append(measure_peak_memory(job_type(tmp_path / "out"), tmp_path / "a.png"))
    assert peaks[2] - peaks[1] < 3 * 320 * 240 * 3


def test_one_crop_is_in_memory_at_a_time(tmp_path):
    (tmp_path / "a.jpg").write_bytes(
        encode_with_pillow(np.tile(PHOTO[::2, ::2], (2, 4, 1)), "JPEG")
    )
    peak = measure_peak_memory(CropJob(tmp_path / "out", Cropper(size=1500)), tmp_path / "a.jpg")
    assert len(list((tmp_path / "out").iterdir())) == 8 and peak < 3 * 1500 * 1500 * 3


def test_camera_files_keep_their_size_and_hold_one_image(tmp_path):
    for source in list_camera_images():
        if source.stat().st_size > 1_500_000 or "iphone11" in source.name:  # Large, and redundant.
            continue
        result = run_job(BlurJob(tmp_path, keep_metadata=True), source)
        content = (tmp_path / source.name).read_bytes()
        if content.startswith(JPEG_START):
            assert content.count(JPEG_START) == 1 and content.endswith(b"\xff\xd9"), source
        with Image.open(tmp_path / source.name) as image:
            assert image.size == (result.width, result.height)
            assert not any(image.info.get(key) for key in ("thumbnails", "aux", "depth_images"))
