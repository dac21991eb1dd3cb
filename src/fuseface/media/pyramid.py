"""An image pyramid with power-of-two levels, for resampling without aliasing."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy import ndarray

MAX_SAMPLING_STEP = 1.6
"""In pixels per sample. Bilinear sampling aliases little up to it, and the next level blurs."""


class Pyramid:
    """Level k is the image downscaled by 2**k; level -1 is its 2× upscale. Levels are lazy."""

    def __init__(self, image: ndarray) -> None:
        self._levels = {0: image}
        self.height, self.width = image.shape[:2]

    def __getitem__(self, level: int) -> ndarray:
        if level not in self._levels:
            self._levels[level] = (
                _downscale_image(self[level - 1]) if level > 0 else _upscale_image(self[level + 1])
            )
        return self._levels[level]

    def warp(
        self,
        scale_rotation: complex,
        translation: complex,
        width: int,
        height: int,
        pad: bool = True,
    ) -> ndarray:
        """Return the image under `point * scale_rotation + translation`.

        Args:
            scale_rotation: A nonzero complex factor. A point is the complex x + yj.
            translation: In output pixels.
            width: Of the output.
            height: Of the output.
            pad: Whether the outside of the image is black, or repeats its edge.
        """
        level = int(select_level(1 / abs(scale_rotation)))
        step = 1 / (scale_rotation * 2**level)
        border = cv2.BORDER_CONSTANT if pad else cv2.BORDER_REPLICATE
        affine = -translation * step, step, 1j * step
        return warp_image(self[level], affine, (width, height), border)


def warp_image(
    image: ndarray,
    affine: Sequence[complex],
    size: tuple[int, int],
    border: int = cv2.BORDER_CONSTANT,
    interpolation: int = cv2.INTER_LINEAR,
    output: ndarray | None = None,
) -> ndarray:
    """Return an image whose point (x, y) shows `origin + x * x_step + y * y_step` of `image`.

    Args:
        image: Its pixel centers, like the output's, are at halves.
        affine: `origin`, `x_step` and `y_step`.
        size: The output's width and height.
        border: An OpenCV border mode.
        interpolation: An OpenCV interpolation flag.
        output: The array to write, instead of a new one.
    """
    origin, x_step, y_step = affine
    origin += (x_step + y_step - (1 + 1j)) / 2  # OpenCV's pixel centers are at integers.
    matrix = [[x_step.real, y_step.real, origin.real], [x_step.imag, y_step.imag, origin.imag]]
    flags = interpolation | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(image, np.array(matrix), size, output, flags, border)


def select_level(step: ndarray | float) -> ndarray:
    """Return the level to read for one sample every `step` pixels of level 0."""
    return np.log2(np.maximum(step * (2 / MAX_SAMPLING_STEP), 1)).astype(int)


def _downscale_image(image: ndarray) -> ndarray:
    height, width = (max(side // 2, 1) for side in image.shape[:2])
    return cv2.resize(
        image[: 2 * height, : 2 * width], (width, height), interpolation=cv2.INTER_AREA
    )


def _upscale_image(image: ndarray) -> ndarray:
    return cv2.resize(image, None, fx=2, fy=2, interpolation=cv2.INTER_LINEAR)
