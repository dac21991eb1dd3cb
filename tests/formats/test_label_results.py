"""`--faces` with a dataset's labels."""

import json
from pathlib import Path

import numpy as np
import pytest
from batch_support import invoke_cli, read_tree, write_files
from photos import encode_with_pillow
from PIL import Image

import fuseface

WHITE = np.full((100, 200, 3), 255, np.uint8)
BLUR = "blur data/images -o out --style fill"


@pytest.fixture(autouse=True)
def dataset(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_files(
        {
            **{f"data/images/{name}.png": encode_with_pillow(WHITE, "PNG") for name in "ab"},
            "data/labels/a.txt": b"0 0.2 0.5 0.1 0.2\n1 0.8 0.5 0.1 0.2\n0 0.5 0.5 0 0\n",
            "data/labels/b.txt": b"",
            "data/data.yaml": b"train: images\nnames: [face, plate]\n",
        }
    )


def get_filled(path, *points):
    return [not fuseface.read_image(path)[y, x].any() for x, y in points]


def write_coco(width, height, **annotation):
    image = {"id": 1, "file_name": "a.png", "width": width, "height": height}
    document = {"images": [image], "annotations": [{"image_id": 1, **annotation}]}
    Path("coco.json").write_text(json.dumps(document))


@pytest.mark.parametrize("labels", ["data/labels", "data/data.yaml", "data"])
def test_yolo_labels(labels):
    assert "'face' (2), 'plate' (1)" in invoke_cli(f"{BLUR} --faces {labels}", status=1).stderr
    invoke_cli(f"{BLUR} --faces {labels} --classes face")
    assert get_filled("out/a.png", (40, 50), (160, 50)) == [True, False]
    assert fuseface.read_image("out/b.png").all()


def test_resume_follows_the_classes():
    invoke_cli(f"{BLUR} --faces data/labels --classes face")
    assert (
        "1 done before"
        in invoke_cli(f"{BLUR} --faces data/labels --classes face plate --resume").stderr
    )
    assert get_filled("out/a.png", (40, 50), (160, 50)) == [True, True]


def test_a_misspelled_class_is_an_error():
    assert "'plates'" in invoke_cli(f"{BLUR} --faces data --classes face plates", status=1).stderr


def test_an_image_without_a_label_file_is_not_copied_unredacted():
    Path("data/labels/b.txt").unlink()
    assert "no label file" in invoke_cli(f"{BLUR} --faces data --classes face", status=1).stderr
    assert list(read_tree("out")) == ["a.png"]


def test_a_coco_crowd_is_redacted_and_an_unlisted_image_fails():
    write_coco(200, 100, bbox=[30, 40, 20, 20], iscrowd=1)
    assert "not labelled" in invoke_cli(f"{BLUR} --faces coco.json", status=1).stderr
    assert list(read_tree("out")) == ["a.png"] and get_filled("out/a.png", (40, 50)) == [True]


def test_coco_labels_of_the_stored_pixels_follow_the_rotation():
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(WHITE).save("data/images/a.png", exif=exif)
    write_coco(200, 100, bbox=[10, 10, 20, 20])
    fuseface.blur_file("data/images/a.png", "a.png", faces="coco.json", style="fill")
    assert get_filled("a.png", (80, 20), (20, 20)) == [True, False]


def test_json_lines_named_json_are_still_results():
    Path("faces.json").write_text('{"file": "data/images/a.png", "faces": [{"box": [0, 0, 9, 9]}]}')
    invoke_cli("crop data/images/a.png -o out --faces faces.json")
    assert list(read_tree("out")) == ["a_1.png"]
