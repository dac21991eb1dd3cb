import numpy as np
import pytest
from support import read_portrait

from fuseface import Faces, crop, draw

FACES = Faces([[10, 10, 110, 130], [240, 240, 280, 280]])


@pytest.mark.parametrize(
    ("options", "sizes"),
    [
        ({"margin": 0}, [(120, 100), (40, 40)]),
        ({"margin": 0.25}, [(160, 135), (60, 60)]),
        ({"select": "largest", "margin": 0}, [(120, 100)]),
        ({"select": "central", "margin": 0}, [(40, 40)]),
        ({"size": 64}, [(64, 64), (64, 64)]),
    ],
)
def test_selection_margin_and_size(options, sizes):
    assert [face.shape[:2] for face in crop(read_portrait(), FACES, **options)] == sizes


def test_alignment_maps_a_rotated_face_to_the_template(detector):
    rotated = np.rot90(read_portrait())
    (aligned,) = crop(rotated, detector.detect(rotated), align=True)
    assert aligned.shape == (112, 112, 3)
    eyes = detector.detect(aligned).landmarks[0, :2]
    np.testing.assert_allclose(eyes, [[38, 52], [74, 52]], atol=6)


def test_alignment_requires_landmarks():
    with pytest.raises(ValueError, match="needs its landmarks"):
        crop(read_portrait(), FACES, align=True)


def test_draw_does_not_modify_its_input():
    image = read_portrait()
    assert (draw(image, FACES)[130, 10:110] != image[130, 10:110]).any(1).all()
    np.testing.assert_array_equal(image, read_portrait())
