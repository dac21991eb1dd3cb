"""HELEN with 300-W's 68 points: a `.pts` file beside each image, for one of its faces."""

from pathlib import Path

import numpy as np

from fuseface.errors import DataError
from fuseface.formats.annotations import ImageAnnotation
from fuseface.formats.image_index import ImageIndex, find_files
from fuseface.formats.parsing import read_lines

FOREHEAD_FRACTION = 0.25
"""The points end at the eyebrows, so the box extends upward by this fraction of their height."""


def read_helen(directory: Path) -> list[ImageAnnotation]:
    """Read five landmarks of the 68, and estimate a box from them all."""
    images = ImageIndex(directory)
    records = []
    for labels in find_files(directory, {".pts"}):
        lines = (line for line in read_lines(labels) if line.text[0] not in "vn{}")
        points = np.array([line.parse_numbers(2) for line in lines])
        if len(points) != 68:
            raise DataError(f"{labels}: expected 68 points, got {len(points)}")
        (left, top), (right, bottom) = points.min(0), points.max(0)
        box = [left, top - FOREHEAD_FRACTION * (bottom - top), right, bottom]
        landmarks = [points[36:42].mean(0), points[42:48].mean(0), *points[[30, 48, 54]]]
        records.append(
            ImageAnnotation.from_arrays(
                *images.find_sidecar_image(labels), box, landmarks=landmarks
            )
        )
    return records
