"""Detection in one video frame, including 360° frames and interlacing that is not flagged."""

from collections.abc import Iterator

import cv2
import numpy as np
from numpy import ndarray

from fuseface import box_ops
from fuseface.detection.panorama import DetectFunction, detect_panorama
from fuseface.faces import Faces
from fuseface.media.video_projection import VideoProjection

COMB_COLUMN_COUNT = 32
"""Combing is measured in about this many evenly spaced columns."""
COMB_MIN_CONTRAST = 12
"""The difference between adjacent rows of a combed area, in 0..255."""
COMB_RUN_LENGTH = 8
"""Consecutive row differences that must alternate in sign."""
COMB_MIN_RUN_COUNT = 8
FIELD_DUPLICATE_IOU = 0.6
"""A field's detection is discarded if it overlaps an earlier detection by this IoU."""


def detect_frame(detect: DetectFunction, image: ndarray, projection: VideoProjection) -> Faces:
    """Return the faces in a frame, by descending score.

    Args:
        detect: Detects faces in an (H, W, 3) uint8 RGB array, such as `Detector.detect`.
        image: (H, W, 3) uint8 RGB.
    """
    if sphere := projection.equirectangular:
        return _concatenate_faces(
            [
                translate_faces(detect_panorama(detect, np.ascontiguousarray(view), sphere), offset)
                for view, offset in projection.iter_views(image)
            ]
        )
    faces = detect(image)
    if has_combing(image):
        for field in (image[::2], image[1::2]):
            field_faces = detect(cv2.resize(field, image.shape[1::-1]))
            ious = box_ops.compute_iou(field_faces.boxes[:, None], faces.boxes)
            is_new = ious.max(1, initial=0) < FIELD_DUPLICATE_IOU
            faces = _concatenate_faces([faces, field_faces[is_new]])
    return faces


def has_combing(image: ndarray) -> bool:
    """Whether (H, W, 3) uint8 `image` interleaves two fields with motion between them."""
    step = max(image.shape[1] // COMB_COLUMN_COUNT, 1)
    columns = image[:, step // 2 :: step, 1].astype(np.int16)
    differences = columns[1:] - columns[:-1]
    if not differences.size:
        return False
    differences[::2] *= -1  # Differences that alternated in sign now have one sign.
    differences = np.ascontiguousarray(differences.T)  # OpenCV is faster on long rows.
    kernel = np.ones((1, COMB_RUN_LENGTH), np.uint8)
    run_count = sum(
        np.count_nonzero(cv2.erode(mask.view(np.uint8), kernel, borderValue=[0]))
        for mask in (differences > COMB_MIN_CONTRAST, differences < -COMB_MIN_CONTRAST)
    )
    return bool(run_count >= COMB_MIN_RUN_COUNT)


def split_views(
    pixels: ndarray, faces: Faces, projection: VideoProjection
) -> Iterator[tuple[ndarray, Faces]]:
    """Yield each eye's slice of (H, W, ...) `pixels`, with its faces in its own coordinates."""
    views = list(projection.iter_views(pixels))
    if len(views) == 1:
        yield pixels, faces
        return
    second_offset = views[1][1]
    is_in_second_view = (box_ops.get_centers(faces.boxes) >= second_offset)[
        :, second_offset.argmax()
    ]
    for (view, offset), mask in zip(views, (~is_in_second_view, is_in_second_view), strict=True):
        yield view, translate_faces(faces[mask], -offset)


def translate_faces(faces: Faces, offset: ndarray) -> Faces:
    """Return `faces` moved by the (2,) x and y `offset`."""
    boxes = faces.boxes + np.tile(offset, 2)
    return Faces(boxes, faces.scores, faces.landmarks + offset, faces.tracks, faces.keep)


def _concatenate_faces(groups: list[Faces]) -> Faces:
    faces = Faces(
        np.concatenate([group.boxes for group in groups]),
        np.concatenate([group.scores for group in groups]),
        np.concatenate([group.landmarks for group in groups]),
    )
    return faces[np.argsort(-faces.scores, kind="stable")]
