"""Color mode and sample type conversion."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np
from numpy import ndarray
from PIL import Image

from fuseface.errors import MediaError

MIN_RANGE_FRACTION = 0.3
"""Deep samples that use less of their type's nominal range are stretched to the range in use."""
OUTLIER_IQR_FACTOR = 8
"""A value this many interquartile ranges outside the quartiles is a hot pixel or a sentinel."""
MIN_TRANSLUCENT_FRACTION = 0.02
"""With more partly transparent pixels than edges have, the alpha channel can hold a picture."""
MIN_CONTRAST = 16
"""8-bit levels. A deep frame whose middle 80% of samples span fewer is also searched stretched."""
_RANGE_SAMPLE_COUNT = 1 << 18
_FLOAT_TOLERANCE = 1e-3
_LUMA_WEIGHTS = 0.299, 0.587, 0.114
_MODES = ("L", "LA", "RGB", "RGBA", "CMYK")
_MODES_BY_CHANNEL_COUNT = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
# OpenCV's flip code for each EXIF orientation. From 5 on, it follows a transposition.
_FLIP_CODES = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}


class ImageFrame(NamedTuple):
    """A frame or page in its file's color mode and sample type."""

    pixels: ndarray
    """(H, W) for "L", otherwise (H, W, C). uint8, or deep: any wider integer or float type."""
    mode: str = "RGB"
    """One of "L", "LA", "RGB", "RGBA" and "CMYK"."""
    duration: float | None = None
    """In milliseconds, in an animation."""

    @classmethod
    def from_array(cls, pixels: ndarray) -> ImageFrame:
        """Infer the mode from the channel count, which is 1..4."""
        channel_count = 1 if pixels.ndim == 2 else pixels.shape[2]
        pixels = pixels.reshape(pixels.shape[:2]) if channel_count == 1 else pixels
        return cls(pixels, _MODES_BY_CHANNEL_COUNT[channel_count])

    @classmethod
    def from_image(cls, image: Image.Image) -> ImageFrame:
        """Convert to the nearest mode whose pixels can be averaged: no palette or color key."""
        if image.mode.startswith("I") or image.mode == "F":
            pixels = np.asarray(image)
            return cls(pixels.astype(pixels.dtype.newbyteorder("="), copy=False), "L")
        if image.mode not in _MODES or "transparency" in image.info:
            opaque_mode = "L" if image.mode == "1" else "RGB"
            image = image.convert("RGBA" if image.has_transparency_data else opaque_mode)
        return cls(np.asarray(image), image.mode)

    @property
    def has_alpha(self) -> bool:
        return self.mode in ("LA", "RGBA")

    @property
    def black(self) -> tuple[float, ...] | float:
        """The pixel value of opaque black."""
        if self.has_alpha or self.mode == "CMYK":
            return (0,) * (len(self.mode) - 1) + (get_nominal_max(self.pixels.dtype),)
        return 0

    def compute_color_matrix(self) -> ndarray:
        """Return the (C, 4) map from opaque R, G, B in 0..1, and a constant 1, to samples."""
        color = self.pixels[..., :-1] if self.has_alpha else self.pixels
        low, high = (0, 255) if color.dtype == np.uint8 else get_display_range(color)
        if self.mode == "CMYK":
            return np.vstack([np.c_[(low - high) * np.eye(3), [high] * 3], [0, 0, 0, low]])
        weights = np.eye(3) if self.mode.startswith("RGB") else np.array([_LUMA_WEIGHTS])
        matrix = np.c_[(high - low) * weights, [low] * len(weights)]
        opaque = [0, 0, 0, get_nominal_max(color.dtype)]
        return np.vstack([matrix, opaque]) if self.has_alpha else matrix

    def clear_transparent_pixels(self) -> None:
        """Zero the color of fully transparent pixels, in place."""
        if self.has_alpha:
            self.pixels[self.pixels[..., -1] == 0] = 0

    def apply_orientation(self, orientation: int) -> ImageFrame:
        """Return the frame as displayed under an EXIF `orientation` in 1..8."""
        pixels = cv2.transpose(self.pixels) if orientation >= 5 else self.pixels
        if orientation in _FLIP_CODES:
            pixels = cv2.flip(pixels, _FLIP_CODES[orientation])
        return self._replace(pixels=pixels)

    def to_dtype(self, dtype: type[np.uint8 | np.uint16]) -> ImageFrame:
        """Return the frame with `dtype` samples, scaled by `get_display_range`."""
        if self.pixels.dtype == dtype:
            return self
        color = self.pixels[..., :-1] if self.has_alpha else self.pixels
        pixels = _scale_samples(color, *get_display_range(color), dtype)
        if self.has_alpha:
            alpha = self.pixels[..., -1]
            scaled_alpha = _scale_samples(alpha, 0, get_nominal_max(alpha.dtype), dtype)
            pixels = np.dstack([pixels, np.maximum(scaled_alpha, alpha > 0)])
        return self._replace(pixels=pixels)

    def to_rgb(self) -> ndarray:
        """Return (H, W, 3) uint8 RGB. It shares memory with a frame that is already that."""
        frame = self.to_dtype(np.uint8)
        if self.mode == "CMYK":
            return np.asarray(frame.to_image().convert("RGB"))
        pixels = np.ascontiguousarray(frame.pixels)
        if self.mode == "RGB":
            return pixels
        if self.mode == "L":
            return cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB)
        rgb = pixels.take([0, 1, 2] if self.mode == "RGBA" else [0, 0, 0], axis=2)
        # Only alpha 0 hides a pixel. A faint face can be recovered, so it must be detected.
        rgb[pixels[..., -1] == 0] = 255
        return rgb

    def iter_other_renderings(self, rgb: ndarray) -> Iterator[ndarray]:
        """Yield (H, W, 3) uint8 images that can show a face which `rgb`, from `to_rgb`, hides."""
        step = _get_sampling_step(self.pixels)
        color = self.pixels[..., :-1] if self.has_alpha else self.pixels
        if self.has_alpha:
            alpha = self.pixels[..., -1:]
            opaque, sampled = get_nominal_max(alpha.dtype), alpha[::step, ::step]
            if np.mean((sampled > 0) & (sampled < opaque)) > MIN_TRANSLUCENT_FRACTION:
                opacity = _scale_samples(alpha, 0, opaque, np.uint8).repeat(3, 2)
                on_black = cv2.multiply(rgb, opacity, scale=1 / 255)
                yield from (on_black, cv2.add(on_black, ~opacity))
        # A bright scale bar or timestamp widens the range in use.
        is_deep = color.dtype != np.uint8
        if is_deep and np.ptp(np.percentile(rgb[::step, ::step], [10, 90])) < MIN_CONTRAST:
            sampled = color[::step, ::step].astype(np.float64)
            low, high = np.percentile(np.nan_to_num(sampled, posinf=0, neginf=0), [10, 90])
            if low < high:
                yield ImageFrame.from_array(_scale_samples(color, low, high, np.uint8)).to_rgb()

    def to_image(self) -> Image.Image:
        """Return a Pillow image, with 8-bit samples unless the frame is 16-bit gray."""
        if self.mode == "L" and self.pixels.dtype == np.uint16:
            return Image.fromarray(self.pixels)
        pixels = np.ascontiguousarray(self.to_dtype(np.uint8).pixels)
        return Image.frombuffer(self.mode, pixels.shape[1::-1], pixels, "raw", self.mode, 0, 1)


def convert_array_to_rgb(array: ndarray) -> ndarray:
    """Return a caller's array as (H, W, 3) uint8 RGB.

    Args:
        array: (H, W), or (H, W, C) with 1, 3 or 4 channels; uint8, uint16, or floats in 0..1.
    """
    channel_count = 1 if array.ndim == 2 else array.shape[-1] if array.ndim == 3 else 0
    if channel_count not in (1, 3, 4) or not array.size:
        raise MediaError(
            f"expected an array of shape (height, width) or (height, width, channels) with 1, 3 or "
            f"4 channels; got {array.shape}"
        )
    if channel_count == 3 and array.strides[2] < 0:  # NumPy is slow to copy `bgr[..., ::-1]`.
        return cv2.cvtColor(convert_array_to_rgb(array[..., ::-1]), cv2.COLOR_BGR2RGB)
    expected = "expected pixels of uint8, uint16, or floats in 0..1"
    if array.dtype.kind == "f":
        low, high = array.min(), array.max()
        if not -_FLOAT_TOLERANCE <= low <= high <= 1 + _FLOAT_TOLERANCE:
            raise MediaError(f"{expected}; got {array.dtype} in {low:g}..{high:g}")
        array = cv2.convertScaleAbs(array.astype(np.float32, copy=False), alpha=255)
    elif array.dtype.kind != "u" or array.itemsize > 2:
        raise MediaError(f"{expected}; got {array.dtype}")
    return ImageFrame.from_array(array).to_rgb()


def get_nominal_max(dtype: np.dtype) -> float:
    """Return the sample value of white and of opaque."""
    return 1.0 if dtype.kind == "f" else int(np.iinfo(dtype).max)


def get_display_range(samples: ndarray) -> tuple[float, float]:
    """Return the values to show as black and white.

    Deep files often hold 10, 12 or 14 bits in 16, an offset, or floats in any unit. The quartiles
    are those of the distinct values, so that a flat background or a no-data value counts once.
    """
    step = _get_sampling_step(samples)
    values = np.unique(samples[::step, ::step]).astype(np.float64)
    values = values[np.isfinite(values)]
    nominal_max = get_nominal_max(samples.dtype)
    if len(values) < 2:
        return 0, nominal_max
    lower_quartile, upper_quartile = np.quantile(values, [0.25, 0.75])
    reach = OUTLIER_IQR_FACTOR * (upper_quartile - lower_quartile)
    values = values[(values >= lower_quartile - reach) & (values <= upper_quartile + reach)]
    low, high = float(values[0]), float(values[-1])
    is_nominal = low >= 0 and high <= nominal_max and high - low >= MIN_RANGE_FRACTION * nominal_max
    return (0, nominal_max) if is_nominal or low == high else (low, high)


def expand_bit_depth(samples: ndarray, bit_depth: int) -> ndarray:
    """Scale unsigned samples of `bit_depth` bits, such as 12, to the whole range of their type."""
    if samples.dtype.kind != "u" or bit_depth == 8 * samples.itemsize:
        return samples
    return _scale_samples(samples, 0, 2**bit_depth - 1, samples.dtype.type)


def _get_sampling_step(samples: ndarray) -> int:
    """Return the stride along rows and columns that leaves about `_RANGE_SAMPLE_COUNT` samples."""
    return max(round(math.sqrt(samples.size / _RANGE_SAMPLE_COUNT)), 1)


def _scale_samples(samples: ndarray, low: float, high: float, dtype: type) -> ndarray:
    """Map low..high to the whole range of the unsigned `dtype`, with clipping. NaN becomes 0."""
    if (samples.dtype.itemsize, samples.dtype.kind, low, high, dtype) == (
        2,
        "u",
        0,
        65535,
        np.uint8,
    ):
        return (samples >> 8).astype(np.uint8)
    output_max = get_nominal_max(np.dtype(dtype))
    output: ndarray = np.empty(samples.shape, dtype)
    row_count = max(_RANGE_SAMPLE_COUNT // samples[0].size, 1)  # Strips bound the temporaries.
    with np.errstate(over="ignore", invalid="ignore"):
        for top in range(0, len(samples), row_count):
            strip = samples[top : top + row_count].astype(np.float64)
            strip = np.fmax((strip - low) * (output_max / (high - low)) + 0.5, 0)
            output[top : top + row_count] = np.minimum(strip, output_max)
    return output
