"""Edited result files, given as --faces."""

import json
from pathlib import Path

import pytest
from batch_support import invoke_cli, make_jpeg, read_tree, write_files
from clips import make_panning_frames, write_clip
from PIL import Image
from support import parse_json_lines

from fuseface import read_image

pytestmark = pytest.mark.usefixtures("originals")


def write_records(*records):
    Path("edited.jsonl").write_text("\ufeff" + "\r\n\r\n".join(map(json.dumps, records)))


def write_video(frame_count):
    write_clip(Path("clip.mp4"), make_panning_frames(3)[0][:frame_count])


def test_faces_can_be_removed_and_added_and_an_unlisted_input_fails():
    first, second, _ = parse_json_lines(invoke_cli("detect in").stdout)
    write_records(first | {"faces": []}, second | {"faces": [{"box": [0, 0, 80, 80]}]})
    stderr = invoke_cli("blur in -o out --faces edited.jsonl --style fill", status=1).stderr
    assert "in/trip/a.jpg: edited.jsonl has no result" in stderr
    assert list(read_tree("out")) == ["a.jpg", "b é 顔.JPG"]
    assert read_image("out/a.jpg").std() > 20 and not read_image("out/b é 顔.JPG").any()


@pytest.mark.parametrize("command", ["blur", "crop"])
@pytest.mark.parametrize(
    "box", [[1800, 640, 2690, 1770], [0.35, 0.12, 0.53, 0.35], [0, 0, 1, 1], [20, 10, 20, 50]]
)
def test_a_box_that_covers_nothing_is_an_error_that_names_it(command, box):
    write_records({"file": "in/a.jpg", "faces": [{"box": [9, 9, 40, 40]}, {"box": box}]})
    stderr = invoke_cli(f"{command} in/a.jpg -o out --faces edited.jsonl", status=1).stderr
    assert f"the box {box} in edited.jsonl covers nothing" in stderr
    assert read_tree("out") == {}


@pytest.mark.parametrize("result_file", ["faces.jsonl", "faces.csv"])
def test_a_changed_input_is_an_error(result_file):
    invoke_cli(f"detect in -o {result_file}")
    Image.open("in/a.jpg").rotate(180).save("in/a.jpg")
    stderr = invoke_cli(f"blur in -o out --faces {result_file}", status=1).stderr
    assert "in/a.jpg: it has changed" in stderr and "1 failed" in stderr
    assert not Path("out/a.jpg").exists()


def test_result_files_of_0_3_0_open():
    write_files({"a.jpg": make_jpeg()})
    Path("old.jsonl").write_text(
        '{"file": "a.jpg", "width": 80, "height": 80, "faces": [{"box": [17.5, 12.0, 62.0, 68.5], '
        '"score": 0.99, "landmarks": [[29, 30], [51, 31], [39, 43], [28, 50], [50, 51]]}]}\n'
    )
    Path("old.csv").write_text(
        "file,image_width,image_height,frame,time,x1,y1,x2,y2,score,left_eye_x,left_eye_y,"
        "right_eye_x,right_eye_y,nose_x,nose_y,left_mouth_x,left_mouth_y,right_mouth_x,"
        "right_mouth_y,track,error\n"
        "a.jpg,80,80,,,17.5,12.0,62.0,68.5,0.99,29,30,51,31,39,43,28,50,50,51,,\n"
    )
    for suffix in ("jsonl", "csv"):
        assert "1 face " in invoke_cli(f"blur a.jpg -o {suffix} --faces old.{suffix}").stderr
    assert read_tree("jsonl") == read_tree("csv")


def test_a_video_with_another_frame_count_is_an_error_without_a_fingerprint():
    write_video(3)
    records = parse_json_lines(invoke_cli("detect clip.mp4").stdout)
    assert [record.pop("frame_count", None) for record in records] == [None, None, 3]
    assert len({record.pop("fingerprint") for record in records}) == 1
    write_records(*records)
    invoke_cli("blur clip.mp4 -o complete --faces edited.jsonl")
    write_video(2)
    stderr = invoke_cli("blur clip.mp4 -o out --faces edited.jsonl", status=1).stderr
    assert "frame count of 3, got 2" in stderr and read_tree("out") == {}


def test_resume_reproduces_the_results_of_videos_and_multi_frame_images():
    write_video(3)
    pages = [Image.open(name) for name in ("in/a.jpg", "in/trip/a.jpg")]
    pages[0].save("pages.tif", save_all=True, append_images=pages[1:])
    command = "detect clip.mp4 pages.tif -o faces.jsonl"
    invoke_cli(command)
    expected = Path("faces.jsonl").read_text()
    Path("faces.jsonl").unlink()
    assert "2 done before" in invoke_cli(f"{command} --resume").stderr
    assert Path("faces.jsonl").read_text() == expected
