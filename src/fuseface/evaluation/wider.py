"""WIDER FACE's protocol: AP on its easy, medium and hard faces."""

from collections.abc import Sequence

import numpy as np
from numpy import ndarray

from fuseface.evaluation.metrics import (
    MATCH_IOU_THRESHOLD,
    Curve,
    EvaluationResult,
    compute_average_precision,
    find_best_matches,
    match_detections,
)
from fuseface.formats.annotations import ImageAnnotation
from fuseface.formats.detections import Detections

_SCORE_THRESHOLDS = 1 - np.arange(1, 1001) / 1000
"""The official tool samples the curve at these min-max normalized scores."""


def score_wider(
    annotations: Sequence[ImageAnnotation],
    detections: Sequence[Detections],
    levels: dict[str, dict[str, ndarray]],
) -> EvaluationResult:
    """Compute AP for each difficulty level.

    Args:
        annotations: The ground truth.
        detections: One entry for each annotation.
        levels: By level and image name, the (M,) mask of the faces that are counted.
    """
    best_matches = [
        find_best_matches(detected.boxes, annotation.boxes, inclusive=True)
        for annotation, detected in zip(annotations, detections, strict=True)
    ]
    scores = np.concatenate([detected.scores for detected in detections])
    if len(scores):
        scores = (scores - scores.min()) / (np.ptp(scores) or 1)
    curves, face_count = {}, 0
    for level, masks in levels.items():
        matches = [
            match_detections(face_indices, ious >= MATCH_IOU_THRESHOLD, ~masks[annotation.name])
            for annotation, (face_indices, ious) in zip(annotations, best_matches, strict=True)
        ]
        is_true_positive, is_counted = map(np.concatenate, zip(*matches, strict=True))
        face_count = sum(int(masks[annotation.name].sum()) for annotation in annotations)
        detection_counts = _count_per_threshold(scores[is_counted])
        is_defined = detection_counts > 0
        true_positives = _count_per_threshold(scores[is_true_positive])[is_defined]
        curves[level] = Curve(
            true_positives / max(face_count, 1), true_positives / detection_counts[is_defined]
        )
    metrics = {level: compute_average_precision(curve) for level, curve in curves.items()}
    return EvaluationResult(
        metrics, face_count, {level.title(): curve for level, curve in curves.items()}
    )


def _count_per_threshold(scores: ndarray) -> ndarray:
    """Count the scores at or above each of `_SCORE_THRESHOLDS`."""
    return len(scores) - np.searchsorted(np.sort(scores), _SCORE_THRESHOLDS)
