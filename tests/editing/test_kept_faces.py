"""`keep`: a kept face stays visible, and its neighbors stay redacted."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fuseface
from fuseface import Faces, Result
from fuseface.editing.redaction import Redactor
from fuseface.errors import DataError
from fuseface.formats.csv_file import read_csv_results
from fuseface.media.projection import Equirectangular

KEPT_BOX = [100, 80, 140, 120]
KEPT_LANDMARKS = [[112, 94], [128, 94], [120, 102], [114, 110], [126, 110]]
NO_LANDMARKS = np.full((5, 2), np.nan)


def get_redacted_mask(faces, redactor=None, projection=None):
    pixels = np.ones((200, 400), np.uint8)
    (redactor or Redactor("fill")).redact_faces(pixels, faces, projection=projection)
    return pixels == 0


def make_pair(box, score, landmark=None, kept_score=0.98):
    landmarks = NO_LANDMARKS if landmark is None else np.tile(landmark, (5, 1))
    return Faces([KEPT_BOX, box], [kept_score, score], [KEPT_LANDMARKS, landmarks], keep=[1, 0])


@given(st.integers(40, 160), st.integers(20, 140), st.sampled_from(["ellipse", "box"]))
def test_only_a_neighbors_box_covers_a_kept_face(x, y, shape):
    faces, redactor = make_pair([x, y, x + 40, y + 40], 1), Redactor("fill", shape, margin=1)
    actual, without_kept_face = (get_redacted_mask(f, redactor) for f in (faces, faces[1:]))
    assert actual[y : y + 40, x : x + 40].all()
    is_in_kept_box = np.zeros_like(actual)
    is_in_kept_box[79:121, 99:141] = True
    assert (actual == without_kept_face)[~is_in_kept_box].all()
    actual[y - 1 : y + 41, x - 1 : x + 41] = False
    assert not actual[is_in_kept_box].any()


@pytest.mark.parametrize(
    ("faces", "is_duplicate"),
    [
        pytest.param(make_pair([102, 82, 142, 122], 0.95), True, id="same box"),
        pytest.param(make_pair([100, 62, 140, 104], 0.7, (120, 95)), True, id="same landmarks"),
        pytest.param(make_pair([100, 62, 140, 104], 0.2), True, id="weak"),
        pytest.param(make_pair([110, 70, 170, 140], 0, (150, 95)), True, id="inferred"),
        pytest.param(make_pair([100, 62, 140, 104], 0.7, (120, 70)), False, id="other landmarks"),
        pytest.param(make_pair([100, 62, 140, 104], 0.95, (120, 95)), False, id="certain"),
        pytest.param(make_pair([112, 92, 128, 108], 0.7, (120, 95)), False, id="small"),
        pytest.param(make_pair([110, 60, 200, 150], 0.2), False, id="nearer"),
        pytest.param(make_pair([102, 82, 142, 122], 0), False, id="drawn"),
        pytest.param(make_pair([102, 82, 142, 122], 0.2, kept_score=0), False, id="occluded"),
    ],
)
def test_a_duplicate_does_not_cover_the_kept_face(faces, is_duplicate):
    mask = get_redacted_mask(faces)
    assert mask[100, 120] != is_duplicate
    assert (mask == get_redacted_mask(faces[1:]))[:79].all()


def test_a_weak_neighbor_that_may_be_in_front_stays_redacted():
    mask = get_redacted_mask(make_pair([130, 85, 170, 125], 0.2, (145, 100)))
    assert mask[85:125, 130:170].all()
    assert not mask[90:112, 110:129].any()


def test_a_weak_box_stays_redacted_over_a_kept_face_without_landmarks():
    faces = Faces([KEPT_BOX, [100, 62, 140, 104]], [0.98, 0.2], keep=[1, 0])
    mask = get_redacted_mask(faces)
    assert mask[62:104, 100:140].all()
    assert not mask[105:120, 100:140].any()


def test_a_kept_face_on_the_seam_of_a_panorama():
    boxes = [[-15, 85, 15, 115], [386, 86, 416, 116], [16, 85, 46, 115]]
    faces = Faces(boxes, [0.99, 0.95, 1], keep=[1, 0, 0])
    mask = get_redacted_mask(faces, projection=Equirectangular())
    assert not mask[95:105, :10].any() and not mask[95:105, -10:].any()
    assert mask[90:110, 20:42].all()


def test_keep_is_read_from_and_written_to_result_records():
    faces = [{"box": KEPT_BOX, "keep": True}, {"box": [0, 0, 9, 9]}]
    result = Result.from_json({"file": "a.jpg", "faces": faces})
    assert [face.get("keep") for face in result.to_json()["faces"]] == [True, None]
    assert result.faces.scaled(2)[::-1].keep.tolist() == [False, True]
    image = np.full((200, 200, 3), 255, np.uint8)
    assert fuseface.blur(image, result.faces, style="fill")[[100, 4], [120, 4], 0].tolist() == [
        255,
        0,
    ]
    with pytest.raises(ValueError, match="true or false"):
        Result.from_json({"file": "a.jpg", "faces": [{"box": KEPT_BOX, "keep": "false"}]})


def test_keep_is_read_from_a_csv_column(tmp_path):
    path = tmp_path / "faces.csv"
    path.write_text("file,x1,y1,x2,y2,keep\na.jpg,0,0,9,9,TRUE\na.jpg,9,9,20,20,\n")
    assert next(read_csv_results(path)).faces.keep.tolist() == [True, False]
    path.write_text("file,x1,y1,x2,y2,keep\na.jpg,0,0,9,9,maybe\n")
    with pytest.raises(DataError, match=r"line 2.*true or false"):
        next(read_csv_results(path))
