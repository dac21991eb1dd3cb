import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from label_files import BOXES, LABELS
from PIL import Image

from fuseface.errors import DataError
from fuseface.formats.discovery import read_annotated_dataset
from fuseface.formats.jsonl import read_results

VARIANTS = {
    "clean": lambda text: text,
    "bom": lambda text: "\ufeff" + text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "blank lines": lambda text: "\n" + text.replace("\n", " \n\n"),
    "no final newline": str.rstrip,
    "other case": lambda text: text.replace("a.jpg", "A.JPG").replace("file,x1", "File,X1"),
}


def read_labels(directory, name, text):
    Image.new("RGB", (100, 80)).save(directory / "a.jpg")
    (directory / name).write_bytes(text.encode())
    return read_annotated_dataset(directory).records


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("name", LABELS)
def test_labels_as_people_save_them(tmp_path, name, variant):
    (record,) = read_labels(tmp_path, name, VARIANTS[variant](LABELS[name]))
    assert record.path == tmp_path / "a.jpg"
    np.testing.assert_allclose(record.boxes, BOXES)


def test_semicolons_and_decimal_commas(tmp_path):
    (record,) = read_labels(tmp_path, "f.CSV", "Filename;X;Y;Width;Height\na.jpg;10,5;20;30;40\n")
    assert record.boxes.tolist() == [[10.5, 20, 40.5, 60]]


def test_absent_landmarks_are_nan(tmp_path):
    (record,) = read_labels(tmp_path, "label.txt", LABELS["label.txt"])
    np.testing.assert_array_equal(record.landmarks[:, 0], [[15, 25], [np.nan, np.nan]])


@pytest.mark.parametrize(
    ("name", "valid", "invalid", "line"),
    [
        ("gt.txt", "50 10", "50 ten", 4),
        ("gt.txt", "\n2\n", "\n3\n", 2),
        ("label.txt", "50 10 20", "50", 3),
        ("a.txt", "0.6", "60", 2),
        ("a.xml", ">70<", ">nan<", 5),
        ("a.xml", "</annotation>", "</annotatio>", 8),
        ("faces.csv", "70", "7", 3),
        ("coco.json", '"id": 1,', '"id": 1', 5),
    ],
)
def test_a_malformed_label_names_its_file_and_line(tmp_path, name, valid, invalid, line):
    with pytest.raises(DataError, match=f"{name}, line {line}: "):
        read_labels(tmp_path, name, LABELS[name].replace(valid, invalid))


def mutate_text(data, text):
    start = data.draw(st.integers(0, len(text)))
    stop = data.draw(st.integers(start, min(start + 12, len(text))))
    replacement = data.draw(
        st.sampled_from(["1e999", "null", "[]"]) | st.text('019-.,;"<>\n #{}[]a\0', max_size=5)
    )
    return text[:start] + replacement + text[stop:]


@pytest.mark.parametrize("name", LABELS)
@given(st.data())
def test_any_damage_gives_labels_or_a_clear_error(name, data):
    with tempfile.TemporaryDirectory() as directory, suppress(DataError):
        for record in read_labels(Path(directory), name, mutate_text(data, LABELS[name])):
            assert np.isfinite(record.boxes).all() and len(record.landmarks) == len(record.boxes)


@given(st.data())
def test_any_damage_gives_results_or_a_clear_error(data):
    line = '{"file": "a.jpg", "frame": 0, "faces": [{"box": [1, 2, 3, 4], "score": 1, "track": 2}]}'
    with tempfile.TemporaryDirectory() as directory, suppress(DataError):
        Path(directory, "r.jsonl").write_text(mutate_text(data, line))
        for result in read_results(Path(directory, "r.jsonl")):
            assert np.isfinite(result.faces.boxes).all()
