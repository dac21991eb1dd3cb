import numpy as np
import pytest
from support import read_portrait

from fuseface import Faces

FRONTAL = np.array([[-50, 0], [50, 0], [0, 60], [-45, 98], [45, 98]], float) + 200


def get_pose(landmarks):
    return Faces([[0, 0, 1, 1]], landmarks=[landmarks])[0].pose


def test_frontal_face_has_zero_angles():
    np.testing.assert_allclose(get_pose(FRONTAL), 0, atol=0.01)


@pytest.mark.parametrize(
    ("nose_offset", "expected_signs"), [((25, 0), [1, 0]), ((-25, 0), [-1, 0]), ((0, -20), [0, 1])]
)
def test_signs_of_yaw_and_pitch(nose_offset, expected_signs):
    landmarks = FRONTAL.copy()
    landmarks[2] += nose_offset
    assert np.sign(np.trunc(get_pose(landmarks)[:2] / 15)).tolist() == expected_signs


def test_profile_has_a_yaw_of_90_degrees_and_no_roll():
    landmarks = [[0, 0], [0, 0], [55, 60], [8, 98], [8, 98]]
    np.testing.assert_allclose(get_pose(landmarks)[[0, 2]], [90, 0], atol=0.1)


def test_clockwise_rotation_changes_only_the_roll(detector):
    upright = detector.detect(read_portrait())[0].pose
    rotated = detector.detect(np.rot90(read_portrait(), -1))[0].pose
    np.testing.assert_allclose(rotated - upright, [0, 0, 90], atol=12)


def test_pose_is_nan_without_distinct_landmarks():
    faces = Faces(np.ones((3, 4)), landmarks=[FRONTAL, FRONTAL * np.nan, FRONTAL * 0])
    assert np.isnan(faces.poses).all(1).tolist() == [False, True, True]
    assert Faces().poses.shape == (0, 3)
