import numpy as np
import pytest
from label_files import YOLO_LINE, format_coco, make_yolo_files, write_dataset

from fuseface.errors import DataError
from fuseface.training.data.sources import read_sources

SPLITS = make_yolo_files(*(f"{s}/images/{n}" for s in ("train", "valid", "test") for n in range(7)))


def get_directories(records):
    return [record.path.parent.parent.name for record in records]


@pytest.mark.parametrize("directories", [["."], ["train", "valid"]])
def test_val_is_the_validation_set_and_test_is_left_out(tmp_path, directories):
    write_dataset(tmp_path, SPLITS)
    sources = read_sources([tmp_path / name for name in directories])
    assert get_directories(r for s in sources for r in s.records) == ["train"] * 7
    assert get_directories(r for s in sources for r in s.validation_records) == ["valid"] * 7


@pytest.mark.parametrize(
    ("directory", "message"), [("test", "never trained on"), ("valid", "only val")]
)
def test_another_split_alone_is_rejected(tmp_path, directory, message):
    with pytest.raises(DataError, match=message):
        read_sources([write_dataset(tmp_path, SPLITS) / directory])


def test_the_report_counts_what_was_read_and_skipped(tmp_path):
    rows = [f"{number}.jpg,10,20,40,60" for number in range(12)]
    rows += ["2.jpg,900,900,950,950", "outside.jpg,900,900,950,950"]
    files = dict.fromkeys(
        [*(f"{n}.jpg" for n in range(2, 12)), "outside.jpg", "x.jpg", "test/y.jpg"]
    )
    files |= {"1.jpg": "not an image", "labels.csv": "\n".join(["file,x1,y1,x2,y2", *rows])}
    (source,) = read_sources([write_dataset(tmp_path / "data", files)])
    assert set(source.format_report().split("; ")) == {
        "data: 10 images, 10 faces, 0 with landmarks",
        "CSV labels",
        "2 validation images",
        "skipped missing images: 1",
        "skipped unreadable images: 1",
        "skipped boxes that are empty or outside their image: 2",
        "skipped images with every box outside: 1",
        "skipped unlabelled images: 1",
        "skipped test images: 1",
    }
    assert not {r.name for r in source.records} & {r.name for r in source.validation_records}


@pytest.mark.parametrize("labels", [{}, {"a.txt": ""}, {"via.json": "{}", "notes.txt": "x"}])
def test_background_images_must_be_declared(tmp_path, labels):
    write_dataset(tmp_path, {"a.jpg": None, "test/b.jpg": None} | labels)
    with pytest.raises(DataError, match="`background`"):
        read_sources([tmp_path])
    (source,) = read_sources([], background=[tmp_path])
    assert source.is_background and [record.name for record in source.records] == ["a.jpg"]


def test_background_images_may_have_captions(tmp_path):
    write_dataset(tmp_path, {"a.jpg": None, "a.txt": "A lake"})
    assert len(read_sources([], background=[tmp_path])[0].records) == 1


def test_labelled_faces_are_not_accepted_as_background(tmp_path):
    write_dataset(tmp_path, {"images/a.jpg": None, "labels/a.txt": YOLO_LINE})
    with pytest.raises(DataError, match="has a face label"):
        read_sources([], background=[tmp_path / "images"])
    write_dataset(tmp_path, {"classes.txt": "cat"})
    assert read_sources([], background=[tmp_path])[0].get_counts()["faces"] == 0


def test_classes_select_faces_and_a_misspelled_one_is_rejected(tmp_path):
    write_dataset(tmp_path, {"a.jpg": None, "a.json": format_coco("a.jpg", class_ids=(1, 2))})
    assert read_sources([tmp_path], classes=["face"])[0].get_counts()["faces"] == 1
    with pytest.raises(DataError, match="got 'persn'"):
        read_sources([tmp_path], classes=["face", "persn"])


def test_the_public_collection_gets_wflw_landmarks_and_omits_dev_sets(tmp_path):
    points = np.linspace((10, 20), (40, 60), 98)
    wflw_line = " ".join(map(str, [*points.ravel(), *[0] * 10, "e/a.jpg", 1.5]))
    faces = "2\n50 10 20 20\n10 20 30 40\n"
    images = ["wider/WIDER_train/images/e/a", "wider/WIDER_val/images/e/b", "voc/people/c"]
    images += ["wider/WIDER_val/images/e/dev", "voc/no-people/d", "nofaces/dev/e"]
    files = dict.fromkeys(f"{name}.jpg" for name in images) | {
        "wider/wider_face_split/wider_face_train_bbx_gt.txt": f"e/a.jpg\n{faces}",
        "wider/wider_face_split/wider_face_val_bbx_gt.txt": f"e/b.jpg\n{faces}e/dev.jpg\n{faces}",
        "wider/landmarks/label.txt": "",
        "wider/val_for_training.txt": "e/b.jpg",
        "wflw/list_train.txt": wflw_line,
    }
    sources = read_sources([write_dataset(tmp_path, files)])
    records = [(r, s.is_fully_annotated) for s in sources for r in s.records + s.validation_records]
    assert {r.path.stem: flag for r, flag in records} == {
        "a": True,
        "b": True,
        "d": True,
        "c": False,
    }
    assert sources[0].precise_landmarks["e/a.jpg"].tolist() == [False, True]
    np.testing.assert_allclose(records[0][0].landmarks[1, 2], points[54])
