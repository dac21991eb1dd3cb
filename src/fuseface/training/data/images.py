"""Decoded training images, with their labels at the decoded size."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import cv2
import numpy as np
from numpy import ndarray

from fuseface import box_ops
from fuseface.errors import MediaError
from fuseface.formats.annotations import ImageAnnotation
from fuseface.media.image_reader import read_displayed_size, read_image
from fuseface.media.pyramid import Pyramid
from fuseface.training.data.augmentation import LightingConfig, convert_to_grayscale
from fuseface.training.data.sources import DataSource

MAX_IMAGE_SIDE = 2048
MAX_MEDIAN_FACE_SIZE = 160
"""To save memory, an image is downscaled until its median face has this size in pixels."""
AUGMENTED_SCALE = (0.55, 1.0)
ROTATION_PROBABILITY = 0.08
"""Of a uniformly random rotation in `TrainingImage.augment`."""

_log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class OrientedAnnotation(ImageAnnotation):
    """An annotation that gives the rotation of faces that have no landmarks."""

    orientations: ndarray = field(kw_only=True)
    """(N,) unit complex numbers."""


@dataclass(frozen=True, eq=False)
class TrainingImage:
    """An image and its N faces, in pixels of the pyramid's level 0."""

    pyramid: Pyramid
    boxes: ndarray
    """(N, 4) x1, y1, x2, y2."""
    landmarks: ndarray
    """(N, 5) complex points, NaN where absent."""
    orientations: ndarray
    """(N,) unit complex numbers: each face's rotation from upright."""
    ignored: ndarray
    has_precise_landmarks: ndarray
    is_fully_annotated: bool
    weight: float

    def transform(self, scale_rotation: complex) -> TrainingImage:
        """Scale and rotate the image about its center. It is never flipped: integer labels are
        biased to the left, and would then be biased to the right."""
        width, height = self.pyramid.width, self.pyramid.height
        size = box_ops.rotate_sizes(np.array([width, height]), scale_rotation).astype(int) + 1
        translation = (complex(*size) - complex(width, height) * scale_rotation) / 2
        rotation = np.complex64(scale_rotation / abs(scale_rotation))
        return replace(
            self,
            pyramid=Pyramid(self.pyramid.warp(scale_rotation, translation, *size)),
            boxes=box_ops.transform_boxes(self.boxes, scale_rotation, translation),
            landmarks=(self.landmarks * scale_rotation + translation).astype(np.complex64),
            orientations=self.orientations * rotation,
        )

    def augment(
        self, rng: np.random.Generator, scale: tuple[float, float] = AUGMENTED_SCALE
    ) -> TrainingImage:
        """Resize by a factor in the range `scale`, and sometimes rotate or convert to grayscale."""
        rotation = np.exp(2j * np.pi * rng.random()) if rng.random() < ROTATION_PROBABILITY else 1
        image = self.transform(complex(rng.uniform(*scale) * rotation))
        if rng.random() < LightingConfig.grayscale_probability:
            return replace(image, pyramid=Pyramid(convert_to_grayscale(image.pyramid[0])))
        return image


class ImageDataset:
    """The sources' training images or their validation images, decoded on access."""

    def __init__(
        self,
        sources: Sequence[DataSource],
        validation: bool = False,
        max_face_size: float = MAX_MEDIAN_FACE_SIZE,
    ) -> None:
        self.entries = [
            (source, record)
            for source in sources
            for record in (source.validation_records if validation else source.records)
        ]
        self._max_face_size = max_face_size

    def __len__(self) -> int:
        return len(self.entries)

    def __getitem__(self, index: int) -> TrainingImage | None:
        """Decode an image. A damaged file is logged, and gives None."""
        source, record = self.entries[index]
        try:
            pixels = read_image(record.path)
        except MediaError as error:
            _log.warning(f"Skipped {error}")
            return None
        original_size = pixels.shape[1], pixels.shape[0]
        size = self._compute_size(record, *original_size)
        if size != original_size:
            pixels = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)
        scales, is_valid = np.divide(size, original_size), _get_valid_mask(record)
        landmarks = box_ops.as_complex(record.landmarks * scales)
        is_precise = source.precise_landmarks.get(record.name, np.zeros(len(is_valid), bool))
        return TrainingImage(
            Pyramid(pixels),
            (record.boxes * np.tile(scales, 2)).astype(np.float32)[is_valid],
            landmarks[is_valid],
            _compute_orientations(record, landmarks)[is_valid],
            record.ignored[is_valid],
            is_precise[is_valid],
            source.is_fully_annotated,
            source.weight,
        )

    def read_size(self, index: int) -> tuple[int, int]:
        """Return an image's decoded width and height from its header; (1, 1) if it is damaged."""
        _, record = self.entries[index]
        try:
            return self._compute_size(record, *read_displayed_size(record.path))
        except MediaError:
            return 1, 1

    def _compute_size(self, record: ImageAnnotation, width: int, height: int) -> tuple[int, int]:
        scale = min(1.0, MAX_IMAGE_SIDE / max(width, height))
        if len(face_sizes := box_ops.get_rms_sizes(record.boxes[_get_valid_mask(record)])):
            scale = min(scale, self._max_face_size / float(np.median(face_sizes)))
        return max(round(width * scale), 1), max(round(height * scale), 1)


def _get_valid_mask(record: ImageAnnotation) -> ndarray:
    return box_ops.get_sizes(record.boxes).min(1) > 0


def _compute_orientations(record: ImageAnnotation, landmarks: ndarray) -> ndarray:
    """From the direction of the eyes to the mouth; else from the record; else upright."""
    angles = np.angle((landmarks[:, 3:].sum(1) - landmarks[:, :2].sum(1)) * -1j)
    defaults = np.angle(record.orientations) if isinstance(record, OrientedAnnotation) else 0
    return np.exp(1j * np.where(np.isnan(angles), defaults, angles)).astype(np.complex64)
