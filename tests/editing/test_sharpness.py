import cv2
import numpy as np
import pytest
from support import PORTRAIT_FACE, read_portrait

from fuseface import Faces, measure_sharpness

FACES = Faces([PORTRAIT_FACE])


def test_sharpness_falls_with_defocus():
    images = [cv2.GaussianBlur(read_portrait(), (0, 0), sigma) for sigma in (0.1, 1, 2, 4)]
    values = np.concatenate([measure_sharpness(image, FACES) for image in images])
    assert (np.diff(values) < 0).all() and values[-1] < values[0] / 3


def test_sharpness_is_independent_of_exposure_and_upscaling():
    image = read_portrait()
    expected = pytest.approx(measure_sharpness(image, FACES[0]), rel=0.1)
    assert measure_sharpness(image // 3, FACES) == expected
    upscaled = cv2.resize(image, None, fx=3, fy=3, interpolation=cv2.INTER_CUBIC)
    assert measure_sharpness(upscaled, FACES.scaled(3)) == expected


def test_flat_patch_and_box_outside_the_image_have_no_sharpness():
    faces = Faces([[0, 0, 20, 20], [90, 90, 99, 99], [3, 3, 4, 4], [20, 20, 5, 5]])
    values = measure_sharpness(np.full((30, 30), 128, np.uint8), faces)
    np.testing.assert_allclose(values, 0, atol=1e-3)
