import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fuseface import box_ops
from fuseface.detection.postprocess import nms_average, nms_max, suppress_contained_boxes


@given(st.integers(0, 2**32), st.integers(0, 80), st.floats(0.1, 0.8))
def test_nms_max_equals_the_greedy_loop(seed, count, iou_threshold):
    rng = np.random.default_rng(seed)
    boxes = box_ops.cxcywh_to_xyxy(rng.uniform(0, 60, (count, 2)), rng.uniform(10, 30, (count, 2)))
    kept_indices = []
    for index, box in enumerate(boxes):
        if not (box_ops.compute_iou(box, boxes[kept_indices]) > iou_threshold).any():
            kept_indices.append(index)
    assert np.flatnonzero(nms_max(boxes, iou_threshold)).tolist() == kept_indices


def test_nms_average_excludes_low_scores_from_the_mean():
    boxes = np.array([[0, 0, 10, 10], [2, 0, 12, 10], [50, 0, 60, 10], [0, 3, 10, 13]], float)
    keep_mask, merged = nms_average(boxes, np.array([1, 0.95, 0.6, 0.5]), 0.3, 0.9)
    assert keep_mask.tolist() == [True, False, True, False]
    assert merged.tolist() == [[1, 0, 11, 10], [50, 0, 60, 10]]


def test_only_a_box_inside_a_higher_scoring_one_is_suppressed():
    face, its_eye, half_behind = [0, 0, 100, 100], [20, 20, 40, 40], [85, 0, 115, 30]
    around_all = [-50, -50, 200, 200]
    boxes = np.array([face, its_eye, half_behind, around_all], float)
    assert suppress_contained_boxes(boxes).tolist() == [True, False, True, True]
