"""The recipes for datasets run as they are written."""

import re
import shutil
from pathlib import Path

import pytest
from batch_support import invoke_cli, make_jpeg, read_tree, write_files
from support import ROOT

PAGE = (ROOT / "docs/recipes-data.md").read_text(encoding="utf-8")


@pytest.fixture(autouse=True)
def dataset(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "examples", "examples")
    write_files(
        {
            "dataset/images/a.jpg": make_jpeg(2),
            "dataset/images/b.jpg": make_jpeg(0),
            "dataset/labels/a.txt": b"0 0.25 0.5 0.3 0.7\n1 0.75 0.5 0.3 0.7\n",
            "dataset/labels/b.txt": b"",
            "dataset/data.yaml": b"train: images\nnames: [face, other]\n",
        }
    )


def read_blocks(language):
    return "".join(re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL))


def test_commands():
    for line in read_blocks("sh").splitlines():
        invoke_cli(line.removeprefix("fuseface "))
    assert (
        list(read_tree("anonymized"))
        == list(read_tree("from-labels"))
        == list(read_tree("dataset"))
    )
    assert list(read_tree("crops")) == ["a_1.jpg"]


def test_python():
    Path("dataset/images/damaged.jpg").write_bytes(b"text")
    exec(read_blocks("python"), names := {})
    assert len(names["detections"]) == len(names["failed"]) == 1
    assert (names["scene"][..., ::-1] != names["image"]).any()
    assert names["face_counts"].tolist() == [2]
