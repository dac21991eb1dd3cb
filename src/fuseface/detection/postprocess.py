"""Score thresholding, NMS-Max and NMS-Average. The NMS functions take boxes by descending score."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from fuseface import box_ops
from fuseface.detection.config import InferenceConfig
from fuseface.faces import Faces

CONTAINMENT_THRESHOLD = 0.8
"""A box with more than this fraction of its area inside a higher-scoring box is a part of it."""
DUPLICATE_IOU_THRESHOLD = 0.6
"""Detections in two renderings of one image are the same face from this IoU on."""


class RawDetections(NamedTuple):
    """The prediction for each of N RoIs, before thresholding and NMS."""

    boxes: ndarray
    """(N, 4) x1, y1, x2, y2."""
    scores: ndarray
    """(N,) in 0..1."""
    landmarks: ndarray
    """(N, 5, 2)."""

    @classmethod
    def make_empty(cls) -> RawDetections:
        return cls(*(np.empty(shape, np.float32) for shape in ((0, 4), (0,), (0, 5, 2))))


def postprocess_detections(
    detections: RawDetections,
    image_size: tuple[int, int],
    threshold: float,
    min_face: float | None,
    config: InferenceConfig,
) -> Faces:
    """Clip, filter and merge detections, and sort them by descending score.

    Args:
        detections: In pixels of the original image.
        image_size: Its width and height.
        threshold: The minimum score, in 0..1.
        min_face: The minimum length of a box's longer side in pixels, or None.
        config: The NMS parameters.
    """
    if not len(detections.scores):
        return Faces()
    boxes, scores = box_ops.clip_boxes(detections.boxes, *image_size), detections.scores
    sizes = box_ops.get_sizes(boxes)
    is_valid = (scores >= threshold) & (sizes.min(1) >= 1)
    if min_face:
        is_valid &= sizes.max(1) >= min_face
    indices = np.argsort(-scores, kind="stable")
    indices = indices[is_valid[indices]]
    indices = indices[nms_max(boxes[indices], config.nms_iou_threshold)]
    indices = indices[suppress_contained_boxes(boxes[indices])]
    keep_mask, mean_boxes = nms_average(
        boxes[indices],
        scores[indices],
        config.averaging_iou_threshold,
        config.averaging_score_ratio,
    )
    indices = indices[keep_mask]
    return Faces(mean_boxes, scores[indices], detections.landmarks[indices])


def nms_max(boxes: ndarray, iou_threshold: float) -> ndarray:
    """Return the (N,) keep mask of greedy NMS over (N, 4) boxes."""
    return assign_nms_clusters(boxes, iou_threshold) == np.arange(len(boxes))


def suppress_contained_boxes(
    boxes: ndarray, threshold: float = CONTAINMENT_THRESHOLD, container_count: float = np.inf
) -> ndarray:
    """Return an (N,) keep mask that drops the boxes inside higher-scoring ones.

    Args:
        boxes: (N, 4).
        threshold: The fraction of a box's area, in 0..1, above which it counts as inside.
        container_count: Only this many top-scoring boxes can suppress others.
    """
    keep_mask = np.ones(len(boxes), bool)
    if len(boxes) > 1:
        higher_indices, lower_indices = box_ops.find_overlapping_pairs(boxes, 0)
        intersections = box_ops.compute_intersection(boxes[higher_indices], boxes[lower_indices])
        is_inside = intersections > threshold * box_ops.get_areas(boxes[lower_indices])
        keep_mask[lower_indices[is_inside & (higher_indices < container_count)]] = False
    return keep_mask


def nms_average(
    boxes: ndarray, scores: ndarray, iou_threshold: float, score_ratio: float
) -> tuple[ndarray, ndarray]:
    """Return the (N,) keep mask of greedy NMS, and the (K, 4) mean box of each kept cluster.

    Args:
        boxes: (N, 4).
        scores: (N,).
        iou_threshold: The IoU above which a box joins a cluster.
        score_ratio: A box below this fraction of its cluster's top score is left out of the mean.
    """
    clusters = assign_nms_clusters(boxes, iou_threshold)
    weights = (scores >= score_ratio * scores[clusters])[:, None]
    return average_clusters(boxes, clusters, weights)


def average_clusters(rows: ndarray, clusters: ndarray, weights: ndarray) -> tuple[ndarray, ndarray]:
    """Return the (N,) mask of each cluster's top row, and the (K, D) weighted cluster means.

    Args:
        rows: (N, D).
        clusters: (N,), from `assign_nms_clusters`.
        weights: (N, 1).
    """
    keep_mask = clusters == np.arange(len(rows))
    if keep_mask.all():
        return keep_mask, rows
    order = np.argsort(clusters, kind="stable")
    starts = np.flatnonzero(keep_mask[order])
    weights = weights.astype(rows.dtype)
    sums = np.add.reduceat(np.hstack([rows * weights, weights])[order], starts)
    return keep_mask, sums[:, :-1] / sums[:, -1:]


def assign_nms_clusters(boxes: ndarray, iou_threshold: float) -> ndarray:
    """Return, for each of (N, 4) boxes, the index of the box that suppresses it, or its own.

    All boxes are updated in parallel until a fixed point. Each iteration resolves one more link
    of every chain of overlaps, so the result is that of greedy NMS, after a few iterations.
    """
    indices = np.arange(len(boxes))
    if len(boxes) < 2:
        return indices
    higher_indices, lower_indices = box_ops.find_overlapping_pairs(boxes, iou_threshold)
    is_active = np.ones(len(higher_indices), bool)
    while True:
        clusters = indices.copy()
        np.minimum.at(clusters, lower_indices[is_active], higher_indices[is_active])
        was_active, is_active = is_active, clusters[higher_indices] == higher_indices
        if (is_active == was_active).all():
            return clusters


def merge_faces(faces: Faces, other_faces: Faces) -> Faces:
    """Return `faces` and those of `other_faces` that duplicate none, by descending score."""
    ious = box_ops.compute_iou(other_faces.boxes[:, None], faces.boxes)
    new_faces = other_faces[ious.max(1, initial=0) < DUPLICATE_IOU_THRESHOLD]
    merged = Faces(
        np.concatenate([faces.boxes, new_faces.boxes]),
        np.concatenate([faces.scores, new_faces.scores]),
        np.concatenate([faces.landmarks, new_faces.landmarks]),
    )
    return merged[np.argsort(-merged.scores, kind="stable")]
