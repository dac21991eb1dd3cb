"""FDDB's protocol: pixel masks, optimal one-to-one matching, and recall by false positives."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy import ndarray
from scipy.optimize import linear_sum_assignment

from fuseface import box_ops
from fuseface.evaluation.metrics import (
    INCLUSIVE_OFFSET,
    MATCH_IOU_THRESHOLD,
    Curve,
    EvaluationResult,
)
from fuseface.formats.annotations import ImageAnnotation, require_images
from fuseface.formats.detections import Detections
from fuseface.media.image_reader import read_displayed_size

FALSE_POSITIVE_COUNTS = (50, 100, 500, 1000, 2000)
"""The operating points at which recall is reported."""
_MAX_ELLIPSE_VALUE = 1e4
"""Bounds the time that OpenCV takes to fill an ellipse from a malformed file."""


def score_fddb(
    annotations: Sequence[ImageAnnotation], detections: Sequence[Detections]
) -> EvaluationResult:
    """Compute the discrete and continuous ROC curves, given each image's detections."""
    require_images(annotations, "; FDDB clips each shape to its image, so scoring needs its size")
    increments = [
        _compute_increments(_compute_mask_ious(annotation, detected))
        for annotation, detected in zip(annotations, detections, strict=True)
    ]
    scores = np.concatenate([detected.scores for detected in detections])
    order = np.argsort(-scores, kind="stable")
    true_positives, iou_sums = np.cumsum(np.concatenate(increments)[order], axis=0).T
    false_positives = np.arange(1, len(order) + 1) - true_positives
    is_last_of_score = np.diff(scores[order], append=-np.inf) != 0
    face_count = sum(len(annotation.boxes) for annotation in annotations)
    x = np.append(0, false_positives[is_last_of_score])
    discrete = Curve(x, np.append(0, true_positives[is_last_of_score]) / max(face_count, 1))
    continuous = Curve(x, np.append(0, iou_sums[is_last_of_score]) / max(face_count, 1))
    metrics = {
        name: {str(count): get_curve_value(curve, count) for count in FALSE_POSITIVE_COUNTS}
        for name, curve in (("recall", discrete), ("continuous", continuous))
    }
    curves = {"Discrete": discrete, "Continuous": continuous}
    return EvaluationResult(metrics, face_count, curves, ("False positives", "True positive rate"))


def get_curve_value(curve: Curve, false_positives: float) -> float:
    """Return a ROC curve's highest value with at most `false_positives` false positives."""
    return float(curve.y[curve.x <= false_positives].max(initial=0))


def _compute_increments(ious: ndarray) -> ndarray:
    """(N, 2): what each detection, by descending score, adds to the true positives and IoU sum."""
    increments, previous_totals = np.zeros((len(ious), 2)), np.zeros(2)
    overlapping_indices = np.flatnonzero(ious.any(axis=1))
    for count, index in enumerate(overlapping_indices, 1):
        candidate_ious = ious[overlapping_indices[:count]]
        matched_ious = candidate_ious[linear_sum_assignment(candidate_ious, maximize=True)]
        totals = np.array([(matched_ious > MATCH_IOU_THRESHOLD).sum(), matched_ious.sum()])
        increments[index], previous_totals = totals - previous_totals, totals
    return increments


def _compute_mask_ious(annotation: ImageAnnotation, detected: Detections) -> ndarray:
    """(detections, faces) IoU of filled masks, clipped to the image."""
    assert annotation.ellipses is not None
    ious = np.zeros((len(detected.scores), len(annotation.ellipses)))
    if not ious.size:
        return ious
    width, height = read_displayed_size(annotation.path)
    # The official program rounds both corners, and fills up to and including them.
    rectangles = box_ops.clip_boxes(np.rint(detected.boxes) + INCLUSIVE_OFFSET, width, height)
    left, top, right, bottom = rectangles.astype(int).T
    for face_index, ellipse in enumerate(annotation.ellipses):
        mask = _draw_ellipse_mask(ellipse, width, height)
        if detected.ellipses is None:
            sums = cv2.integral(mask)
            intersections = (
                sums[bottom, right] - sums[top, right] - sums[bottom, left] + sums[top, left]
            )
            areas = box_ops.get_areas(rectangles)
        else:
            masks = (_draw_ellipse_mask(other, width, height) for other in detected.ellipses)
            counts = [(np.count_nonzero(m & mask), np.count_nonzero(m)) for m in masks]
            intersections, areas = np.array(counts).T
        unions = np.maximum(areas + np.count_nonzero(mask) - intersections, 1)
        ious[:, face_index] = intersections.clip(0) / unions
    return ious


def _draw_ellipse_mask(ellipse: ndarray, width: int, height: int) -> ndarray:
    major, minor, angle, x, y = ellipse.clip(-_MAX_ELLIPSE_VALUE, _MAX_ELLIPSE_VALUE).tolist()
    mask = np.zeros((height, width), np.uint8)
    center, radii = (round(x), round(y)), (int(abs(major)), int(abs(minor)))
    return cv2.ellipse(mask, center, radii, float(np.degrees(angle)), 0, 360, 1, cv2.FILLED)
