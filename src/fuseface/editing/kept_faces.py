"""The pixels of a kept face that stay visible when its neighbors are redacted.

A kept face's box stays visible, except where it intersects the box of a redacted face. A redacted
face's margin therefore never covers it, and no part of a neighbor's box is uncovered. The one
exception is a duplicate: a box that shows the kept face again, or a face hidden behind it. The
ellipse inscribed in the kept box stays visible under a duplicate.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from numpy import ndarray

from fuseface import box_ops
from fuseface.editing.face_grids import Region
from fuseface.editing.masks import Shape
from fuseface.faces import Face, Faces

DUPLICATE_IOU_THRESHOLD = 0.6
"""Above the NMS threshold, so two detections of different faces never reach it."""
WEAK_SCORE_THRESHOLD = 0.5
"""A face that scores less is unlikely to be in front of a face that scores more."""
CERTAIN_SCORE_THRESHOLD = 0.9
"""From this score, landmarks inside the kept box do not make a face a duplicate."""
MAX_SIZE_RATIO = 1.6
"""A box that is larger than the kept box by more than this may be nearer to the camera."""
MAX_INFERRED_SIZE_RATIO = 2.25
"""The same for a box with a score of 0, which the tracker inferred and padded by up to 40%."""

type MaskFunction = Callable[[Sequence[float], Shape], tuple[Region, ndarray]]
"""Returns the rows and columns around a box, and the mask of a shape without a margin in them."""


@contextmanager
def preserve_kept_faces(
    pixels: ndarray, faces: Faces, compute_mask: MaskFunction, x_period: float | None = None
) -> Iterator[None]:
    """Restore the visible pixels of the kept faces after the block has redacted the others.

    Args:
        pixels: (H, W) or (H, W, C), which the block modifies in place.
        faces: The kept and the redacted faces.
        compute_mask: Rasterizes a box in `pixels`.
        x_period: The image width, if its left and right edges adjoin as in a 360° image.
    """
    saved_patches = []
    for kept_face in faces[faces.keep]:
        region, mask = _compute_visible_mask(
            pixels.shape[:2], kept_face, faces[~faces.keep], compute_mask, x_period
        )
        saved_patches.append((region, mask, pixels[region][mask]))
    yield
    for region, mask, values in saved_patches:
        patch = pixels[region]
        patch[mask] = values
        pixels[region] = patch  # `patch` is a copy if an index array selects the columns.


def find_duplicates(kept_face: Face, faces: Faces, x_period: float | None = None) -> ndarray:
    """Return the (N,) mask of `faces` that do not occlude `kept_face` where they overlap it."""
    shifts = np.zeros((len(faces), 2), np.float32)
    if x_period:
        distances = box_ops.get_centers(kept_face.box - faces.boxes)[:, 0]
        shifts[:, 0] = x_period * np.round(distances / x_period)
    boxes, points = faces.boxes + np.tile(shifts, 2), faces.landmarks[:, :3] + shifts[:, None]
    size_ratios = box_ops.get_rms_sizes(boxes) / max(box_ops.get_rms_sizes(kept_face.box), 1e-6)
    has_eyes_and_nose_inside = box_ops.contains_points(kept_face.box, points).all(1)
    is_same_box = box_ops.compute_iou(boxes, kept_face.box) >= DUPLICATE_IOU_THRESHOLD
    is_same_face = (
        has_eyes_and_nose_inside
        & (faces.scores < CERTAIN_SCORE_THRESHOLD)
        & (size_ratios >= 1 / MAX_SIZE_RATIO)
    )
    # A face in front would have hidden the landmarks of the kept face that its box contains.
    is_on_landmark = box_ops.contains_points(boxes[:, None], kept_face.landmarks).any(1)
    is_occluded = (faces.scores == 0) | ((faces.scores < WEAK_SCORE_THRESHOLD) & is_on_landmark)
    # A drawn box has no landmarks, and a score of 0 in the frames that it was propagated to.
    is_drawn = (faces.scores == 0) & np.isnan(points).any(axis=(1, 2))
    return (
        (is_same_box | is_same_face | is_occluded)
        & (size_ratios <= np.where(faces.scores == 0, MAX_INFERRED_SIZE_RATIO, MAX_SIZE_RATIO))
        & (faces.scores < kept_face.score)
        & ~is_drawn
    )


def _compute_visible_mask(
    image_shape: tuple[int, ...],
    kept_face: Face,
    redacted_faces: Faces,
    compute_mask: MaskFunction,
    x_period: float | None,
) -> tuple[Region, ndarray]:
    is_duplicate = find_duplicates(kept_face, redacted_faces, x_period)
    is_hidden = np.zeros(image_shape, bool)  # Pages that are not written take no memory.

    def hide_boxes(boxes: ndarray) -> None:
        for box in boxes.tolist():
            region, mask = compute_mask(box, "box")
            is_hidden[region] |= mask

    hide_boxes(redacted_faces.boxes[is_duplicate])
    region, mask = compute_mask(kept_face.box.tolist(), "ellipse")
    is_hidden[region] &= ~mask
    hide_boxes(redacted_faces.boxes[~is_duplicate])
    region, mask = compute_mask(kept_face.box.tolist(), "box")
    return region, mask & ~is_hidden[region]
