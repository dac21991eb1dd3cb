import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import read_portrait

from fuseface import box_ops
from fuseface.detection import box_coder
from fuseface.detection.rois import CropSpec, Rois, crop_rois
from fuseface.media.pyramid import Pyramid


def make_roi(center, scale_rotation):
    return Rois(np.array([center], np.complex64), np.array([scale_rotation], np.complex64))


@pytest.mark.parametrize("quarter_turns", range(4))
def test_a_rotated_roi_is_cropped_upright(quarter_turns):
    image = read_portrait()
    roi = make_roi(216 + 116j, 32 * 1j**quarter_turns)
    (crop,) = crop_rois(Pyramid(image), roi, CropSpec(32, 1))
    np.testing.assert_allclose(crop, np.rot90(image[100:132, 200:232], quarter_turns), atol=1)


def test_rois_are_cropped_from_an_image_wider_than_32767_pixels():
    image = np.zeros((64, 40_000, 3), np.uint8)
    image[16:48, 39_000:39_032] = read_portrait()[100:132, 200:232]
    (crop,) = crop_rois(Pyramid(image), make_roi(39_016 + 32j, 32), CropSpec(32, 1))
    np.testing.assert_array_equal(crop, read_portrait()[100:132, 200:232])


@given(st.integers(0, 2**32), st.integers(0, 3))
def test_decoding_inverts_encoding(seed, quarter_turns):
    rng = np.random.default_rng(seed)
    box = box_ops.cxcywh_to_xyxy(rng.uniform(0, 99, (1, 2)), rng.uniform(9, 60, (1, 2)))
    points, roi = rng.uniform(0, 99, (1, 5, 2)), make_roi(50 + 40j, 30 * 1j**quarter_turns)
    boxes, landmarks = box_coder.decode_deltas(
        roi, box_coder.encode_deltas(roi, box, box_ops.as_complex(points))
    )
    np.testing.assert_allclose(boxes, box, atol=1e-3)
    np.testing.assert_allclose(landmarks, points, atol=1e-3)
