"""Suggestions and risk: the candidates of a second detector that the redaction does not cover."""

import math

import numpy as np
from numpy import ndarray

from fuseface import box_ops
from fuseface.detection.detector import DEFAULT_THRESHOLD
from fuseface.editing.redaction import Redactor
from fuseface.faces import Faces

CANDIDATE_MODEL = "accurate"
CANDIDATE_THRESHOLD = 0.02
SUGGESTION_THRESHOLD = 0.1
"""Candidates that score less count toward the risk, and are not offered."""
MIN_COVERED_FRACTION = 0.9
"""A candidate is covered if this fraction of the ellipse inscribed in its box is redacted."""
SAME_FACE_IOU_THRESHOLD = 0.5
FACE_HEIGHT_RANGE = (12, 32)
"""In pixels. A face's weight in the risk rises from 0 to 1 over it, as it becomes recognizable."""
LOW_CONFIDENCE_WEIGHT = 0.02
"""The risk of each redacted face under the default threshold: such images hide further faces."""
_MAX_MASK_SIZE = 2048


def find_uncovered(
    candidates: Faces, faces: Faces, width: int, height: int, redactor: Redactor
) -> ndarray:
    """Return the (N,) mask of the `candidates` that redacting `faces` leaves visible."""
    scale = min(_MAX_MASK_SIZE / max(width, height), 1)
    mask_size = math.ceil(width * scale), math.ceil(height * scale)
    is_redacted = np.zeros(mask_size[::-1], bool)
    for face in faces.scaled(scale):
        region, mask = redactor.compute_mask(face.box.tolist(), *mask_size, face.landmarks.tolist())
        is_redacted[region] |= mask
    is_uncovered, face_shape = np.zeros(len(candidates), bool), Redactor(margin=0)
    for index, box in enumerate((candidates.boxes * scale).tolist()):
        region, mask = face_shape.compute_mask(box, *mask_size)
        is_uncovered[index] = (is_redacted[region] & mask).sum() < MIN_COVERED_FRACTION * mask.sum()
    return is_uncovered


def compute_risk(faces: Faces, candidates: Faces, width: int, height: int) -> float:
    """Estimate the number of recognizable faces that the default redaction of `faces` misses."""
    uncovered = candidates[find_uncovered(candidates, faces, width, height, Redactor())]
    low_confidence = faces[faces.scores < DEFAULT_THRESHOLD]
    return float(
        uncovered.scores @ _compute_size_weights(uncovered)
        + LOW_CONFIDENCE_WEIGHT * _compute_size_weights(low_confidence).sum()
    )


def select_suggestions(
    candidates: Faces,
    faces: Faces,
    rejected_boxes: ndarray,
    image_size: tuple[int, int],
    redactor: Redactor,
) -> Faces:
    """Return the candidates to offer: uncovered, and none of the (R, 4) `rejected_boxes`."""
    candidates = candidates[candidates.scores >= SUGGESTION_THRESHOLD]
    known_boxes = np.concatenate([faces.boxes, rejected_boxes])
    ious = box_ops.compute_iou(candidates.boxes[:, None], known_boxes)
    candidates = candidates[ious.max(1, initial=0) < SAME_FACE_IOU_THRESHOLD]
    if not len(candidates):
        return candidates
    # A kept face's margin is not redacted, so only its box accounts for a candidate.
    overlaps = box_ops.compute_intersection(candidates.boxes[:, None], faces.boxes[faces.keep])
    is_in_kept_face = overlaps.max(1, initial=0) > 0.5 * box_ops.get_areas(candidates.boxes)
    is_uncovered = find_uncovered(candidates, faces[~faces.keep], *image_size, redactor)
    return candidates[is_uncovered & ~is_in_kept_face]


def _compute_size_weights(faces: Faces) -> ndarray:
    return np.interp(box_ops.get_sizes(faces.boxes)[:, 1], FACE_HEIGHT_RANGE, (0, 1))
