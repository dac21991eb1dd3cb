import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fuseface import box_ops

seeds = st.integers(0, 2**32)


def make_random_boxes(seed, count=40):
    rng = np.random.default_rng(seed)
    return box_ops.cxcywh_to_xyxy(rng.uniform(0, 100, (count, 2)), rng.uniform(2, 60, (count, 2)))


def test_iou_of_half_overlapping_squares():
    assert box_ops.compute_iou(np.array([0, 0, 2, 2]), np.array([1, 0, 3, 2])) == pytest.approx(
        1 / 3
    )


@given(seeds)
def test_iou_is_symmetric_and_bounded(seed):
    boxes = make_random_boxes(seed)
    matrix = box_ops.compute_iou(boxes[:, None], boxes)
    np.testing.assert_allclose(matrix, matrix.T)
    np.testing.assert_allclose(matrix.diagonal(), 1)
    assert matrix.min() >= 0


@given(seeds, st.floats(0.05, 0.9), st.sampled_from([0, 9, 40]))
def test_overlapping_pairs_are_those_of_the_iou_matrix(seed, threshold, count):
    boxes = make_random_boxes(seed, count)
    expected = np.nonzero(np.triu(box_ops.compute_iou(boxes[:, None], boxes) > threshold, 1))
    actual = box_ops.find_overlapping_pairs(boxes, threshold)
    assert sorted(zip(*actual, strict=True)) == sorted(zip(*expected, strict=True))


@given(seeds, st.floats(-4, 4))
def test_a_rotated_box_bounds_its_rotated_ellipse(seed, angle):
    box, scale_rotation = make_random_boxes(seed, 1)[0], 1.5 * np.exp(1j * angle)
    (x_radius, y_radius), angles = box_ops.get_sizes(box) / 2, np.linspace(0, 2 * np.pi, 2000)
    outline = (
        complex(*box_ops.get_centers(box))
        + x_radius * np.cos(angles)
        + 1j * y_radius * np.sin(angles)
    )
    transformed = box_ops.as_xy(outline * scale_rotation + 7j)
    expected = [*transformed.min(0), *transformed.max(0)]
    np.testing.assert_allclose(
        box_ops.transform_boxes(box, scale_rotation, 7j), expected, atol=0.01
    )
