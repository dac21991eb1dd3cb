"""The portrait options of `crop`, and the overlay and masks of `blur`, through the commands."""

from pathlib import Path

import numpy as np
import pytest
from batch_support import invoke_cli, make_jpeg, read_tree, write_files
from PIL import Image

from fuseface import read_image


@pytest.fixture(autouse=True)
def staff_photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_files({f"staff/{1000 + count}.jpg": make_jpeg(count) for count in range(3)})


def test_photos_with_no_face_or_several_are_named_also_when_resumed():
    command = "crop staff -o out --size 40x50 --select largest --name {stem}"
    for options in ("", " --resume"):
        stderr = invoke_cli(command + options).stderr
        assert "1000.jpg: no face" in stderr and "1001.jpg" not in stderr
        assert "1002.jpg: 2 faces; cropped the largest one" in stderr
    assert list(read_tree("out")) == ["1001.jpg", "1002.jpg"]


def test_name_without_a_number_fails_for_several_faces_and_for_a_collision():
    write_files({"staff/1001.png": make_jpeg()})
    stderr = invoke_cli("crop staff -o out --name {stem}.jpg", status=1).stderr
    assert "1002.jpg: it has several faces, and --name has no {number}" in stderr
    assert "1001.png: the output" in stderr and list(read_tree("out")) == ["1001.jpg"]


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
def test_name_selects_the_format_which_has_the_size_and_resolution(suffix):
    invoke_cli(f"crop staff/1001.jpg -o out --size 40x50 --dpi 300 --name {{number:02}}.{suffix}")
    with Image.open(f"out/01.{suffix}") as image:
        assert (image.size, image.format) == ((40, 50), Image.EXTENSION[f".{suffix}"])
        assert image.info.get("dpi", [image.getexif().get(282)])[0] == pytest.approx(300, abs=0.1)


def test_photo_that_is_too_tight_for_the_framing_is_named():
    command = "crop staff/1001.jpg -o out --size 40x50 --face-height 0.3 --overwrite"
    assert "--pad keeps the framing" in invoke_cli(command).stderr
    assert "framing" not in invoke_cli(f"{command} --pad").stderr


@pytest.mark.parametrize(
    "command",
    [
        "crop staff -o out --size 4:5",
        "crop staff -o out --size 0",
        "crop staff -o out --face-height 0.5",
        "crop staff -o out --name ../{stem}",
        "crop staff -o out --name {stem.upper}",
        "crop staff -o out --name {stem",
        "crop staff -o out --name .jpg",
        "blur staff -o out --overlay missing.png",
        "blur staff -o out --feather nan",
        "blur staff -o out --masks staff",
        "detect staff --region-name A",
    ],
)
def test_invalid_option_is_a_usage_error(command):
    invoke_cli(command, status=2)
    assert not read_tree("out")


@pytest.mark.parametrize(
    ("command", "option"),
    [
        *(("blur", option) for option in ("--cover head", "--feather 0", "--masks masks")),
        *(
            ("crop --size 40x50", option)
            for option in ("--face-height 0.8", "--eye-line 0.3", "--level", "--pad", "--dpi 72")
        ),
    ],
)
def test_each_option_is_part_of_the_job(command, option):
    invoke_cli(f"{command} staff/1001.jpg -o out")
    stderr = invoke_cli(f"{command} staff/1001.jpg -o out --resume {option}", status=1).stderr
    assert "another job wrote it" in stderr


def test_overlay_content_is_part_of_the_job_and_is_never_overwritten():
    command = "blur staff/1001.jpg --overlay red.png -o"
    Image.new("RGB", (9, 9), "red").save("red.png")
    invoke_cli(f"{command} out.png")
    assert read_image("out.png")[40, 40].tolist() == [255, 0, 0]
    assert "1 done before" in invoke_cli(f"{command} out.png --resume").stderr
    assert "never overwritten" in invoke_cli(f"{command} red.png --overwrite", status=1).stderr
    Image.new("RGB", (9, 9), "blue").save("red.png")
    assert "another job" in invoke_cli(f"{command} out.png --resume", status=1).stderr


def test_masks_match_the_redaction_and_are_restored_by_resume():
    image = Image.open("staff/1002.jpg")
    image.save("staff/pages.tif", save_all=True, append_images=[image.resize((240, 120))])
    command = "blur staff -o out --masks staff/masks --style fill --feather 0.1"
    invoke_cli(command)
    expected = read_tree("staff/masks")
    assert list(expected)[2:] == ["1002.jpg.png", "pages.tif.1.png", "pages.tif.png"]
    assert not read_image(expected["1000.jpg.png"]).any()
    mask = read_image(expected["pages.tif.png"]) / 255
    np.testing.assert_allclose(read_image("out/pages.tif"), image * (1 - mask), atol=1.5)
    Path("staff/masks/1001.jpg.png").unlink()
    assert "3 done before" in invoke_cli(f"{command} --resume").stderr
    assert read_tree("staff/masks") == expected
    assert "done before" not in invoke_cli(f"{command}  --masks other --resume", None).stderr
