"""Reading images as displayed, within the size limits."""

import io
import logging
import os
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from numpy import ndarray
from PIL import Image

from fuseface.errors import FusefaceError, MediaError, format_error
from fuseface.media.codecs import load_codec
from fuseface.media.codecs.base import decode_with_pillow
from fuseface.media.file_objects import FileObject, get_file_name, read_file_object
from fuseface.media.file_types import format_unsupported_error, identify_content
from fuseface.media.photo_sphere import parse_projection, read_panorama_tags
from fuseface.media.pixels import ImageFrame, convert_array_to_rgb
from fuseface.media.projection import Equirectangular

type ImageSource = str | os.PathLike[str] | bytes | bytearray | memoryview | FileObject
type ImageLike = ImageSource | Image.Image | ndarray

MAX_PIXELS = 250_000_000
"""The default and highest `max_pixels`: the limit for one frame or page."""
MAX_TOTAL_PIXELS = 1_000_000_000
"""The limit for all frames of one file."""
_DOWNSCALE_FACTORS = (1, 2, 4, 8)
_UNIDENTIFIED_MESSAGE = "not an image in a supported format, or damaged"

# Pillow's limit is process-wide, and its AVIF decoder applies half of it.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, 2 * MAX_PIXELS)
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
# Malformed EXIF is common in camera files, and Pillow skips the affected tags.
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.(Tiff|Jpeg)ImagePlugin")
# These decoders log such flaws, which would otherwise reach stderr without the file's name.
for _logger_name in ("tifffile", "imagecodecs"):
    logging.getLogger(_logger_name).addHandler(logging.NullHandler())


class DownscaledImage(NamedTuple):
    """uint8 RGB pixels, `downscale_factor` times smaller than the `width`×`height` image."""

    pixels: ndarray
    width: int
    height: int
    downscale_factor: int


def read_image(image: ImageLike, *, max_pixels: int = MAX_PIXELS) -> ndarray:
    """Return an image, or its primary frame, as displayed: (H, W, 3) uint8 RGB.

    Args:
        image: A path, a binary file object, a file's bytes, a PIL image, or an array of shape
            (H, W) or (H, W, C) with 1, 3 or 4 channels of uint8, uint16, or floats in 0..1. Deep
            samples that use a small part of their range, such as 10 bits in 16, are stretched to
            the range in use.
        max_pixels: The limit on width × height, in 1..250,000,000. It is checked before decoding.

    Raises:
        MediaError: The image is damaged, unsupported or over the size limit.
    """
    return read_image_with_projection(image, validate_max_pixels(max_pixels))[0]


def validate_max_pixels(max_pixels: int) -> int:
    if not 1 <= max_pixels <= MAX_PIXELS:
        raise ValueError(f"expected a max_pixels in 1..{MAX_PIXELS:,}, got {max_pixels}")
    return max_pixels


def read_image_with_projection(
    image: ImageLike, max_pixels: int = MAX_PIXELS
) -> tuple[ndarray, Equirectangular | None]:
    """Return the result of `read_image`, and the projection if the image is tagged as 360°."""
    if isinstance(image, ndarray):
        check_size((*image.shape, 1, 1)[1::-1], max_pixels)
        return convert_array_to_rgb(image), None
    if isinstance(image, Image.Image):
        with _translate_errors(getattr(image, "filename", "") or "the image", max_pixels):
            check_size(image.size, max_pixels)
            return decode_with_pillow(image).to_rgb(), get_projection(image)
    if not isinstance(image, str | os.PathLike | bytes | bytearray | memoryview | FileObject):
        raise TypeError(
            "expected a path, a binary file object, bytes, a PIL image or an array; "
            f"got {type(image).__name__}"
        )
    with open_image(image, max_pixels) as opened:
        return read_downscaled(opened, 1).pixels, get_projection(opened)


@contextmanager
def open_image(source: ImageSource, max_pixels: int = MAX_PIXELS) -> Iterator[Image.Image]:
    """Open a file on its primary frame without decoding it.

    Decode the image only with this module's functions. A failure in the block becomes a
    `MediaError` that names the file.
    """
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    name = path or "the image's bytes"
    if not path and isinstance(source, FileObject):
        name, source = get_file_name(source), read_file_object(source)
    with (
        _translate_errors(name, max_pixels),
        path.open("rb") if path else io.BytesIO(source) as file,  # type: ignore[arg-type]
        _open_file(file if file.seekable() else io.BytesIO(file.read()), path) as image,
    ):
        check_size(image.size, max_pixels)
        yield image


def read_displayed_size(path: Path) -> tuple[int, int]:
    """Return the width and height after orientation, from the header."""
    with open_image(path) as image:
        return load_codec(str(image.format)).get_displayed_size(image)


def iter_frames(image: Image.Image, max_pixels: int = MAX_PIXELS) -> Iterator[Image.Image]:
    """Yield each frame or page of an opened image, the primary one first, for decoding.

    An MPO's other views and a TIFF's previews are not frames. The limit on all frames is checked
    before the first is yielded.
    """
    codec = load_codec(str(image.format))
    _check_total_size(codec.count_pixels(image))
    pixel_count = 0
    for frame in codec.iter_frames(image):
        check_size(frame.size, max_pixels)
        pixel_count += frame.width * frame.height
        _check_total_size(pixel_count)
        yield frame


def read_frame(image: Image.Image) -> ImageFrame:
    """Decode the current frame for editing: writable, and with transparent pixels cleared."""
    pixels, mode, _ = load_codec(str(image.format)).decode(image)
    frame = ImageFrame(
        np.require(pixels, requirements=["C", "W"]), mode, image.info.get("duration")
    )
    frame.clear_transparent_pixels()
    return frame


def read_downscaled(image: Image.Image, max_downscale_factor: int) -> DownscaledImage:
    """Decode the current frame as RGB, downscaled by a power of two if its format allows that."""
    codec = load_codec(str(image.format))
    factor = max(factor for factor in _DOWNSCALE_FACTORS if factor <= max(max_downscale_factor, 1))
    if factor > 1 and (frame := codec.decode_downscaled(image, factor)):
        return DownscaledImage(frame.to_rgb(), *codec.get_displayed_size(image), factor)
    pixels = codec.decode(image).to_rgb()
    return DownscaledImage(pixels, pixels.shape[1], pixels.shape[0], 1)


def get_projection(image: Image.Image) -> Equirectangular | None:
    """Return the current frame's projection if it is tagged as 360°.

    A PNG's tags may follow its pixels, so call this after decoding.
    """
    return parse_projection(read_panorama_tags(image), image.width / image.height)


def _open_file(file: BinaryIO, path: Path | None) -> Image.Image:
    file_type = identify_content(file, path.suffix if path else "")
    if file_type.category == "unsupported":
        raise MediaError(format_unsupported_error(file_type))
    if file_type.category != "image":
        raise MediaError(_UNIDENTIFIED_MESSAGE)
    try:
        return load_codec(file_type.format).open(file)
    except SyntaxError, IndexError, TypeError, struct.error:  # What Pillow's plug-ins raise.
        raise MediaError(_UNIDENTIFIED_MESSAGE) from None


def check_size(size: tuple[int, ...], max_pixels: int) -> None:
    """Raise `MediaError` if a frame of `size`, its width and height, exceeds `max_pixels`."""
    width, height = size
    if width * height > max_pixels:
        raise MediaError(f"{width}×{height} pixels is {_format_size_limit(max_pixels)}")


def _format_size_limit(max_pixels: int) -> str:
    return f"over the limit of {max_pixels / 10**6:.9g} megapixels"


def _check_total_size(pixel_count: int) -> None:
    if pixel_count > MAX_TOTAL_PIXELS:
        raise MediaError(
            f"its frames total {-(-pixel_count // 10**6)} megapixels, over the limit of "
            f"{MAX_TOTAL_PIXELS // 10**6} megapixels"
        )


@contextmanager
def _translate_errors(name: object, max_pixels: int) -> Iterator[None]:
    try:
        yield
    except Image.DecompressionBombError:
        raise MediaError(f"{name}: {_format_size_limit(max_pixels)}") from None
    except Exception as error:  # Decoders raise errors of every type for damaged files.
        if isinstance(error, FusefaceError) and not isinstance(error, MediaError):
            raise
        raise MediaError(f"{name}: {format_error(error)}") from error
