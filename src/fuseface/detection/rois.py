"""Square, optionally rotated regions of interest (RoIs), and their crops."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from fuseface import box_ops
from fuseface.media.pyramid import Pyramid, select_level, warp_image

MIN_ROTATION = np.radians(30)
"""A face that is rotated by less keeps an upright RoI, as its annotation does."""


class Rois(NamedTuple):
    """RoI coordinates span -0.5..0.5; the point p maps to `center + p * scale_rotation`."""

    centers: ndarray
    """(N,) complex64, in pixels."""
    scale_rotations: ndarray
    """(N,) complex64: the modulus is the RoI's side in pixels, and the argument its rotation."""

    @classmethod
    def from_boxes(cls, boxes: ndarray, orientations: ndarray) -> Rois:
        """Build the RoI of each box.

        Args:
            boxes: (N, 4) x1, y1, x2, y2.
            orientations: (N,) complex, whose argument is each face's in-plane rotation.
        """
        angles = np.angle(orientations)
        rotations = np.exp(1j * np.where(np.abs(angles) < MIN_ROTATION, 0, angles))
        scale_rotations = (box_ops.get_rms_sizes(boxes) * rotations).astype(np.complex64)
        return cls(box_ops.as_complex(box_ops.get_centers(boxes)), scale_rotations)

    @property
    def sizes(self) -> ndarray:
        """(N,) float32 side lengths in pixels."""
        return np.abs(self.scale_rotations)

    def select(self, index: ndarray | slice) -> Rois:
        return Rois(self.centers[index], self.scale_rotations[index])


class CropSpec(NamedTuple):
    """How an RoI is cropped for one network."""

    input_size: int
    """The crop's side in pixels."""
    context_scale: float
    """The side of the cropped region, as a multiple of the RoI's."""


def crop_rois(pyramid: Pyramid, rois: Rois, spec: CropSpec, flip: bool = False) -> ndarray:
    """Return (N, input_size, input_size, 3) uint8 crops, zero outside the image.

    Args:
        pyramid: The image.
        rois: N RoIs.
        spec: The crops' size and context.
        flip: Whether to flip each crop horizontally.
    """
    size = spec.input_size
    steps = rois.scale_rotations * (spec.context_scale / size)
    levels = select_level(np.abs(steps))
    crops = np.empty((len(steps), size, size, 3), np.uint8)
    for crop, center, step, level in zip(
        crops, rois.centers.tolist(), steps.tolist(), levels.tolist(), strict=True
    ):
        x_step, y_step = (-step if flip else step) / 2**level, 1j * step / 2**level
        origin = center / 2**level - (x_step + y_step) * size / 2
        warp_image(pyramid[level], (origin, x_step, y_step), (size, size), output=crop)
    return crops
