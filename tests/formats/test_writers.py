import csv
import io
from pathlib import Path

import numpy as np
import pytest
from label_files import BOXES, write_dataset
from pycocotools.coco import COCO

from fuseface import Faces, Result
from fuseface.formats.annotations import ImageAnnotation
from fuseface.formats.csv_file import read_csv_results
from fuseface.formats.detections import read_detections
from fuseface.formats.discovery import read_annotated_dataset
from fuseface.formats.writers import PER_IMAGE_FORMATTERS, SINGLE_FILE_WRITERS

FACES = Faces(BOXES, [0.9, 0.8], np.full((2, 5, 2), 25))
SUFFIXES = {"coco": ".json", "csv": ".csv"}


def write_results(directory, format_name, *results):
    """Write results in a format, and return the file or directory."""
    pairs = [(Path(result.file), result) for result in results]
    if format_name in PER_IMAGE_FORMATTERS:
        suffix, format_text = PER_IMAGE_FORMATTERS[format_name]
        files = {path.with_suffix(suffix): format_text(path, result) for path, result in pairs}
        return write_dataset(directory / "labels", files)
    path = directory / f"results{SUFFIXES.get(format_name, '')}"
    with path.open("w", encoding="utf-8") as file:
        SINGLE_FILE_WRITERS[format_name](pairs, file)
    return path


@pytest.mark.parametrize("format_name", ["coco", "csv", "voc", "yolo"])
def test_labels_round_trip(tmp_path, format_name):
    names = ["a.jpg", "trip/a.jpg", "b é 顔.JPG", "<&> 'x',y.jpg", "=1+1.jpg", "c.png.jpg"]
    write_dataset(tmp_path, dict.fromkeys(names))
    labels = write_results(tmp_path, format_name, *(Result(n, 100, 80, FACES) for n in names))
    records = read_annotated_dataset(tmp_path, labels).records
    assert sorted(record.name for record in records) == sorted(names)
    for record in records:
        np.testing.assert_allclose(record.boxes, BOXES, atol=0.01)


@pytest.mark.parametrize("format_name", ["coco", "voc", "yolo"])
def test_label_formats_clip_boxes_to_the_image(tmp_path, format_name):
    write_dataset(tmp_path, {"a.jpg": None})
    write_results(tmp_path, format_name, Result("a.jpg", 100, 80, Faces([[-9, 20, 40, 99]])))
    (record,) = read_annotated_dataset(tmp_path).records
    np.testing.assert_allclose(record.boxes, [[0, 20, 40, 80]], atol=0.01)


def test_voc_is_one_based_and_inclusive():
    text = PER_IMAGE_FORMATTERS["voc"][1](Path("a.jpg"), Result("", 9, 8, Faces([[0, 0, 9, 8]])))
    assert all(tag in text for tag in ("<xmin>1<", "<ymin>1<", "<xmax>9<", "<ymax>8<"))


@pytest.mark.parametrize("format_name", ["fddb", "wider", "jsonl", "csv"])
def test_results_round_trip_for_scoring(tmp_path, format_name):
    names = ["a.png.jpg", "b.jpg"]
    path = write_results(tmp_path, format_name, *(Result(n, 100, 80, FACES) for n in names))
    for detections in read_detections(path, [ImageAnnotation.from_arrays(n, path) for n in names]):
        np.testing.assert_allclose(detections.boxes, BOXES)


def test_csv_round_trips_frames_fingerprints_and_errors(tmp_path):
    results = [
        Result("a.gif", 9, 8, FACES, None, None, (Result("a.gif", 9, 8),), None, "x:1", 2),
        Result("b.mp4", 9, 8, FACES, 0, 0.0, fingerprint="x:2"),
        Result("b.mp4", 9, 8, Faces([[-5, 0, 3, 4]]), 1, 0.5, fingerprint="x:2", frame_count=2),
        Result("c.jpg", error="-1 is invalid"),
    ]
    parsed = read_csv_results(write_results(tmp_path, "csv", *results))
    assert [result.to_json() for result in parsed] == [result.to_json() for result in results]


def test_a_failed_image_in_a_csv_file_is_not_labelled_as_background(tmp_path):
    write_dataset(tmp_path, dict.fromkeys(["a.jpg", "b.jpg"]))
    write_results(tmp_path, "csv", Result("a.jpg", 100, 80, FACES), Result("b.jpg", error="full"))
    assert [record.name for record in read_annotated_dataset(tmp_path).records] == ["a.jpg"]


def test_pycocotools_loads_the_coco_file(tmp_path):
    results = Result("a.jpg", 100, 80, FACES), Result("b.jpg", error="x"), Result("c.jpg", 9, 8)
    coco = COCO(write_results(tmp_path, "coco", *results))
    assert [len(coco.getAnnIds(image)) for image in coco.getImgIds()] == [2, 0]


def test_a_name_like_a_formula_stays_text(tmp_path):
    path = write_results(tmp_path, "csv", Result("=1+1.jpg", 100, 80, FACES))
    assert next(csv.DictReader(path.read_text().splitlines()))["file"] == "'=1+1.jpg"
    assert [result.file for result in read_csv_results(path)] == ["=1+1.jpg"]


def test_the_table_has_a_row_per_face_and_escapes_control_characters():
    file = io.StringIO()
    SINGLE_FILE_WRITERS["table"]([(Path(), Result("a\x1b.jpg", 100, 80, FACES))], file)
    header, first, _ = map(str.split, file.getvalue().splitlines())
    assert header[:2] == ["face", "score"]
    assert first == ["1", "0.90", "10", "20", "40", "60", r"a\x1b.jpg"]
