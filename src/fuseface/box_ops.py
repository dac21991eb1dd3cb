"""Box arithmetic. A box is x1, y1, x2, y2 along the last axis; a point is the complex x + yj."""

import numpy as np
from numpy import ndarray

_MAX_MATRIX_BOX_COUNT = 32
"""Up to this count, an IoU matrix is faster than a sweep."""


def get_sizes(boxes: ndarray) -> ndarray:
    """Widths and heights, (..., 2)."""
    return boxes[..., 2:] - boxes[..., :2]


def get_centers(boxes: ndarray) -> ndarray:
    """Centers, (..., 2)."""
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def get_areas(boxes: ndarray) -> ndarray:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def cxcywh_to_xyxy(centers: ndarray, sizes: ndarray) -> ndarray:
    return np.concatenate([centers - sizes / 2, centers + sizes / 2], axis=-1)


def xywh_to_xyxy(boxes: ndarray) -> ndarray:
    """Convert x, y, width, height."""
    top_left = boxes[..., :2]
    return np.concatenate([top_left, top_left + boxes[..., 2:4]], axis=-1)


def xyxy_to_xywh(boxes: ndarray) -> ndarray:
    """Convert to x, y, width, height."""
    return np.concatenate([boxes[..., :2], get_sizes(boxes)], axis=-1)


def as_complex(xy: ndarray) -> ndarray:
    """View (..., 2) coordinates as (...) points, which rotate and scale by multiplication."""
    return np.ascontiguousarray(xy, np.float32).view(np.complex64)[..., 0]


def as_xy(points: ndarray) -> ndarray:
    """The inverse of `as_complex`."""
    return np.asarray(points, np.complex64)[..., None].view(np.float32)


def clip_boxes(boxes: ndarray, width: float, height: float) -> ndarray:
    return np.minimum(np.maximum(boxes, 0), np.array([width, height] * 2, boxes.dtype))


def flip_boxes(boxes: ndarray, width: float) -> ndarray:
    """Flip boxes horizontally within an image of this width."""
    flipped = boxes.copy()
    flipped[..., [0, 2]] = width - boxes[..., [2, 0]]
    return flipped


def contains_points(boxes: ndarray, points: ndarray) -> ndarray:
    """Whether (..., 2) points lie strictly inside boxes. The arguments broadcast."""
    return ((points > boxes[..., :2]) & (points < boxes[..., 2:])).all(-1)


def compute_intersection(first: ndarray, second: ndarray) -> ndarray:
    """The area of intersection. The arguments broadcast."""
    intersection = np.minimum(first[..., 2:], second[..., 2:]) - np.maximum(
        first[..., :2], second[..., :2]
    )
    intersection = np.maximum(intersection, 0)
    return intersection[..., 0] * intersection[..., 1]


def compute_iou(first: ndarray, second: ndarray) -> ndarray:
    """Intersection over union. The arguments broadcast."""
    intersection = compute_intersection(first, second)
    return intersection / np.maximum(get_areas(first) + get_areas(second) - intersection, 1e-9)


def rotate_sizes(sizes: ndarray, scale_rotation: ndarray | complex) -> ndarray:
    """The (..., 2) bounds of ellipses of (..., 2) sizes, after a complex `scale_rotation`."""
    cos, sin = np.real(scale_rotation), np.imag(scale_rotation)
    width, height = sizes[..., 0], sizes[..., 1]
    return np.stack([np.hypot(width * cos, height * sin), np.hypot(width * sin, height * cos)], -1)


def transform_boxes(
    boxes: ndarray, scale_rotation: ndarray | complex, translation: ndarray | complex
) -> ndarray:
    """Map boxes by `point * scale_rotation + translation`, as their inscribed ellipses' bounds."""
    centers = as_xy(as_complex(get_centers(boxes)) * scale_rotation + translation)
    return cxcywh_to_xyxy(centers, rotate_sizes(get_sizes(boxes), scale_rotation)).astype(
        np.float32
    )


def get_rms_sizes(boxes: ndarray) -> ndarray:
    """The root mean square of width and height: a size that is invariant to rotation."""
    sizes = get_sizes(boxes)
    return np.hypot(sizes[..., 0], sizes[..., 1]) * np.float32(0.5**0.5)


def find_central_box(boxes: ndarray, width: float, height: float) -> int:
    """The index of the box nearest the image's center: the paper's rule for LFW."""
    return int(np.abs(as_complex(get_centers(boxes)) - complex(width, height) / 2).argmin())


def find_overlapping_pairs(boxes: ndarray, threshold: float) -> tuple[ndarray, ndarray]:
    """The indices i < j of all pairs of (N, 4) boxes whose IoU is over `threshold`.

    A sweep along x tests only boxes that overlap in x, so a crowd needs no N×N matrix.
    """
    if len(boxes) <= _MAX_MATRIX_BOX_COUNT:
        rows, columns = np.nonzero(compute_iou(boxes[:, None], boxes) > threshold)
        return rows[rows < columns], columns[rows < columns]
    order = np.argsort(boxes[:, 0])
    sorted_boxes = boxes[order]
    # A box that starts after this overlaps too little of the width to exceed the threshold.
    max_starts = sorted_boxes[:, 2] - threshold * (sorted_boxes[:, 2] - sorted_boxes[:, 0])
    next_indices = np.arange(1, len(boxes) + 1)
    counts = np.maximum(np.searchsorted(sorted_boxes[:, 0], max_starts) - next_indices, 0)
    left = np.repeat(next_indices - 1, counts)
    pair_starts: ndarray = np.cumsum(counts) - counts
    offsets: ndarray = next_indices - pair_starts
    right = np.arange(len(left)) + np.repeat(offsets, counts)
    overlaps_in_y = (sorted_boxes[left, 1] < sorted_boxes[right, 3]) & (
        sorted_boxes[right, 1] < sorted_boxes[left, 3]
    )
    left, right = order[left[overlaps_in_y]], order[right[overlaps_in_y]]
    mask = compute_iou(boxes[left], boxes[right]) > threshold
    return np.minimum(left, right)[mask], np.maximum(left, right)[mask]
