"""Greedy matching and average precision, as PASCAL VOC defines them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from fuseface import box_ops
from fuseface.formats.annotations import ImageAnnotation
from fuseface.formats.detections import Detections

MATCH_IOU_THRESHOLD = 0.5
"""The IoU at which a detection matches a ground-truth face, in every protocol."""
INCLUSIVE_OFFSET = np.array([0, 0, 1, 1])
"""Converts a box whose x2 and y2 index its last pixel to one whose x2 and y2 are edges."""


class Curve(NamedTuple):
    """The (N,) coordinates of a ROC or precision-recall curve, by descending score."""

    x: ndarray
    y: ndarray


class EvaluationResult(NamedTuple):
    """The metrics and curves of one detector on one dataset."""

    metrics: dict[str, Any]
    """Fractions by name; FDDB's are keyed again by the count of false positives."""
    face_count: int
    """Ground-truth faces that are not ignored."""
    curves: dict[str, Curve]
    """By plot title."""
    axis_labels: tuple[str, str] = ("Recall", "Precision")


def find_best_matches(
    boxes: ndarray, ground_truth: ndarray, inclusive: bool
) -> tuple[ndarray, ndarray]:
    """Find the ground-truth box that has the highest IoU with each detection.

    Args:
        boxes: (N, 4) detections, x1, y1, x2, y2.
        ground_truth: (M, 4) boxes.
        inclusive: Whether x2 and y2 index the last pixel, so that sizes are one pixel larger.

    Returns:
        (N,) indices into `ground_truth`, and (N,) IoUs. Both are 0 if M is 0.
    """
    if not len(ground_truth):
        return np.zeros(len(boxes), int), np.zeros(len(boxes))
    offset = INCLUSIVE_OFFSET * inclusive
    ious = box_ops.compute_iou(boxes[:, None] + offset, ground_truth + offset)
    return ious.argmax(1), ious.max(1)


def match_detections(
    face_indices: ndarray, is_matched: ndarray, is_ignored: ndarray
) -> tuple[ndarray, ndarray]:
    """Classify detections. A face's first match is a true positive, and later ones are false.

    Args:
        face_indices: (N,) each detection's best ground-truth face, by descending score.
        is_matched: (N,) whether that IoU passes the protocol's threshold.
        is_ignored: (M,) the ground-truth faces whose matches are neither true nor false.

    Returns:
        Two (N,) masks: the true positives, and the detections that are counted.
    """
    matched_indices = np.flatnonzero(is_matched)
    is_counted, is_first = np.ones(len(face_indices), bool), np.zeros(len(face_indices), bool)
    is_counted[matched_indices] = ~is_ignored[face_indices[matched_indices]]
    is_first[matched_indices[np.unique(face_indices[matched_indices], return_index=True)[1]]] = True
    return is_first & is_counted, is_counted


def compute_precision_recall(scores: ndarray, is_true_positive: ndarray, face_count: int) -> Curve:
    """Compute precision (y) against recall (x).

    Args:
        scores: (N,) in any order and range.
        is_true_positive: (N,) mask.
        face_count: The denominator of recall.
    """
    counts = np.cumsum(is_true_positive[np.argsort(-scores, kind="stable")])
    return Curve(counts / max(face_count, 1), counts / np.arange(1, len(counts) + 1))


def compute_average_precision(curve: Curve) -> float:
    """Compute the all-points area under the monotone envelope of a precision-recall curve."""
    envelope = np.maximum.accumulate(curve.y[::-1])[::-1]
    return float(np.diff(curve.x, prepend=0) @ envelope)


def score_custom(
    annotations: Sequence[ImageAnnotation], detections: Sequence[Detections]
) -> EvaluationResult:
    """Compute AP at an IoU of `MATCH_IOU_THRESHOLD` or more, given each image's detections."""
    scores, true_positives = [], []
    for annotation, detected in zip(annotations, detections, strict=True):
        face_indices, ious = find_best_matches(detected.boxes, annotation.boxes, inclusive=False)
        is_true_positive, is_counted = match_detections(
            face_indices, ious >= MATCH_IOU_THRESHOLD, annotation.ignored
        )
        scores.append(detected.scores[is_counted])
        true_positives.append(is_true_positive[is_counted])
    face_count = sum(int((~annotation.ignored).sum()) for annotation in annotations)
    curve = compute_precision_recall(
        np.concatenate(scores), np.concatenate(true_positives), face_count
    )
    metrics = {"ap": compute_average_precision(curve)}
    return EvaluationResult(metrics, face_count, {f"IoU {MATCH_IOU_THRESHOLD}": curve})
