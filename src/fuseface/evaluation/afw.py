"""AFW's protocol, by Mathias et al. 2014: raw AP, and AP with boxes fitted to the ground truth."""

from collections.abc import Sequence

import numpy as np
from numpy import ndarray

from fuseface import box_ops
from fuseface.evaluation.metrics import (
    MATCH_IOU_THRESHOLD,
    Curve,
    EvaluationResult,
    compute_average_precision,
    compute_precision_recall,
    find_best_matches,
    match_detections,
)
from fuseface.formats.annotations import ImageAnnotation
from fuseface.formats.detections import Detections

MIN_FACE_SIZE = 30
"""A ground-truth face with a shorter side, in pixels, is ignored."""
MIN_DETECTION_SIZE = 21
"""A detection is dropped unless its longer side, in pixels, exceeds this."""
FITTING_ITERATIONS = 5
"""Rounds of matching; between two, all boxes get the matches' mean translation and scale."""


def score_afw(
    annotations: Sequence[ImageAnnotation], detections: Sequence[Detections]
) -> EvaluationResult:
    """Compute `ap` and `ap_fitted`, given each image's detections."""
    ignore_masks = [
        annotation.ignored | (box_ops.get_sizes(annotation.boxes).min(1) < MIN_FACE_SIZE)
        for annotation in annotations
    ]
    keep_masks = [box_ops.get_sizes(d.boxes).max(1) > MIN_DETECTION_SIZE for d in detections]
    detections = [
        Detections(detected.boxes[keep_mask], detected.scores[keep_mask])
        for detected, keep_mask in zip(detections, keep_masks, strict=True)
    ]
    face_count = sum(int((~mask).sum()) for mask in ignore_masks)
    curves = []
    for _ in range(FITTING_ITERATIONS):
        curve, boxes, ground_truth = _match_dataset(
            annotations, detections, ignore_masks, face_count
        )
        curves.append(curve)
        if len(boxes):
            sizes = box_ops.get_sizes(boxes)
            offsets = box_ops.get_centers(ground_truth) - box_ops.get_centers(boxes)
            translation = (offsets / sizes).mean(0)
            scale = (box_ops.get_sizes(ground_truth) / sizes).mean(0)
            detections = [
                detected._replace(boxes=_adjust_boxes(detected.boxes, translation, scale))
                for detected in detections
            ]
    raw, fitted = curves[0], curves[-1]
    metrics = {"ap": compute_average_precision(raw), "ap_fitted": compute_average_precision(fitted)}
    return EvaluationResult(metrics, face_count, {"Raw": raw, "Fitted": fitted})


def _match_dataset(
    annotations: Sequence[ImageAnnotation],
    detections: Sequence[Detections],
    ignore_masks: list[ndarray],
    face_count: int,
) -> tuple[Curve, ndarray, ndarray]:
    """Return the curve, the (N, 4) true positives, and their (N, 4) ground-truth boxes."""
    columns = []
    for annotation, detected, is_ignored in zip(annotations, detections, ignore_masks, strict=True):
        face_indices, ious = find_best_matches(detected.boxes, annotation.boxes, inclusive=True)
        is_true, is_counted = match_detections(face_indices, ious > MATCH_IOU_THRESHOLD, is_ignored)
        pairs = detected.boxes[is_true], annotation.boxes[face_indices[is_true]]
        columns.append((detected.scores[is_counted], is_true[is_counted], *pairs))
    scores, is_true, boxes, ground_truth = map(np.concatenate, zip(*columns, strict=True))
    return compute_precision_recall(scores, is_true, face_count), boxes, ground_truth


def _adjust_boxes(boxes: ndarray, translation: ndarray, scale: ndarray) -> ndarray:
    """Translate and scale (N, 4) boxes; both (2,) arguments are relative to each box's size."""
    sizes = box_ops.get_sizes(boxes)
    return box_ops.cxcywh_to_xyxy(box_ops.get_centers(boxes) + translation * sizes, sizes * scale)
