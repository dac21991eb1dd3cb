"""Conversion of label coordinates to pixels of the image as displayed."""

from dataclasses import replace

import numpy as np
from PIL import ExifTags

from fuseface.errors import DataError, MediaError
from fuseface.formats.annotations import ImageAnnotation
from fuseface.media.image_reader import open_image, read_displayed_size

MAX_NORMALIZED_COORDINATE = 1.5
"""Boxes with no larger coordinate are fractions of the image size, not pixels."""
# For each EXIF orientation that transposes the image: whether x and y are then flipped.
_FLIPS = {5: (False, False), 6: (True, False), 7: (True, True), 8: (False, True)}
_FLIPPED_LANDMARK_ORDER = [1, 0, 2, 4, 3]


def has_normalized_boxes(records: list[ImageAnnotation]) -> bool:
    """Whether all the boxes of one label file's `records` are in normalized coordinates."""
    max_coordinate = max((record.boxes.max(initial=0) for record in records), default=0)
    return bool(0 < max_coordinate <= MAX_NORMALIZED_COORDINATE)


def convert_to_displayed_pixels(record: ImageAnnotation, is_normalized: bool) -> ImageAnnotation:
    """Scale normalized coordinates, and apply the EXIF rotation to labels made without it.

    An annotation whose image cannot be opened is returned unchanged, for its consumer to report.

    Raises:
        DataError: `declared_size` is the image's size neither before nor after its rotation.
    """
    declared_size = record.declared_size if all(record.declared_size or [0]) else None
    if not len(record.boxes) or not (is_normalized or declared_size):
        return record
    try:
        size = read_displayed_size(record.path)
    except MediaError:
        return record
    boxes, landmarks = record.boxes.reshape(-1, 2, 2), record.landmarks
    is_transposed = declared_size == size[::-1] != size
    flips = _FLIPS.get(_read_orientation(record)) if is_transposed else None
    # Normalized coordinates still hold for a resized image.
    if declared_size not in (None, size) and not flips and (is_transposed or not is_normalized):
        raise DataError(
            "{}: its labels are for an image of {:g}×{:g} pixels, but it is {}×{}".format(
                record.path, *declared_size or (), *size
            )
        )
    if is_normalized:
        scale = size[::-1] if flips else size
        boxes, landmarks = boxes * scale, landmarks * scale
    if flips:
        boxes, landmarks = (
            np.where(flips, size - points[..., ::-1], points[..., ::-1])
            for points in (boxes, landmarks)
        )
        if flips[0] == flips[1]:  # A transposition with no flip or two is a reflection.
            landmarks = landmarks[:, _FLIPPED_LANDMARK_ORDER]
    sorted_boxes = np.sort(boxes, axis=1).reshape(-1, 4)
    return replace(record, boxes=sorted_boxes, landmarks=landmarks, declared_size=None)


def _read_orientation(record: ImageAnnotation) -> int:
    with open_image(record.path) as image:
        # pillow-heif moves the tag, since libheif applies the rotation itself.
        tag = image.getexif().get(ExifTags.Base.Orientation, 1)
        return image.info.get("original_orientation") or tag
