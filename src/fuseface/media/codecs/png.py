"""PNG and APNG. Pillow reduces 16-bit color to 8 bits, so libpng handles those still images."""

import io
import struct
import zlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, BinaryIO, ClassVar

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngImageFile, PngInfo, putchunk

from fuseface.media.codecs.base import (
    Cicp,
    Codec,
    EncoderSettings,
    get_orientation,
    read_source_bytes,
)
from fuseface.media.pixels import ImageFrame

_SIGNATURE_SIZE = 8
_HEADER_SIZE = _SIGNATURE_SIZE + 25
"""The signature and the IHDR chunk."""
_BIT_DEPTH_OFFSET = 24
_COLOR_CHUNK_SIZES = {b"cICP": 4, b"gAMA": 4, b"cHRM": 32, b"sRGB": 1, b"cLLI": 8, b"mDCV": 24}
_LUMINANCE_CHUNKS = (b"cLLI", b"mDCV")
"""Pillow's writer omits these."""


class PngCodec(Codec):
    format = "PNG"
    image_factory = PngImageFile
    modes = ("RGB", "RGBA", "L", "LA")
    max_dtype = np.uint16
    default_options: ClassVar = {
        "compress_type": zlib.Z_RLE
    }  # On photos as small as the default, and faster.
    supports_frames = supports_cicp = True

    def open(self, file: BinaryIO) -> Image.Image:
        color_chunks = {
            chunk_type: file.read(size)
            for chunk_type, size in _iter_header_chunks(file)
            if _COLOR_CHUNK_SIZES.get(chunk_type) == size
        }
        file.seek(_BIT_DEPTH_OFFSET)
        is_deep = file.read(1) == b"\x10"
        image = super().open(file)
        image.info.update(color_chunks=color_chunks, is_deep=is_deep)
        return image

    def decode(self, image: Image.Image) -> ImageFrame:
        is_opaque_gray = image.mode == "I;16" and not image.has_transparency_data
        if not image.info["is_deep"] or is_opaque_gray or getattr(image, "is_animated", False):
            return super().decode(image)
        import imagecodecs

        image.load()  # It reports truncation, and reads the metadata that follows the pixels.
        frame = ImageFrame.from_array(imagecodecs.png_decode(read_source_bytes(image)))
        return frame.apply_orientation(get_orientation(image))

    def read_cicp(self, image: Image.Image) -> Cicp | None:
        chunk = image.info["color_chunks"].get(b"cICP")
        return Cicp(*chunk[:2]) if chunk else None

    def read_options(self, image: Image.Image) -> dict[str, Any]:
        names = [name for name in ("color_chunks", "default_image") if name in image.info]
        return super().read_options(image) | {name: image.info[name] for name in names}

    def encode(self, frame: ImageFrame, settings: EncoderSettings) -> bytes:
        settings = replace(settings, options={**settings.options, "default_image": False})
        chunks = io.BytesIO()
        for chunk_type, payload in settings.options.get("color_chunks", {}).items():
            if chunk_type in _LUMINANCE_CHUNKS:
                putchunk(chunks, chunk_type, payload)
        if indexed := _apply_palette(frame, settings.palette):
            indexed.save(
                file := io.BytesIO(), self.format, **self.get_save_options("RGB", settings)
            )
            content = file.getvalue()
        elif frame.pixels.dtype == np.uint8 or frame.mode == "L":
            content = super().encode(frame, settings)
        else:
            import imagecodecs

            content = bytes(imagecodecs.png_encode(frame.pixels, strategy=zlib.Z_RLE))
            # Pillow encodes the ancillary chunks, for an image of one pixel.
            template = io.BytesIO(
                super().encode(frame._replace(pixels=frame.pixels[:1, :1]), settings)
            )
            for chunk_type, size in _iter_header_chunks(template):
                if chunk_type != b"IHDR":
                    putchunk(chunks, chunk_type, template.read(size))
        return content[:_HEADER_SIZE] + chunks.getvalue() + content[_HEADER_SIZE:]

    def get_save_options(self, mode: str, settings: EncoderSettings) -> dict[str, Any]:
        options, chunks = super().get_save_options(mode, settings), PngInfo()
        color_chunks = {b"cICP": bytes([*settings.cicp, 0, 1])} if settings.cicp else {}
        for chunk_type, payload in (color_chunks | options.pop("color_chunks", {})).items():
            if chunk_type not in _LUMINANCE_CHUNKS:
                chunks.add(chunk_type, payload)
        if settings.xmp:
            chunks.add_itxt("XML:com.adobe.xmp", settings.xmp)
        return options | {"pnginfo": chunks}

    def add_sequence_options(self, options: dict[str, Any], has_alpha: bool) -> None:
        super().add_sequence_options(options, has_alpha)
        if options.get("default_image") and "duration" in options:
            del options["duration"][0]  # The default image is not a frame of the animation.


def _apply_palette(frame: ImageFrame, palette: bytes) -> Image.Image | None:
    """Return the frame as indices into `palette`, or None unless that has all of its colors."""
    if not palette or frame.mode != "RGB":
        return None
    weights = np.array([1 << 16, 1 << 8, 1], np.int32)
    palette_codes = np.frombuffer(palette, np.uint8).reshape(-1, 3) @ weights
    unique_codes, first_indices = np.unique(palette_codes, return_index=True)
    codes = frame.pixels @ weights
    positions = unique_codes.searchsorted(codes).clip(max=len(unique_codes) - 1)
    if (unique_codes[positions] != codes).any():
        return None
    image = Image.fromarray(first_indices.astype(np.uint8)[positions])
    image.putpalette(palette)
    return image


def _iter_header_chunks(file: BinaryIO) -> Iterator[tuple[bytes, int]]:
    """Yield the type and size of each chunk before the pixels, with `file` at its payload."""
    offset = file.seek(_SIGNATURE_SIZE)
    while len(header := file.read(8)) == 8:
        size, chunk_type = struct.unpack(">I4s", header)
        if chunk_type == b"IDAT" or not chunk_type.isalpha():
            return
        yield chunk_type, size
        offset = file.seek(offset + size + 12)


CODEC = PngCodec()
