"""An image that is pasted over redacted faces."""

import cv2
import numpy as np
from numpy import ndarray
from PIL import Image

from fuseface.editing.face_geometry import Ellipse
from fuseface.editing.face_grids import PlanarFace, SphericalFace
from fuseface.errors import MediaError
from fuseface.media.codecs.base import decode_with_pillow
from fuseface.media.image_reader import ImageLike, open_image, read_frame, read_image
from fuseface.media.pixels import ImageFrame
from fuseface.media.pyramid import Pyramid, select_level

MAX_OVERLAY_SIZE = 4096
"""An image with a longer side is downscaled to it."""
_TILE_SIZE = 2048
"""Bounds the floating-point temporaries, and stays below the size limit of `cv2.remap`."""


class Overlay:
    """An image with optional transparency, without its transparent border."""

    def __init__(self, image: ImageLike) -> None:
        overlay = _read_overlay(image).convert("RGBA")
        if not (bounds := overlay.getbbox()):
            raise MediaError("expected an overlay with visible pixels, got a fully transparent one")
        overlay = overlay.crop(bounds)
        overlay.thumbnail((MAX_OVERLAY_SIZE, MAX_OVERLAY_SIZE))
        # Premultiplied alpha keeps the color of transparent pixels out of the resampled edges.
        self._pyramid = Pyramid(np.asarray(overlay.convert("RGBa")))

    def paste(
        self, pixels: ndarray, face: PlanarFace | SphericalFace, core: Ellipse, matrix: ndarray
    ) -> None:
        """Paste in place, rotated with the face, and with its longer side on the core's major axis.

        Args:
            pixels: (H, W) or (H, W, C), of any integer or float type.
            face: A face in `pixels`.
            core: Relative to the face's center.
            matrix: (C, 4). It maps R, G, B in 0..1 and a constant 1 to the samples of `pixels`.
        """
        size = complex(self._pyramid.width, self._pyramid.height)
        step = max(size.real, size.imag) / (2 * core.major_radius)
        corners = [each * face.geometry.rotation / (2 * step) for each in (size, size.conjugate())]
        border = 1 + 1 / step  # Bilinear sampling spreads the overlay's edge by one of its pixels.
        radius_x = max(abs(corner.real) for corner in corners) + border
        radius_y = max(abs(corner.imag) for corner in corners) + border
        region, x, y = face.compute_grid([Ellipse(core.center, radius_x, radius_y)])
        level = min(int(select_level(step)), int(min(size.real, size.imag)).bit_length() - 1)
        source = self._pyramid[level]
        factor = step / 2**level / face.geometry.rotation
        # OpenCV's pixel centers are at integers.
        origin = complex(source.shape[1] - 1, source.shape[0] - 1) / 2 - core.center * factor
        patch, (x, y) = pixels[region], np.broadcast_arrays(x, y)
        for top in range(0, patch.shape[0], _TILE_SIZE):
            for left in range(0, patch.shape[1], _TILE_SIZE):
                tile = np.s_[top : top + _TILE_SIZE, left : left + _TILE_SIZE]
                map_x = x[tile] * factor.real - y[tile] * factor.imag + origin.real
                map_y = x[tile] * factor.imag + y[tile] * factor.real + origin.imag
                _composite(patch[tile], cv2.remap(source, map_x, map_y, cv2.INTER_LINEAR), matrix)
        pixels[region] = patch  # `patch` is a copy if an index array selects the columns.


def _read_overlay(image: ImageLike) -> Image.Image:
    if isinstance(image, ndarray):
        rgb = read_image(image)
        has_alpha = image.shape[2:] == (4,)
        return (ImageFrame(image, "RGBA") if has_alpha else ImageFrame(rgb)).to_image()
    if isinstance(image, Image.Image):
        return decode_with_pillow(image).to_dtype(np.uint8).to_image()
    with open_image(image) as opened:
        return read_frame(opened).to_dtype(np.uint8).to_image()


def _composite(pixels: ndarray, premultiplied_rgba: ndarray, matrix: ndarray) -> None:
    if pixels.dtype == np.uint8:  # Several times as fast as the general case.
        transparency = cv2.merge([255 - premultiplied_rgba[..., 3]] * len(matrix))
        background = cv2.multiply(pixels, transparency, scale=1 / 255)
        pixels[:] = cv2.add(background, cv2.transform(premultiplied_rgba, matrix / 255))
        return
    dtype = np.result_type(pixels.dtype, np.float32)
    rgba = premultiplied_rgba.astype(dtype) / 255
    pixels = np.atleast_3d(pixels)
    result = cv2.transform(rgba, matrix.astype(dtype)).reshape(pixels.shape)
    result += pixels * (1 - rgba[..., 3:])
    if pixels.dtype.kind != "f":
        limits = np.iinfo(pixels.dtype)
        np.rint(result, out=result).clip(limits.min, limits.max, out=result)
    np.copyto(pixels, result, "unsafe", where=premultiplied_rgba[..., 3:] > 0)
