"""Datasets in the layouts that annotation tools export."""

import numpy as np
import pytest
from label_files import BOXES, LABELS, YOLO_LINE, format_coco, make_yolo_files, write_dataset
from PIL import ExifTags, Image

from fuseface.errors import DataError
from fuseface.formats.discovery import NoLabelsError, read_annotated_dataset

BY_SPLIT = make_yolo_files("images/x/1", "images/y/1", "images/z/1")
ROBOFLOW = make_yolo_files("train/images/1", "valid/images/1", "test/images/1")
ROBOFLOW_NAMES = ("train", "valid", "test")
FLAT = make_yolo_files("images/1", "images/2", "images/3")
LISTS = {"train.txt": "./images/1.jpg", "val.txt": "images/2.jpg", "test.txt": "images/3.jpg"}
CSV_HEADER = "filename,width,height,class,xmin,ymin,xmax,ymax\n"
VOC = LABELS["a.xml"]


def make_roboflow_files(label_name, text):
    files = {"1.jpg": None, label_name: text}
    return {f"{split}/{name}": files[name] for split in ROBOFLOW_NAMES for name in files}


LAYOUTS = {
    "ultralytics": BY_SPLIT
    | {"data.yaml": "path: ../datasets/x\ntrain: images/x\nval: [images/y]\ntest: images/z"},
    "ultralytics, moved": BY_SPLIT
    | {"a.yml": "train: /old/images/x\nval: C:\\old\\images\\y\\\ntest: /old/images/z"},
    "ultralytics, path": {f"set/{name}": content for name, content in BY_SPLIT.items()}
    | {"data.yaml": "path: set\ntrain: images/x\nval: images/y\ntest: images/z"},
    "ultralytics, lists": FLAT
    | LISTS
    | {"data.yaml": "train: train.txt\nval: val.txt\ntest: test.txt\nnames: {0: face}"},
    "darknet lists": FLAT | LISTS,
    "fiftyone": BY_SPLIT
    | {"dataset.yaml": "path: /gone\ntrain: ./images/x/\nvalidation: images/y\ntest: images/z"},
    "cvat": make_yolo_files("obj_Train_data/1", "obj_Validation_data/1", "obj_Test_data/1")
    | {"obj.names": "face", "Train.txt": "data/obj_Train_data/1.jpg"},
    "roboflow yolo": ROBOFLOW
    | {"README.roboflow.txt": "Exported"}
    | {"data.yaml": "train: ../train/images\nval: ../valid/images\ntest: ../test/images"},
    "roboflow yolo, no yaml": ROBOFLOW,
    "roboflow coco": make_roboflow_files("_annotations.coco.json", format_coco("1.jpg")),
    "roboflow voc": make_roboflow_files("1.xml", VOC),
    "roboflow tensorflow": make_roboflow_files(
        "a.csv", f"{CSV_HEADER}1.jpg,100,80,face,10,20,40,60"
    ),
    "roboflow retinanet": make_roboflow_files("_annotations.csv", "1.jpg,10,20,40,60,face"),
    "roboflow keras": make_roboflow_files("_annotations.txt", "1.jpg 10,20,40,60,0"),
    "coco": dict.fromkeys(["images/1.jpg", "images/2.jpg", "images/3.jpg"])
    | {
        f"annotations/instances_{split}2017.json": format_coco(f"{number}.jpg")
        for number, split in enumerate(("train", "val", "test"), 1)
    },
    "coco, same names": dict.fromkeys(f"images/{split}/1.jpg" for split in ROBOFLOW_NAMES)
    | {f"annotations/instances_{split}.json": format_coco("1.jpg") for split in ROBOFLOW_NAMES},
    "voc": {f"Annotations/{number}.xml": VOC for number in "123"}
    | dict.fromkeys(f"JPEGImages/{number}.jpg" for number in "123")
    | {"ImageSets/Main/train.txt": "1", "ImageSets/Main/trainval.txt": "1\n2"}
    | {"ImageSets/Main/val.txt": "2", "ImageSets/Main/test.txt": "3"},
    "csv column": dict.fromkeys(["1.jpg", "2.jpg", "3.jpg"])
    | {
        "a.csv": "file,split,x,y,w,h\n"
        + "".join(f"{n}.jpg,{s},10,20,30,40\n" for n, s in enumerate(ROBOFLOW_NAMES, 1))
    },
}


def read_files(root, files, **options):
    return read_annotated_dataset(write_dataset(root, files), **options)


def get_splits(dataset):
    return {record.name: record.split for record in dataset.records}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_split_has_its_own_image(tmp_path, layout):
    records = read_files(tmp_path, LAYOUTS[layout]).records
    assert sorted(record.split for record in records) == ["test", "train", "val"]
    assert len({record.path for record in records if record.path.is_file()}) == 3
    for record in records:
        np.testing.assert_allclose(record.boxes[0], BOXES[0])


def test_images_that_data_yaml_omits_are_not_in_the_dataset(tmp_path):
    dataset = read_files(tmp_path, BY_SPLIT | {"data.yaml": "train: images/x\ntest: gone"})
    assert get_splits(dataset) == {"images/x/1.jpg": "train"}


def test_a_val_split_that_repeats_train_is_no_validation_set(tmp_path):
    dataset = read_files(tmp_path, FLAT | {"data.yaml": "train: images\nval: images"})
    assert set(get_splits(dataset).values()) == {"train"}


def test_data_yaml_may_point_outside_its_directory(tmp_path):
    write_dataset(tmp_path, BY_SPLIT | {"config/data.yaml": "path: ..\ntrain: images/x"})
    (record,) = read_annotated_dataset(tmp_path / "config").records
    assert (record.path, len(record.boxes)) == (tmp_path / "images/x/1.jpg", 1)


@pytest.mark.parametrize("text", ["train: gone", "train: [a", "names: {a: b}", "kpt_shape: [5]"])
def test_an_invalid_data_yaml_is_named(tmp_path, text):
    with pytest.raises(DataError, match=r"data\.yaml: "):
        read_files(tmp_path, FLAT | {"data.yaml": text})


@pytest.mark.parametrize(
    ("layout", "directory", "split"),
    [
        ("ultralytics", "images/x", "train"),
        ("ultralytics", "images/z", "test"),
        ("roboflow yolo, no yaml", "valid/images", "val"),
        ("roboflow coco", "test", "test"),
    ],
)
def test_one_split_directory_finds_its_labels_and_its_split(tmp_path, layout, directory, split):
    write_dataset(tmp_path, LAYOUTS[layout])
    (record,) = read_annotated_dataset(tmp_path / directory).records
    assert (record.split, len(record.boxes)) == (split, 1)


@pytest.mark.parametrize("linked", ["labels", "images"])
def test_linked_directories_are_followed_without_looping(tmp_path, linked):
    root = write_dataset(tmp_path / "set", FLAT)
    (root / linked).symlink_to((root / linked).rename(tmp_path / "elsewhere"))
    (root / "loop").symlink_to(tmp_path)
    assert [len(record.boxes) for record in read_annotated_dataset(root).records] == [1, 1, 1]


@pytest.mark.parametrize("label_name", ["a.png.txt", "a.png.jpg.txt"])
def test_a_double_suffix_keeps_its_label(tmp_path, label_name):
    files = {"a.png.jpg": None, "a.jpg": None, label_name: YOLO_LINE, "a.txt": YOLO_LINE * 2}
    records = read_files(tmp_path, files).records
    assert {r.name: len(r.boxes) for r in records} == {"a.png.jpg": 1, "a.jpg": 2}


def test_a_label_does_not_move_to_another_splits_image(tmp_path):
    files = make_yolo_files("images/train/2") | {"labels/train/1.txt": YOLO_LINE}
    dataset = read_files(tmp_path, files | {"images/test/1.jpg": None})
    assert [record.name for record in dataset.unlabelled] == ["images/test/1.jpg"]


@pytest.mark.parametrize(("count", "expected_count"), [(2, 2), (11, 0)])
def test_only_a_labelled_yolo_directory_has_implicit_background(tmp_path, count, expected_count):
    others = [*(f"images/a/{number}.jpg" for number in range(count)), "images/b/other.jpg"]
    dataset = read_files(tmp_path, make_yolo_files("images/a/face") | dict.fromkeys(others))
    assert sum(not len(record.boxes) for record in dataset.records) == expected_count
    assert "images/b/other.jpg" in [record.name for record in dataset.unlabelled]


@pytest.mark.parametrize(
    "files", [{}, {"notes.txt": "hello"}, {"a.json": '{"shapes": []}', "b.xml": "<annotations/>"}]
)
def test_unknown_labels_are_an_error(tmp_path, files):
    with pytest.raises(NoLabelsError):
        read_files(tmp_path, {"a.jpg": None} | files)


@pytest.mark.parametrize("vertex_count", [3, 4, 7, 8, 40])
@pytest.mark.parametrize("score", ["", " 0.9"])
def test_a_polygon_is_read_as_its_bounds(tmp_path, vertex_count, score):
    angles = np.linspace(0, 2 * np.pi, vertex_count, endpoint=False)
    vertices = 0.5 + 0.1 * np.column_stack([np.cos(angles), np.sin(angles)])
    line = f"0 {' '.join(map(str, vertices.ravel()))}{score}"
    (record,) = read_files(tmp_path, make_yolo_files("a", line=line)).records
    expected = np.r_[vertices.min(0), vertices.max(0)] * (100, 80, 100, 80)
    np.testing.assert_allclose(record.boxes, [expected])
    assert np.isnan(record.landmarks).all()


@pytest.mark.parametrize("has_config", [False, True])
@pytest.mark.parametrize("flag", ["", " 2"])
def test_five_keypoints_are_landmarks(tmp_path, has_config, flag):
    points = np.array([[18, 32], [32, 32], [25, 40], [20, 50], [30, 50]])
    line = YOLO_LINE.strip() + "".join(f" {x} {y}{flag}" for x, y in points / (100, 80))
    config = {"data.yaml": f"kpt_shape: [5, {3 if flag else 2}]"} if has_config else {}
    (record,) = read_files(tmp_path, make_yolo_files("a", line=line) | config).records
    np.testing.assert_allclose(record.boxes, BOXES[:1])
    np.testing.assert_allclose(record.landmarks, [points])


def test_other_keypoint_counts_keep_the_box_and_must_match_kpt_shape(tmp_path):
    files = make_yolo_files("a", line=YOLO_LINE.strip() + " 0.2 0.4" * 2)
    (record,) = read_files(tmp_path, files | {"data.yaml": "kpt_shape: [2, 2]"}).records
    np.testing.assert_allclose(record.boxes, BOXES[:1])
    with pytest.raises(DataError, match="line 1: expected 20 numbers"):
        read_files(tmp_path, {"data.yaml": "kpt_shape: [5, 3]"})


def test_open_images_coordinates_are_scaled_and_groups_ignored(tmp_path):
    rows = "".join(f"a,/m/0dzct,0.1,0.4,0.25,0.75,{flag}\n" for flag in "01")
    text = f"ImageID,LabelName,XMin,XMax,YMin,YMax,IsGroupOf\n{rows}"
    (record,) = read_files(tmp_path, {"a.jpg": None, "boxes.csv": text}).records
    np.testing.assert_allclose(record.boxes, BOXES[:1] * 2)
    assert record.ignored.tolist() == [False, True]


SIZED_LABELS = {
    "a.json": format_coco("a.jpg", width=100, height=80),
    "a.csv": f"{CSV_HEADER}a.jpg,100,80,face,10,20,40,60",
    "a.xml": VOC.replace("\n", "<size><width>100</width><height>80</height></size>", 1),
}


@pytest.mark.parametrize("name", SIZED_LABELS)
@pytest.mark.parametrize(
    ("orientation", "transposition"),
    [(5, "TRANSPOSE"), (6, "ROTATE_270"), (7, "TRANSVERSE"), (8, "ROTATE_90")],
)
def test_labels_for_the_stored_size_follow_the_rotation(tmp_path, name, orientation, transposition):
    exif, mask = Image.Exif(), Image.new("L", (100, 80))
    exif[ExifTags.Base.Orientation] = orientation
    mask.paste(255, BOXES[0])
    (record,) = read_files(tmp_path, {"a.jpg": exif, name: SIZED_LABELS[name]}).records
    assert tuple(record.boxes[0]) == mask.transpose(Image.Transpose[transposition]).getbbox()


@pytest.mark.parametrize(("width", "height"), [(200, 160), (80, 100)])
def test_any_other_declared_size_is_an_error(tmp_path, width, height):
    files = {"a.jpg": None, "a.json": format_coco("a.jpg", width=width, height=height)}
    with pytest.raises(DataError, match=f"a.jpg: .* {width}×{height} pixels, but it is 100×80"):
        read_files(tmp_path, files)


def test_width_and_height_columns_may_be_the_boxs(tmp_path):
    files = {"a.jpg": None, "a.csv": f"{CSV_HEADER}a.jpg,30,40,face,10,20,40,60"}
    assert read_files(tmp_path, files).records[0].boxes.tolist() == BOXES[:1]


TWO_CLASS_LINES = f"{YOLO_LINE}1 0.5 0.5 1 1"
TWO_CLASS_LABELS = {
    "yaml list": {"a.txt": TWO_CLASS_LINES, "data.yaml": "names: [face, person]"},
    "yaml dict": {"a.txt": TWO_CLASS_LINES, "data.yaml": "names:\n  1: person\n  0: Face"},
    "classes.txt": {"labels/a.txt": TWO_CLASS_LINES, "classes.txt": "face\nperson"},
    "keras": {"l.txt": "a.jpg 10,20,40,60,0 0,0,9,9,1", "_classes.txt": "face\nperson"},
    "coco": {"a.json": format_coco("a.jpg", class_ids=(1, 2))},
    "csv": {"a.csv": "file,label,x,y,w,h\na.jpg,face,10,20,30,40\na.jpg,person,0,0,9,9"},
    "voc": {
        "a.xml": VOC.replace("<object>\n", "<object><name>face</name>", 1).replace(
            "<object>\n", "<object><name>person</name>"
        )
    },
}


@pytest.mark.parametrize("name", TWO_CLASS_LABELS)
def test_several_classes_must_be_selected(tmp_path, name):
    with pytest.raises(DataError, match=r"'face' \(1\), 'person' \(1\).*`classes`"):
        read_files(tmp_path, {"a.jpg": None} | TWO_CLASS_LABELS[name])
    (record,) = read_annotated_dataset(tmp_path, classes=["FACE"]).records
    np.testing.assert_allclose(record.boxes, BOXES[:1])


def test_person_is_not_a_face_even_as_the_only_class(tmp_path):
    with pytest.raises(DataError, match="'person'"):
        read_files(tmp_path, {"a.jpg": None, "a.json": format_coco("a.jpg", class_ids=[2])})


def test_class_spellings_are_one_class_and_dropped_boxes_are_counted(tmp_path, caplog):
    caplog.set_level("INFO")
    names = ["Face", "face.", "\uff46\uff41\uff43\uff45", "fase"]
    text = "file,class,x,y,w,h\n" + "".join(f"a.jpg,{name},10,20,30,40\n" for name in names)
    (record,) = read_files(tmp_path, {"a.jpg": None, "a.csv": text}, classes=["face"]).records
    assert len(record.boxes) == 3 and "dropped the boxes of 'fase' (1)" in caplog.text
