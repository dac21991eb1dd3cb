"""Overwriting, locking and resuming."""

import json
import os
import shutil
from contextlib import closing
from pathlib import Path
from unittest.mock import patch

import pytest
from batch_support import invoke_cli, make_jpeg, read_tree, write_files
from support import run_cli

from fuseface.batch import manifest, worker

pytestmark = pytest.mark.usefixtures("originals")


@pytest.mark.parametrize(
    ("command", "status"),
    [
        ("blur in -o in", 2),
        ("blur in -o alias", 2),
        ("blur in -o out --review alias", 2),
        ("blur in/a.jpg -o alias/a.jpg", 2),
        ("blur in -o one.jpg", 2),
        ("detect in -o in/a.jpg", 2),
        ("detect in --draw in", 2),
        ("detect in -o faces.jsonl --model absent", 2),
        ("blur in/a.jpg -o in", 1),
        ("blur in -o in/trip", 1),
        ("blur symbolic -o in", 1),
        ("blur symbolic_directory -o in/trip", 1),
        ("blur hard -o in", 1),
    ],
)
def test_an_input_is_never_replaced(originals, command, status):
    Path("alias").symlink_to("in")
    for directory in ("symbolic", "symbolic_directory", "hard"):
        Path(directory).mkdir()
    Path("symbolic/a.jpg").symlink_to("../in/a.jpg")
    Path("symbolic_directory/link").symlink_to("../in/trip")
    write_files({"symbolic_directory/a.jpg": make_jpeg()})
    Path("hard/a.jpg").hardlink_to("in/a.jpg")
    invoke_cli(f"{command} --overwrite", status)
    assert read_tree("in").items() >= originals.items()


def test_an_output_that_links_into_the_input_directory_is_rejected(originals):
    Path("out").mkdir()
    Path("out/trip").symlink_to("../in/trip")
    assert "inside an input directory" in invoke_cli("crop in -o out --overwrite", 1).stderr
    assert read_tree("in") == originals


def test_an_existing_file_is_replaced_only_with_overwrite():
    write_files({"out.png": b"foreign"})
    assert "exists; use --overwrite" in invoke_cli("blur in/a.jpg -o out.png", 1).stderr
    stderr = invoke_cli("blur in/a.jpg -o out.png --resume", 1).stderr
    assert "no manifest" in stderr and "0.3.0" in stderr and "--overwrite" in stderr
    assert Path("out.png").read_bytes() == b"foreign"
    invoke_cli("blur in/a.jpg -o out.png --overwrite")
    assert Path("out.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        ("detect in --draw out", "blur in -o out", "command=detect"),
        ("blur in -o out", "blur in -o out --style fill", "style=blur"),
        ("blur in -o out", "blur in -o out --threshold 0.3", "threshold="),
        ("blur in -o out", "blur in -o out --faces faces.jsonl", "faces=None"),
        ("blur in -o out --faces faces.jsonl", "blur in -o out --review r", "faces.jsonl"),
        ("blur in -o out", "blur other -o out", "another input"),
    ],
)
def test_resume_neither_reuses_nor_replaces_the_outputs_of_another_job(first, second, cause):
    write_files({"other/a.jpg": make_jpeg(2)})
    invoke_cli("detect in -o faces.jsonl")
    invoke_cli(first)
    expected = read_tree("out")
    stderr = invoke_cli(f"{second} --resume", status=1).stderr
    assert cause in stderr and "done before" not in stderr
    assert read_tree("out") == expected


def test_resume_redoes_changed_and_missing_files_and_keeps_a_modified_output():
    invoke_cli("blur in -o out")
    write_files({"in/a.jpg": make_jpeg(2), "out/trip/a.jpg": b"retouched"})
    Path("out/b é 顔.JPG").unlink()
    assert "modified after" in invoke_cli("blur ./in -o out/ --resume", status=1).stderr
    invoke_cli("blur in -o expected")
    assert read_tree("out") == read_tree("expected") | {"trip/a.jpg": b"retouched"}
    assert "2 done before" in invoke_cli("blur in -o out --resume --overwrite").stderr


@pytest.mark.parametrize("flags", ["--resume", "--overwrite --resume"])
def test_resume_finishes_a_job_that_was_started_with_overwrite(flags):
    shutil.copytree("in", "out")
    process_photo = worker.process_photo

    def interrupt_at_last_file(job, task):
        if "trip" in task.input_file.name:
            raise KeyboardInterrupt
        return process_photo(job, task)

    with patch.object(worker, "process_photo", interrupt_at_last_file):
        invoke_cli("blur in -o out --overwrite", status=130)
    assert "2 done before" in invoke_cli(f"blur in -o out {flags}").stderr
    invoke_cli("blur in -o expected")
    assert read_tree("out") == read_tree("expected")


def test_resume_does_not_inherit_overwrite_from_a_finished_run():
    write_files({"out/new.jpg": b"foreign"})
    invoke_cli("blur in -o out --overwrite")
    write_files({"in/new.jpg": make_jpeg()})
    invoke_cli("blur in -o out --resume", status=1)
    assert Path("out/new.jpg").read_bytes() == b"foreign"


@pytest.mark.parametrize("format_name", ["jsonl", "csv", "coco", "yolo"])
def test_resume_adds_new_inputs_to_the_results(format_name):
    invoke_cli(f"detect in --format {format_name} -o out/faces")
    write_files({"in/0.jpg": make_jpeg(2)})
    stderr = invoke_cli(f"detect in --format {format_name} -o out/faces --resume").stderr
    assert "in 1 file; 3 done before" in stderr
    invoke_cli(f"detect in --format {format_name} -o expected/faces")
    assert read_tree("out") == read_tree("expected")


def test_resume_redoes_only_the_inputs_whose_faces_were_edited():
    records = [json.loads(line) for line in invoke_cli("detect in").stdout.splitlines()]
    for box in ([1, 1, 30, 30], [20, 20, 60, 60]):
        records[0]["faces"] = [{"box": box}]
        Path("edited.jsonl").write_text("\n".join(map(json.dumps, records)))
        stderr = invoke_cli("blur in -o out --faces edited.jsonl --resume").stderr
    assert "in 1 file; 2 done before" in stderr


def test_crops_of_faces_that_are_gone_are_deleted_unless_modified():
    write_files({"one/a.jpg": make_jpeg(3)})
    invoke_cli("crop one -o out")
    write_files({"one/a.jpg": make_jpeg(1), "out/a_3.jpg": b"retouched"})
    invoke_cli("crop one -o out --resume")
    assert list(read_tree("out")) == ["a_1.jpg", "a_3.jpg"]


def test_a_conflict_at_a_later_crop_writes_none_of_them():
    write_files({"one/a.jpg": make_jpeg(2), "out/a_2.jpg": b"foreign"})
    invoke_cli("crop one -o out", status=1)
    assert read_tree("out") == {"a_2.jpg": b"foreign"}


def test_two_images_cannot_share_a_label_file():
    write_files({"in/a.jpeg": make_jpeg(2)})
    assert "another input" in invoke_cli("detect in --format yolo -o in --overwrite", 1).stderr
    assert len(Path("in/a.txt").read_text().splitlines()) == 2


def test_a_second_process_cannot_write_a_locked_output():
    Path("out").mkdir()
    Path("alias").symlink_to("out")
    with closing(manifest.Manifest(Path("out").resolve())):
        assert "another fuseface run" in run_cli("blur", "in", "-o", "alias", status=2).stderr
    assert read_tree("out") == {}
    invoke_cli("blur in -o out")


def test_the_manifest_is_private_and_outside_the_output_tree(originals):
    invoke_cli("blur in -o site/photos")
    invoke_cli("blur in/a.jpg -o site/a.jpg")
    assert set(read_tree("site")) == {"a.jpg", *(f"photos/{name}" for name in originals)}
    assert {path.name for path in Path().iterdir()} == {"in", "site"}
    path = manifest.get_manifest_path(Path("site/photos").resolve())
    assert path.is_file() and path.parent.stat().st_mode & 0o077 == 0


def test_a_damaged_manifest_is_named():
    invoke_cli("blur in -o out")
    path = manifest.get_manifest_path(Path("out").resolve())
    path.write_bytes(b"damaged" * 999)
    assert str(path) in invoke_cli("blur in -o out --resume", status=1).stderr


def test_an_expired_manifest_is_deleted_unless_it_is_in_use():
    invoke_cli("blur in -o out")
    path = manifest.get_manifest_path(Path("out").resolve())
    expired = path.copy(path.with_name("expired.sqlite"))
    for each in (path, expired):
        os.utime(each, (0, 0))
    assert "3 done before" in invoke_cli("blur in -o out --resume").stderr
    assert not expired.exists()


@pytest.mark.filterwarnings("ignore:XDG_RUNTIME_DIR")
def test_the_home_directory_need_not_be_writable(monkeypatch, tmp_path):
    monkeypatch.delenv("FUSEFACE_STATE_DIR")
    monkeypatch.setenv("XDG_STATE_HOME", str(Path("in/a.jpg").absolute()))
    (tmp_path / "runtime").mkdir(0o700)
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path / "runtime"))
    invoke_cli("blur in -o out")
    assert "3 done before" in invoke_cli("blur in -o out --resume").stderr


@pytest.mark.parametrize(
    "command",
    ["blur in -o -", "crop in -o -", "detect in --draw -", "blur in -o o --review -"],
)
def test_a_directory_cannot_go_to_standard_output(command):
    assert "a directory" in invoke_cli(command, status=2).stderr
    assert not Path("-").exists()


def test_results_can_go_to_standard_output():
    assert invoke_cli("detect in -o -").stdout == invoke_cli("detect in").stdout != ""


def test_resume_does_not_inherit_overwrite_for_other_input_paths():
    write_files({"out/a.jpg": b"foreign", "in/damaged.jpg": b"damaged"})
    invoke_cli("blur in/damaged.jpg -o out --overwrite", status=1)
    invoke_cli("blur in -o out --resume", status=1)
    assert Path("out/a.jpg").read_bytes() == b"foreign"
