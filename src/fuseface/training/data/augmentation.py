"""Random lighting, RoI jitter and occluders, for every sampler."""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np
from numpy import ndarray

from fuseface import box_ops
from fuseface.detection.rois import Rois
from fuseface.training.data.array_records import select_rows

type Interval = tuple[float, float]

LUMA_WEIGHTS = (0.299, 0.587, 0.114)
NOISE_COMPONENT_STD = 0.7
"""Of the luma noise and of the chroma noise, relative to `Lighting.noise_stds`."""
BLUR_PROBABILITY = 0.12
BLUR_STD = (0.4, 1.4)
"""In pixels. Both are for `apply_photometric_augmentation`; the atlas blurs by pyramid level."""
_LUMA_MATRIX = np.tile(LUMA_WEIGHTS, (3, 1))
_NOISE_PIXEL_COUNT = 1 << 19


@dataclass(frozen=True)
class LightingConfig:
    """The distribution of `Lighting`. Intensities are in 0..1."""

    gain: Interval = (0.7, 1.3)
    dark_probability: float = 0.1
    dark_gain: Interval = (0.12, 0.6)
    """Log-uniform."""
    tint_std: float = 0.05
    """Of each channel's log gain."""
    color_cast_probability: float = 0.12
    color_cast_std: float = 0.22
    grayscale_probability: float = 0.2
    """With less, boxes follow skin color, and shift when it is absent."""
    saturation: Interval = (0.55, 1.4)
    offset: Interval = (-0.08, 0.12)
    """Multiplied by the gain."""
    gamma_probability: float = 0.45
    max_log_gamma: float = 0.5
    noise_probability: float = 0.12
    dark_noise_probability: float = 0.6
    """Sensor noise does not fall with the exposure."""
    noise_std: Interval = (1 / 255, 9 / 255)


class Lighting(NamedTuple):
    """N photometric transforms, each applied in the order of the fields."""

    saturations: ndarray
    gains: ndarray
    """(N, 3), for each channel."""
    offsets: ndarray
    gammas: ndarray
    noise_stds: ndarray


def sample_log_uniform(interval: Interval, count: int, rng: np.random.Generator) -> ndarray:
    low, high = interval
    return low * (high / low) ** rng.random(count)


def sample_indices(cumulative_weights: ndarray, count: int, rng: np.random.Generator) -> ndarray:
    """Draw `count` indices, with replacement, in proportion to their weights."""
    targets = rng.random(count) * cumulative_weights[-1]
    return cumulative_weights[:-1].searchsorted(targets, "right")


def sample_lighting(config: LightingConfig, count: int, rng: np.random.Generator) -> Lighting:
    def bernoulli(probability: float) -> ndarray:
        return rng.random(count) < probability

    is_dark, is_gray = bernoulli(config.dark_probability), bernoulli(config.grayscale_probability)
    gains = np.where(
        is_dark, sample_log_uniform(config.dark_gain, count, rng), rng.uniform(*config.gain, count)
    )
    tint_stds = np.where(
        bernoulli(config.color_cast_probability), config.color_cast_std, config.tint_std * ~is_gray
    )
    has_gamma = ~is_dark & bernoulli(config.gamma_probability)
    is_noisy = bernoulli(config.noise_probability)
    is_noisy |= is_dark & bernoulli(config.dark_noise_probability)
    return Lighting(
        saturations=rng.uniform(*config.saturation, count) * ~is_gray,
        gains=gains[:, None] * np.exp(rng.normal(size=(count, 3)) * tint_stds[:, None]),
        offsets=rng.uniform(*config.offset, count) * gains,
        gammas=np.exp(rng.uniform(-1, 1, count) * config.max_log_gamma * has_gamma),
        noise_stds=rng.uniform(*config.noise_std, count) * is_noisy,
    )


def apply_lighting(
    image: ndarray, lighting: Lighting, index: int, rng: np.random.Generator
) -> ndarray:
    """Return an (H, W, 3) uint8 image of at most 512² pixels under row `index` of `lighting`."""
    saturation, gains, offset, gamma, noise_std = select_rows(lighting, index)
    matrix = np.full((3, 4), 255 * offset)
    matrix[:, :3] = (saturation * np.eye(3) + (1 - saturation) * _LUMA_MATRIX) * gains[:, None]
    image = cv2.transform(image, matrix)
    if gamma != 1:
        image = cv2.LUT(image, (255 * np.linspace(0, 1, 256) ** gamma).round().astype(np.uint8))
    if noise_std:
        height, width = image.shape[:2]
        start = rng.integers(_NOISE_PIXEL_COUNT // 2)
        components = _get_noise()[start : start + height * width].reshape(height, width, 4)
        mixing = np.column_stack([saturation * np.eye(3), np.ones(3)])
        noise = cv2.transform(components, mixing * (255 * NOISE_COMPONENT_STD * noise_std))
        image = cv2.add(image, noise, dtype=cv2.CV_8U)
    return image


@cache
def _get_noise() -> ndarray:
    """Three chroma components and one luma component. Slicing is faster than drawing."""
    return np.random.default_rng(0).standard_normal((_NOISE_PIXEL_COUNT, 4), np.float32)


def apply_photometric_augmentation(image: ndarray, rng: np.random.Generator) -> ndarray:
    """Return an (H, W, 3) uint8 image of at most 512² pixels with random blur and lighting."""
    if rng.random() < BLUR_PROBABILITY:
        x_std, y_std = rng.uniform(*BLUR_STD, 2)
        image = cv2.GaussianBlur(image, (0, 0), x_std, sigmaY=y_std)
    return apply_lighting(image, sample_lighting(LightingConfig(), 1, rng), 0, rng)


def convert_to_grayscale(image: ndarray) -> ndarray:
    """Return an (H, W, 3) uint8 image with its luma in every channel."""
    return cv2.transform(image, _LUMA_MATRIX)


def jitter_rois(
    rois: Rois,
    rng: np.random.Generator,
    center_std: ndarray | float,
    log_scale_std: ndarray | float,
    rotation_std: ndarray | float = 0,
) -> Rois:
    """Translate, scale and rotate N RoIs by normal noise.

    Args:
        rois: The RoIs.
        rng: The source of the noise.
        center_std: Scalar or (N,), as a fraction of each RoI's side.
        log_scale_std: Scalar or (N,).
        rotation_std: Scalar or (N,), in radians.
    """
    x, y, scale, rotation = rng.normal(size=(4, len(rois.centers)))
    centers = rois.centers + rois.scale_rotations * center_std * (x + 1j * y)
    factors = np.exp(log_scale_std * scale + 1j * rotation_std * rotation)
    return Rois(centers.astype(np.complex64), (rois.scale_rotations * factors).astype(np.complex64))


def sample_occluders(
    count: int, rng: np.random.Generator, max_offset: float, size: Interval, offset_gain: float = 0
) -> ndarray:
    """Return (count, 4) boxes that each hide a part of a face, which spans -0.5..0.5.

    Args:
        count: The number of boxes.
        rng: The source of their positions and sizes.
        max_offset: Each coordinate of a center is uniform in ± this.
        size: The range of the widths and heights.
        offset_gain: A side grows by this × the center's offset along it.
    """
    centers = rng.uniform(-max_offset, max_offset, (count, 2))
    sizes = rng.uniform(*size, (count, 2)) + offset_gain * np.abs(centers)
    return box_ops.cxcywh_to_xyxy(centers, sizes)
