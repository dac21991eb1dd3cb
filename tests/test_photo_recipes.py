"""The recipes for photos run as they are written."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from batch_support import invoke_cli, make_jpeg, read_tree, write_files
from PIL import Image, ImageFilter
from support import ROOT

PAGE = (ROOT / "docs/recipes-photos.md").read_text(encoding="utf-8")


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = "holiday/a.jpg", "staff/10234.jpeg", "library/a.jpg", "burst/2.jpg"
    write_files(dict.fromkeys(names, make_jpeg()))
    Image.open("burst/2.jpg").filter(ImageFilter.GaussianBlur(1)).save("burst/1.jpg")
    Image.new("RGBA", (9, 9), (255, 0, 0, 128)).save("sticker.png")


def read_blocks(language):
    return "".join(re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL))


def test_commands():
    for line in read_blocks("sh").splitlines():
        invoke_cli(line.removeprefix("fuseface "))
    assert Image.open("badges/10234.jpg").size == (400, 500)
    assert list(read_tree("masks")) == ["a.jpg.png"]
    if not shutil.which("exiftool"):
        pytest.skip("needs ExifTool")
    subprocess.run(shlex.split(read_blocks("shell")), check=True, capture_output=True)
    assert b"mwg-rs:RegionList" in Path("library/a.jpg").read_bytes()


def test_python():
    exec(read_blocks("python"), names := {})
    assert names["best"] == "burst/2.jpg"
