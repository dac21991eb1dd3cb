"""`blur --copy-other-files` gives a usable dataset that holds no original image."""

import base64
import gzip
import io
import json
import os
import zipfile
from pathlib import Path

import cv2
import numpy as np
import pytest
import yaml
from batch_support import invoke_cli, make_jpeg, read_tree, write_files
from photos import PHOTO, encode_with_pillow, is_redacted
from PIL import Image, ImageOps

from fuseface.formats.discovery import read_annotated_dataset
from fuseface.media.pixels import ImageFrame

COMMAND = "blur data -o copy --copy-other-files"
LABEL = b"0 0.5 0.5 0.5 0.7\n"


@pytest.fixture(autouse=True)
def dataset(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_files(
        {
            "data/images/train/a.jpg": make_jpeg(),
            "data/labels/train/a.txt": LABEL,
            "data/data.yaml": b"train: images/train  # A comment\nnames: [no]\n",
            "data/LICENSE": "© é".encode("cp1252"),
        }
    )


def test_text_files_are_copied_unchanged():
    assert "3 copied" in invoke_cli(COMMAND).stderr
    original, copy = read_tree("data"), read_tree("copy")
    assert original.pop("images/train/a.jpg") != copy.pop("images/train/a.jpg")
    assert copy == original


def test_nothing_is_copied_by_default():
    invoke_cli("blur data -o copy")
    assert list(read_tree("copy")) == ["images/train/a.jpg"]


def test_files_that_a_shell_pattern_names_are_copied():
    invoke_cli("blur data/images data/labels data/data.yaml -o copy --copy-other-files")
    assert list(read_tree("copy")) == ["data.yaml", "images/train/a.jpg", "labels/train/a.txt"]


def test_no_container_of_images_is_copied():
    archive, array = io.BytesIO(), io.BytesIO()
    with zipfile.ZipFile(archive, "w") as file:
        file.writestr("a.jpg", make_jpeg())
    np.save(array, PHOTO)
    skipped = {
        "data/backup.zip": archive.getvalue(),
        "data/a.npy": array.getvalue(),
        "data/a.jpg.gz": gzip.compress(make_jpeg()),
        "data/report.html": b"<p>",
        "data/.thumbnails": b"text",
    }
    failed = {
        "data/renamed.txt": archive.getvalue(),
        "data/archive": array.getvalue(),
        "data/a.json": json.dumps({"imageData": base64.b64encode(make_jpeg()).decode()}).encode(),
    }
    write_files(skipped)
    assert "5 skipped" in invoke_cli(COMMAND).stderr
    write_files(failed)
    stderr = invoke_cli(f"{COMMAND} --resume", status=1).stderr
    assert all(f"{name}: not copied: it has" in stderr for name in failed)
    assert len(read_tree("copy")) == 4


@pytest.mark.parametrize(
    ("suffix", "orientation"),
    [*((".jpg", each) for each in range(1, 9)), (".png", 6), (".webp", 7)],
)
def test_every_decoder_sees_the_geometry_of_the_original(suffix, orientation):
    exif = Image.Exif()
    exif.update({274: orientation, 271: "Camera maker"})
    stored = ImageFrame(PHOTO).apply_orientation({6: 8, 8: 6}.get(orientation, orientation))
    name = f"rotated{suffix}"
    Image.fromarray(stored.pixels).save(f"data/{name}", exif=exif, quality=95)
    invoke_cli(COMMAND)
    for flag in (cv2.IMREAD_COLOR, cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION):
        original, copy = (cv2.imread(f"{root}/{name}", flag) for root in ("data", "copy"))
        assert original.shape == copy.shape
        assert np.median(cv2.absdiff(original, copy)) <= 2
    with Image.open(f"copy/{name}") as image:
        assert dict(image.getexif()) == ({274: orientation} if orientation > 1 else {})
        assert is_redacted(np.array(ImageOps.exif_transpose(image)))


def test_the_orientation_is_kept_with_the_metadata():
    exif = Image.Exif()
    exif.update({274: 6, 271: "Camera maker"})
    exif.get_ifd(0x8825)[1] = "N"
    write_files({"data/b.jpg": encode_with_pillow(PHOTO, "JPEG", exif=exif)})
    invoke_cli(f"{COMMAND} --keep-metadata")
    with Image.open("copy/b.jpg") as image:
        kept = image.getexif()
        assert (kept[274], kept[271], kept.get_ifd(0x8825)[1]) == (6, "Camera maker", "N")


def test_a_mask_keeps_its_class_indices_and_an_indexed_photo_is_redacted():
    indices = np.zeros((40, 60), np.uint8)
    indices[:10], indices[30:] = 2, 1
    mask = Image.fromarray(indices)
    mask.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0, 0, 0, 0])
    mask.save("data/mask.png")
    Image.fromarray(PHOTO).quantize().save("data/indexed.png")
    invoke_cli(COMMAND)
    with Image.open("copy/mask.png") as copy, Image.open("copy/indexed.png") as photo:
        np.testing.assert_array_equal(copy, indices)
        assert is_redacted(np.array(photo.convert("RGB")))


@pytest.mark.parametrize(
    "config",
    [
        "path: {root}\ntrain: images/train\n",
        "path: ../datasets/data\ntrain: [images/train]\n",
        "train: {root}/images/train\n",
        "train: ../data/images/train\n",
        "path: {root}/images\ntrain: train\n",
        "train: ../images/train\n",
        "train: train.txt\n",
    ],
)
def test_the_copy_refers_to_its_own_images(config, tmp_path):
    root = tmp_path / "data"
    Path("data/data.yaml").write_text(config.format(root=root) + "names: [face]  # A comment\n")
    Path("data/train.txt").write_text(f"{root}/images/train/a.jpg\n")
    invoke_cli(COMMAND)
    text = Path("copy/data.yaml").read_text()
    document = yaml.safe_load(text)
    assert text.endswith("# A comment\n") and not document.get("path")
    assert document["train"] in ("images/train", ["images/train"], "train.txt")
    assert Path("copy/train.txt").read_text() == f"{tmp_path}/copy/images/train/a.jpg\n"
    (record,) = read_annotated_dataset(Path("copy")).records
    assert record.path == tmp_path / "copy/images/train/a.jpg" and len(record.boxes) == 1


def test_absolute_paths_stay_valid_json_and_xml(tmp_path):
    paths = [
        f"{tmp_path}/data/images/a.jpg",
        f"{tmp_path}/data/absent",
        f"/x{tmp_path}/data/images",
    ]
    write_files({"data/a.json": json.dumps(paths).encode(), "data/a.xml": paths[0].encode()})
    invoke_cli("""blur data -o 'a&"b' --copy-other-files""")
    expected = f'{tmp_path}/a&"b/images/a.jpg'
    assert json.loads(Path('a&"b/a.json').read_text()) == [expected, *paths[1:]]
    assert Path('a&"b/a.xml').read_text() == expected.replace("&", "&amp;")


def test_a_split_outside_the_inputs_fails(tmp_path):
    write_files({"photos/b.jpg": make_jpeg(), "data/data.yaml": b"train: ../photos\n"})
    assert "would use the originals" in invoke_cli(COMMAND, status=1).stderr
    assert not Path("copy/data.yaml").exists()


def test_resume_copies_what_changed_and_keeps_an_edited_copy():
    invoke_cli(COMMAND)
    assert "exists" in invoke_cli(COMMAND, status=1).stderr
    write_files({"data/labels/train/a.txt": LABEL * 2, "copy/LICENSE": b"edited"})
    stderr = invoke_cli(f"{COMMAND} --resume", status=1).stderr
    assert "modified after" in stderr and "1 done before; 2 copied; 1 failed" in stderr
    assert Path("copy/labels/train/a.txt").read_bytes() == LABEL * 2
    assert Path("copy/LICENSE").read_bytes() == b"edited"


def test_the_option_is_part_of_the_job():
    invoke_cli("blur data -o copy")
    assert "copy_other_files=False" in invoke_cli(f"{COMMAND} --resume", status=1).stderr


def test_labels_shared_through_a_link_are_not_replaced(tmp_path):
    Path("data/labels").rename("shared")
    Path("copy").mkdir()
    for root in ("data", "copy"):
        Path(root, "labels").symlink_to(tmp_path / "shared")
    assert "is an input" in invoke_cli(f"{COMMAND} --overwrite", status=1).stderr


def test_a_fifo_and_a_nested_output_are_not_copied():
    os.mkfifo("data/pipe")
    for flag in ("", "--resume"):
        invoke_cli(f"blur data -o data/copy --copy-other-files {flag}")
    assert len(read_tree("data/copy")) == 4
