import json
import shlex
from pathlib import Path

import pytest
from batch_support import invoke_cli
from label_files import BOXES, format_coco, make_yolo_files, write_dataset
from PIL import Image
from support import PORTRAIT_FACE, require_dataset


def write_detections(*names):
    lines = (json.dumps({"file": name, "faces": [{"box": BOXES[0]}]}) for name in names)
    Path("results.jsonl").write_text("\n".join(lines))


def evaluate_detections(options=""):
    process = invoke_cli(f"evaluate custom set --detections results.jsonl --json {options}")
    return json.loads(process.stdout)


def test_a_custom_dataset_is_scored_from_a_model_or_its_results(image_directory):
    box = ",".join(map(str, PORTRAIT_FACE))
    rows = f"file,x1,y1,x2,y2\na.jpg,{box}\ntrip/a.jpg,{box}\n"
    (image_directory / "labels.csv").write_text(rows)
    summary = json.loads(invoke_cli("evaluate custom album --json").stdout)
    assert summary == {"benchmark": "custom", "images": 2, "images_in_set": 3, "faces": 2, "ap": 1}
    invoke_cli("detect album -o results.jsonl")
    table = invoke_cli("evaluate custom album --detections results.jsonl").stdout
    assert "2 of 3 images" in table and "100.00%" in table

    (image_directory / "labels.csv").write_text(f"{rows}gone.jpg,{box}\n")
    message = invoke_cli("evaluate custom album", status=1).stderr
    assert "1 of 3 images are missing" in message and "--subset" in message
    Path("subset.txt").write_text("a.jpg\n")
    assert "1 of 4 images" in invoke_cli("evaluate custom album --subset subset.txt").stdout


@pytest.mark.parametrize(("option", "count"), [("", 1), ("--split train", 2), ("--split all", 3)])
def test_the_val_split_is_scored_by_default(tmp_path, monkeypatch, option, count):
    monkeypatch.chdir(tmp_path)
    stems = ["images/train/1", "images/train/2", "images/val/1"]
    write_dataset("set", make_yolo_files(*stems) | {"images/test/1.jpg": None})
    write_detections(*(f"set/{stem}.jpg" for stem in stems))
    summary = evaluate_detections(option)
    assert (summary["images"], summary["ap"]) == (count, pytest.approx(1))
    message = invoke_cli("evaluate custom set --split test", status=1).stderr
    assert "labelled --split (train, val)" in message


def test_classes_takes_several_names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_dataset("set", {"a.jpg": None, "a.json": format_coco("a.jpg", class_ids=(0, 1, 2))})
    write_detections("a.jpg")
    message = invoke_cli("evaluate custom set", status=1).stderr
    assert "'person'" in message and "--classes" in message
    assert evaluate_detections("--classes face")["faces"] == 1
    assert evaluate_detections("--classes face all")["faces"] == 2


def test_the_plot_never_replaces_an_image_of_the_dataset(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_dataset("set", {"a.png": None, "a.json": format_coco("a.png")})
    assert "dataset's images" in invoke_cli("evaluate custom set --plot set/a.png", status=2).stderr


def test_fddb_gives_recall_by_false_positives_and_a_plot(tmp_path):
    arguments = [
        *("evaluate", "fddb", require_dataset("fddb"), "--json", "--plot", tmp_path / "roc.png"),
        *("--detections", require_dataset("reference/fddb/mtcnn/detections.txt")),
        *("--overlay", require_dataset("reference/fddb-curves/DDFD_DiscROC.txt")),
    ]
    summary = json.loads(invoke_cli(shlex.join(map(str, arguments))).stdout)
    assert list(summary["recall"]) == ["50", "100", "500", "1000", "2000"]
    assert (summary["images"], summary["faces"]) == (2845, 5171)
    assert Image.open(tmp_path / "roc.png").width > 1000
