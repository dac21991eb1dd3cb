"""`-` as standard input and output."""

import io
import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from batch_support import invoke_cli, make_jpeg, read_tree, write_files
from clips import make_panning_frames, write_clip
from photos import PHOTO, encode_with_pillow, is_redacted
from PIL import Image
from support import FUSEFACE

import fuseface
from fuseface.cli.app import main


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run_piped(monkeypatch, capsysbinary):
    def run(command_line, content=b"", status=0):
        file = io.BytesIO(content) if isinstance(content, bytes) else content
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(file))
        with pytest.raises(SystemExit) as exit_info:
            main(shlex.split(command_line))
        stdout, stderr = capsysbinary.readouterr()
        assert exit_info.value.code == status, stderr
        return stdout, stderr.decode()

    return run


def test_a_photo_through_real_pipes():
    command, content = [*FUSEFACE, "blur", "-", "-o", "-"], encode_with_pillow(PHOTO, "PNG")
    output = subprocess.run(command, input=content, capture_output=True, check=True).stdout
    assert output.startswith(b"\x89PNG") and is_redacted(fuseface.read_image(output))
    assert not read_tree(".")


def test_detect_gives_the_result_of_the_file(run_piped):
    write_files({"a.jpg": make_jpeg()})
    expected = json.loads(invoke_cli("detect a.jpg").stdout) | {"file": "-"}
    run_piped("detect - -o faces.jsonl --draw drawn", make_jpeg())
    assert json.loads(Path("faces.jsonl").read_text()) == expected
    assert list(read_tree("drawn")) == ["stdin.jpg"]
    stdout, _ = run_piped("blur - -o - --faces faces.jsonl --format webp", make_jpeg())
    assert Image.open(io.BytesIO(stdout)).format == "WEBP"


def test_an_animation_keeps_its_frames(run_piped):
    frames = [Image.fromarray(PHOTO[::4, ::4]), Image.fromarray(PHOTO[::-4, ::4])]
    frames[0].save("a.gif", save_all=True, append_images=frames[1:])
    assert Image.open(io.BytesIO(run_piped("blur a.gif -o -")[0])).n_frames == 2


def test_crop_writes_exactly_one_face_or_nothing(run_piped):
    stdout, _ = run_piped("crop - -o - --select largest --size 32", make_jpeg(2))
    assert fuseface.read_image(stdout).shape == (32, 32, 3)
    for face_count, expected in {0: "no face", 2: "--select"}.items():
        stdout, stderr = run_piped("crop - -o -", make_jpeg(face_count), status=1)
        assert not stdout and expected in stderr


@pytest.mark.parametrize(
    ("content", "expected"),
    [(b"", "-: it is empty"), (b"text", "-: not an image"), (b"%PDF-1.4", "-: PDF files")],
)
def test_invalid_input_writes_nothing(run_piped, content, expected):
    stdout, stderr = run_piped("blur - -o -", content, status=1)
    assert not stdout and expected in stderr


@pytest.mark.parametrize(
    ("command_line", "expected"),
    [
        ("blur - a.jpg -o out", "the only input"),
        ("blur . -o -", "holds one file"),
        ("blur - -o out --resume", "--resume cannot be used with standard input"),
        ("blur - -o - --review review", "--review cannot be used with standard output"),
        ("blur - -o - --format mp4", "expected one of .jpg"),
        ("blur - -o out --format png", "--format is for"),
    ],
)
def test_usage_errors(run_piped, command_line, expected):
    assert expected in run_piped(command_line, make_jpeg(), status=2)[1]


def test_a_redirected_input_is_never_overwritten(run_piped, monkeypatch):
    write_files({"a.jpg": make_jpeg()})
    with Path("a.jpg").open("rb") as file:
        assert "is the input" in run_piped("blur - -o a.jpg --overwrite", file, status=2)[1]
    with Path("a.jpg").open("a") as file, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", file)
        assert "is the input" in run_piped("blur a.jpg -o -", status=2)[1]
    assert Path("a.jpg").read_bytes() == make_jpeg()


class Pipe(io.BytesIO):
    def seekable(self):
        return False

    def seek(self, *arguments):
        raise io.UnsupportedOperation("seek")


@pytest.mark.parametrize("name", ["streamable.ts", "index-at-the-end.mp4"])
def test_a_piped_video(run_piped, name, detector):
    write_clip(Path(name), make_panning_frames(3)[0])
    content = Path(name).read_bytes()
    stdout, stderr = run_piped("blur - -o - --style fill --format mkv", Pipe(content))
    assert "redacted in 1 file" in stderr and stdout.startswith(b"\x1a\x45\xdf\xa3")
    frames = [frame.image for frame, _ in fuseface.detect_video(io.BytesIO(stdout), detector)]
    assert len(frames) == 3 and all(image[100:140, 210:230].max() < 20 for image in frames)
    stdout, _ = run_piped("detect -", Pipe(content))
    assert [json.loads(line)["frame"] for line in stdout.splitlines()] == [0, 1, 2]
