import inspect
import io
import os
import tempfile
from dataclasses import fields
from pathlib import Path

import pytest
from batch_support import invoke_cli, make_jpeg, read_tree, write_files
from clips import make_panning_frames, write_clip
from photos import PHOTO, PHOTO_FACE, encode_with_pillow, is_redacted
from PIL import Image

import fuseface
from fuseface import Faces, MediaError, OutputError, blur_file
from fuseface.batch.face_source import DetectorOptions
from fuseface.batch.jobs import BlurJob
from fuseface.cli.process import blur
from fuseface.editing.redaction import Redactor

CONTENT = encode_with_pillow(PHOTO, "JPEG", quality=95)


@pytest.fixture(autouse=True)
def photo(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_files({"a.jpg": CONTENT})


def test_it_writes_what_the_command_writes():
    (result,) = blur_file("a.jpg", "new/api.png", style="pixelate", margin=0.1)
    invoke_cli("blur a.jpg -o command.png --style pixelate --margin 0.1 --review review")
    assert Path("new/api.png").read_bytes() == Path("command.png").read_bytes()
    assert len(result.faces) and result.fingerprint in Path("review/faces.jsonl").read_text()


def test_it_takes_each_option_of_the_command_for_one_file():
    batch_options = {"context", "paths", "output", "review", "resume", "list_skipped", "ray"}
    live_options = {"live", "delay", "reconnect"}
    accepted = {
        field.name for each in (Redactor, BlurJob, DetectorOptions) for field in fields(each)
    }
    accepted |= set(inspect.signature(blur_file).parameters)
    missing = set(inspect.signature(blur).parameters) - batch_options - live_options - accepted
    assert missing == {"copy_other_files"}
    with pytest.raises(TypeError, match="'stile'"):
        blur_file("a.jpg", "b.jpg", stile="fill")


def test_a_video_gives_a_result_for_each_frame(tmp_path):
    write_clip(tmp_path / "clip.mp4", make_panning_frames(3)[0])
    results = blur_file("clip.mp4", "out.mkv", audio=False)
    assert [result.frame for result in results] == [0, 1, 2] and all(len(r.faces) for r in results)
    blur_file("clip.mp4", "again.mkv", faces=results)
    assert len(list(fuseface.detect_video("again.mkv"))) == 3


def test_file_objects_leave_nothing_on_the_disk(tmp_path, monkeypatch):
    monkeypatch.setenv("FUSEFACE_STATE_DIR", str(tmp_path / "state"))
    with tempfile.SpooledTemporaryFile(10**7) as upload:
        upload.write(CONTENT)  # The position is left at the end.
        blur_file(upload, output := io.BytesIO())
        assert not upload.closed and upload.name is None
    assert Image.open(output).format == "JPEG" and is_redacted(fuseface.read_image(output))
    assert list(read_tree(".")) == ["a.jpg"]


def test_the_destination_selects_the_format():
    blur_file("a.jpg", "directory/")
    blur_file("a.jpg", "no-suffix")
    blur_file("a.jpg", webp := io.BytesIO(), format="WebP")
    with Path("b.png").open("wb") as file:
        blur_file("a.jpg", file)
    for output, expected in {
        "directory/a.jpg": "JPEG",
        "no-suffix": "JPEG",
        webp: "WEBP",
        "b.png": "PNG",
    }.items():
        with Image.open(output) as image:
            assert image.format == expected
    with pytest.raises(ValueError, match=r"as \.mp4; expected one of \.jpg"):
        blur_file("a.jpg", "b.mp4")


def test_an_input_is_never_replaced():
    Path("symbolic.jpg").symlink_to("a.jpg")
    os.link("a.jpg", "hard.jpg")
    with Path("a.jpg").open("r+b") as file:
        buffer = io.BytesIO(CONTENT)
        pairs = [("a.jpg", each) for each in ("a.jpg", ".", "symbolic.jpg", "hard.jpg", file)]
        for source, destination in [*pairs, (file, "a.jpg"), (buffer, buffer)]:
            with pytest.raises(OutputError, match="is an input"):
                blur_file(source, destination, overwrite=True)
    assert Path("a.jpg").read_bytes() == CONTENT


def test_only_a_successful_call_with_overwrite_replaces_a_file():
    write_files({"b.jpg": b"existing", "truncated.jpg": CONTENT[:5000]})
    with pytest.raises(OutputError, match="overwrite=True"):
        blur_file("a.jpg", "b.jpg")
    for source in ("truncated.jpg", "absent.jpg", io.BytesIO(), io.BytesIO(b"text")):
        with pytest.raises(MediaError):
            blur_file(source, "b.jpg", overwrite=True)
    assert Path("b.jpg").read_bytes() == b"existing" and len(read_tree(".")) == 3
    blur_file("a.jpg", "b.jpg", overwrite=True)
    assert is_redacted(fuseface.read_image("b.jpg"))


def test_faces_replace_detection():
    blur_file("a.jpg", "none.png", faces=Faces())
    blur_file(io.BytesIO(CONTENT), "one.png", faces=Faces([PHOTO_FACE]))
    assert [is_redacted(fuseface.read_image(n)) for n in ("none.png", "one.png")] == [False, True]
    with pytest.raises(ValueError, match="fingerprint differs"):
        blur_file(io.BytesIO(make_jpeg()), "other.png", faces=fuseface.detect_files("a.jpg"))


def test_the_pixel_limit_is_inclusive():
    with pytest.raises(MediaError, match=r"288×256 pixels is over the limit of 0\.073727 mega"):
        blur_file("a.jpg", "b.jpg", max_pixels=288 * 256 - 1)
    assert blur_file("a.jpg", "b.jpg", max_pixels=288 * 256)
    assert "over the limit" in invoke_cli("detect a.jpg --max-pixels 1000", status=1).stderr
