"""WFLW (Wu et al. 2018): 98 landmarks on some faces of WIDER FACE's images."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy import ndarray

from fuseface import box_ops
from fuseface.formats.annotations import ImageAnnotation
from fuseface.formats.parsing import read_lines

MIN_MATCH_IOU = 0.4
"""Between a WIDER box and the bounds of the 98 points, which leave out the forehead."""
_POINT_COUNT = 98
_NAME_COLUMN = 206


def read_wflw(directory: Path) -> dict[str, list[ndarray]]:
    """Read the `list_*.txt` files: by WIDER image name, the (98, 2) points of each face."""
    points_by_name = defaultdict(list)
    for path in sorted(directory.glob("list_*.txt")):
        for line in read_lines(path):
            fields = line.text.split()
            if len(fields) <= _NAME_COLUMN:
                raise line.error(f"expected {_NAME_COLUMN + 1} or more fields, got {len(fields)}")
            values = line.parse_numbers(2 * _POINT_COUNT, fields=fields[: 2 * _POINT_COUNT])
            points_by_name[fields[_NAME_COLUMN]].append(np.reshape(values, (_POINT_COUNT, 2)))
    return points_by_name


def apply_wflw_landmarks(
    record: ImageAnnotation, faces: list[ndarray]
) -> tuple[ImageAnnotation, ndarray]:
    """Replace the five landmarks of each box that one of WFLW's faces matches.

    Args:
        record: A WIDER image with N boxes.
        faces: The (98, 2) points of each WFLW face in that image.

    Returns:
        The new annotation, and the (N,) mask of the boxes whose landmarks were replaced.
    """
    landmarks, is_replaced = record.landmarks.copy(), np.zeros(len(record.boxes), bool)
    for points in faces:
        ious = box_ops.compute_iou(np.r_[points.min(0), points.max(0)], record.boxes)
        if ious.max(initial=0) >= MIN_MATCH_IOU:
            eyes = points[60:68].mean(0), points[68:76].mean(0)
            landmarks[ious.argmax()] = [*eyes, *points[[54, 76, 82]]]
            is_replaced[ious.argmax()] = True
    return replace(record, landmarks=landmarks), is_replaced
