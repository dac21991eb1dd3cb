import numpy as np
import pytest

from fuseface import Faces
from fuseface.faces import as_faces


def test_no_faces_is_an_empty_result_with_the_usual_shapes():
    faces = Faces()
    assert (len(faces), list(faces)) == (0, [])
    assert (faces.boxes.shape, faces.landmarks.shape) == ((0, 4), (0, 5, 2))


def test_it_is_indexed_like_an_array():
    faces = Faces([[0, 0, 2, 2], [1, 1, 5, 5]], [0.95, 0.5], tracks=[4, 7])
    assert faces[faces.scores > 0.9].tracks.tolist() == [4]
    assert (faces[-1].box.tolist(), faces[-1].score, faces[-1].track) == ([1, 1, 5, 5], 0.5, 7)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([[0, 0, 1]],), r"boxes of shape \(1, 4\), got \(1, 3\)"),
        (([[0, 0, 1, 1]], [1, 1]), r"scores of shape \(1,\), got \(2,\)"),
        (([[0, 0, 1, np.nan]],), "finite"),
    ],
)
def test_invalid_columns_are_rejected(arguments, message):
    with pytest.raises(ValueError, match=message):
        Faces(*arguments)


def test_a_face_and_a_list_convert_to_faces():
    faces = Faces([[0, 0, 2, 2], [1, 1, 5, 5]], [0.75, 0.5], tracks=[4, 7])
    assert as_faces(faces[1]).boxes.tolist() == [[1, 1, 5, 5]]
    assert as_faces(list(faces)).tracks.tolist() == [4, 7]
    assert as_faces(face for face in faces if face.score > 0.6).scores.tolist() == [0.75]
    assert as_faces([]).boxes.shape == (0, 4)


@pytest.mark.parametrize("value", [None, [[0, 0, 1, 1]], np.zeros((1, 4)), [Faces()]])
def test_other_values_are_not_faces(value):
    with pytest.raises(TypeError, match="expected faces to be Faces, a Face or a list of Face"):
        as_faces(value)
