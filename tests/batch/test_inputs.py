import os
from pathlib import Path, PureWindowsPath

import pytest
from batch_support import invoke_cli, make_jpeg, read_tree, write_files

from fuseface.batch.inputs import Inputs, find_common_root, get_relative_path

pytestmark = pytest.mark.usefixtures("originals")


def test_skipped_files_are_named_and_do_not_fail_the_run():
    write_files({f"in/notes{index}.txt": b"text" for index in range(7)})
    write_files({"in/._a.jpg": b"\0\5\26\7", "in/.cache/a.txt": b"text"})
    os.mkfifo("in/pipe.jpg")
    stderr = invoke_cli("blur in -o out").stderr
    assert stderr.count(": skipped: ") == 5 and "10 skipped (--list-skipped" in stderr
    stderr = invoke_cli("detect in --list-skipped").stderr
    assert stderr.count(": skipped: ") == 10 and "in/notes6.txt" in stderr


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("document.pdf", b"%PDF-1.7\n", "PDF"),
        ("layers", b"8BPS\0\1" + bytes(40), "Photoshop"),
        (".hidden.jpg", make_jpeg(), "hidden"),
    ],
    ids=["pdf", "psd", "hidden"],
)
def test_recognized_media_that_is_not_processed_fails_the_run(originals, name, content, cause):
    write_files({f"in/{name}": content})
    error = invoke_cli("blur in -o out", status=1).stderr.splitlines()[0]
    assert f"in/{name}: not processed" in error and cause in error
    assert read_tree("out").keys() == originals.keys()


def test_hidden_directory_with_an_image_fails_the_run_unless_it_is_an_input():
    write_files({"in/.originals/.2026/c.jpg": make_jpeg()})
    assert "in/.originals: not processed" in invoke_cli("detect in", status=1).stderr
    assert "c.jpg" in invoke_cli("detect in in/.originals/.2026").stdout


def test_hidden_output_directory_does_not_fail_the_run():
    invoke_cli("blur in -o in/.out")
    invoke_cli("blur in -o in/.out --resume")


def test_an_image_is_recognized_by_its_content():
    write_files({"odd/no_suffix": make_jpeg(), "odd/image.mp4": make_jpeg()})
    invoke_cli("blur odd -o out")
    assert [content[:2] for content in read_tree("out").values()] == [b"\xff\xd8"] * 2


def test_inputs_with_the_same_name_have_distinct_outputs():
    invoke_cli("crop in/a.jpg in/trip/a.jpg -o out")
    assert list(read_tree("out")) == ["a_1.jpg", "trip/a_1.jpg"]


def test_a_link_to_a_parent_directory_is_not_followed():
    Path("in/trip/loop").symlink_to("..")
    assert len(list(Inputs(["in"]))) == 3


def test_outputs_inside_an_input_directory_are_not_inputs(originals):
    for _ in range(2):
        invoke_cli("blur in -o in/out --review in/review --overwrite")
    assert read_tree("in/out").keys() == originals.keys()


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        (["C:/a/x.jpg", "D:/a/x.jpg"], ["C/a/x.jpg", "D/a/x.jpg"]),
        (["C:/x.jpg", "//nas/photos/x.jpg"], ["C/x.jpg", "nas/photos/x.jpg"]),
        (["C:/a/b/x.jpg", "c:/A/c/x.jpg"], ["b/x.jpg", "c/x.jpg"]),
    ],
)
def test_relative_paths_on_windows(paths, expected):
    paths = [PureWindowsPath(path) for path in paths]
    root = find_common_root([path.parent for path in paths])
    assert [get_relative_path(path, root).as_posix() for path in paths] == expected
