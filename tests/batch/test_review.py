import csv
from pathlib import Path

import pytest
from batch_support import invoke_cli, make_jpeg, read_tree, write_files

pytestmark = pytest.mark.usefixtures("originals")


def test_images_without_faces_come_first_and_the_index_names_their_sheet():
    write_files({"in/z.jpg": make_jpeg(0)})
    invoke_cli("blur in -o out --review review")
    assert list(read_tree("review")) == ["faces.jsonl", "index.csv", "sheet-001.jpg"]
    rows = list(csv.reader(Path("review/index.csv").read_text().splitlines()))
    assert rows[1] == ["sheet-001.jpg", "1", "no face found", "in/z.jpg"]


def test_only_the_sheets_of_an_earlier_review_are_deleted():
    write_files({f"many/{index}.jpg": make_jpeg(0) for index in range(21)})
    write_files({"sheet-01.jpg": make_jpeg(), "sheet-003.jpg": b"foreign"})
    invoke_cli("blur many -o out --review .")
    assert Path("sheet-002.jpg").exists()
    invoke_cli("blur sheet-01.jpg -o out --review . --overwrite")
    names = {path.name for path in Path().glob("sheet-*")}
    assert names == {"sheet-001.jpg", "sheet-01.jpg", "sheet-003.jpg"}


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("index.csv", "in"),
        ("faces.jsonl", "in --resume"),
        ("sheet-001.jpg", "in"),
        ("sheet-001.jpg", "sheet-001.jpg --overwrite"),
    ],
)
def test_a_conflict_in_the_review_directory_is_reported_before_any_work(name, arguments):
    write_files({name: make_jpeg()})
    assert name in invoke_cli(f"blur {arguments} -o out --review .", status=2).stderr
    assert Path(name).read_bytes() == make_jpeg() and not Path("out").exists()


def test_the_edited_result_file_is_never_replaced():
    invoke_cli("blur in -o out --review review")
    command = "blur in -o out --review review --faces review/faces.jsonl --overwrite"
    assert "is an input" in invoke_cli(command, status=2).stderr


@pytest.mark.parametrize("first_options", ["", "--review review"])
def test_a_resumed_review_lists_each_input_once(first_options):
    invoke_cli(f"blur in -o out {first_options}")
    Path("out/a.jpg").unlink()
    assert "2 done before" in invoke_cli("blur ./in -o out --review review --resume").stderr
    invoke_cli("blur ./in -o expected_out --review expected")
    assert read_tree("review") == read_tree("expected")
