"""Close-ups, rotated faces and small faces in large images, generated from labelled datasets."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from fuseface import box_ops, read_image
from fuseface.formats.annotations import ImageAnnotation
from fuseface.media.pyramid import Pyramid

FACE_COUNT = 150
MOSAIC_COUNT = 10
MOSAIC_TILE_SIZE = (1000, 750)
SMALL_FACE_HEIGHTS = (24, 64)


class StressCase(NamedTuple):
    name: str
    image: ndarray
    boxes: ndarray
    """(N, 4) the faces whose recall is measured. The image may contain others."""


def generate_stress_cases(records: Sequence[ImageAnnotation]) -> Iterator[StressCase]:
    """Yield six cases for each of the largest faces, at most one per image; then the mosaics."""
    with_faces = (record for record in records if len(record.boxes))
    by_face_size = sorted(with_faces, key=lambda r: -box_ops.get_rms_sizes(r.boxes).max())
    for record in by_face_size[:FACE_COUNT]:
        pyramid = Pyramid(read_image(record.path))
        box = record.boxes[box_ops.get_rms_sizes(record.boxes).argmax()]
        for percent in (70, 100):
            yield _crop_face(f"close-up {percent}%", pyramid, box, 12 * percent, 0, (1200, 1200))
        yield _crop_face("tight 224 px", pyramid, box, 260, 0, (224, 224))
        for degrees in (45, 90, 180):
            yield _crop_face(f"rotated {degrees}°", pyramid, box, 100, degrees, (640, 480))
    yield from generate_mosaics(records)


def generate_portraits(records: Sequence[ImageAnnotation]) -> Iterator[StressCase]:
    """Yield each image cropped to its first face, from the forehead to the chin."""
    for record in records:
        pyramid = Pyramid(read_image(record.path))
        yield _crop_face("tight portrait", pyramid, record.boxes[0], 224, 0, (224, 224))


def generate_mosaics(records: Sequence[ImageAnnotation]) -> Iterator[StressCase]:
    """Yield 4000×3000 images of sixteen unscaled tiles, each with a face 24 to 64 px tall."""
    width, height = MOSAIC_TILE_SIZE
    candidates = [record for record in records if len(_select_small_faces(record))]
    indices = iter(np.random.default_rng(0).permutation(len(candidates)))
    for _ in range(min(MOSAIC_COUNT, len(candidates) // 16)):
        image, boxes = np.zeros((4 * height, 4 * width, 3), np.uint8), []
        for left, top in product(range(0, 4 * width, width), range(0, 4 * height, height)):
            record = candidates[next(indices)]
            tile = read_image(record.path)[:height, :width]
            image[top : top + tile.shape[0], left : left + tile.shape[1]] = tile
            boxes.append(_select_small_faces(record) + np.tile([left, top], 2))
        yield StressCase("24-64 px in 12 MP", image, np.concatenate(boxes))


def _crop_face(
    name: str,
    pyramid: Pyramid,
    box: ndarray,
    face_side: float,
    degrees: float,
    size: tuple[int, int],
) -> StressCase:
    """Center an image of `size` on a face, scale its longer side to `face_side`, and rotate."""
    scale_rotation = face_side / box_ops.get_sizes(box).max() * np.exp(1j * np.radians(degrees))
    translation = complex(*size) / 2 - complex(*box_ops.get_centers(box)) * scale_rotation
    boxes = box_ops.transform_boxes(box[None], scale_rotation, translation)
    image = pyramid.warp(scale_rotation, translation, *size)
    return StressCase(name, image, box_ops.clip_boxes(boxes, *size))


def _select_small_faces(record: ImageAnnotation) -> ndarray:
    heights, (min_height, max_height) = box_ops.get_sizes(record.boxes)[:, 1], SMALL_FACE_HEIGHTS
    is_inside = (record.boxes[:, 2:] <= MOSAIC_TILE_SIZE).all(1)
    return record.boxes[is_inside & (heights >= min_height) & (heights <= max_height)]
