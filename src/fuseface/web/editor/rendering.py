"""The JPEG previews and face crops that the page shows."""

import math

import cv2
import numpy as np
import simplejpeg
from numpy import ndarray

from fuseface import box_ops
from fuseface.media.pyramid import warp_image
from fuseface.web.editor.edits import Box

JPEG_QUALITY = 90
CROP_SIZE = 160
CROP_CONTEXT_SCALE = 1.6
"""The side of a crop, relative to the longer side of its box."""


def render_region(pixels: ndarray, region: ndarray, max_size: int) -> bytes:
    """Encode the (4,) `region` of RGB `pixels`, with a longer side of at most `max_size`."""
    height, width = pixels.shape[:2]
    left, top = np.clip(region[:2].round().astype(int), 0, (width - 1, height - 1))
    right, bottom = np.maximum(region[2:].round().astype(int), (left + 1, top + 1))
    patch = pixels[top:bottom, left:right]
    while max(patch.shape[:2]) > max_size:
        # Bilinear steps of at most 2× do not alias, and are much faster than area resampling.
        scale = max(max_size / max(patch.shape[:2]), 0.5)
        patch = cv2.resize(patch, [max(round(side * scale), 1) for side in patch.shape[1::-1]])
    return _encode_jpeg(patch)


def get_crop_side(box: Box) -> float:
    return max(float(box_ops.get_sizes(np.array(box)).max()) * CROP_CONTEXT_SCALE, 1)


def render_crop(pixels: ndarray, box: Box) -> bytes:
    """Encode a square around `box`, padded with black outside the image."""
    side, center = get_crop_side(box), box_ops.get_centers(np.array(box))
    size = CROP_SIZE * min(math.ceil(side / CROP_SIZE), 4)
    origin, step = complex(*(center - side / 2)), side / size
    patch = warp_image(pixels, (origin, step, 1j * step), (size, size))
    return _encode_jpeg(cv2.resize(patch, (CROP_SIZE, CROP_SIZE), interpolation=cv2.INTER_AREA))


def _encode_jpeg(pixels: ndarray) -> bytes:
    return simplejpeg.encode_jpeg(np.ascontiguousarray(pixels), JPEG_QUALITY, "RGB", "420")
