"""PBM, PGM and PPM. Pillow reduces 16-bit color to 8 bits, so NumPy handles its binary form."""

from typing import cast

import numpy as np
from PIL import Image
from PIL.PpmImagePlugin import PpmImageFile

from fuseface.errors import MediaError
from fuseface.media.codecs.base import Codec, EncoderSettings, read_source_bytes
from fuseface.media.pixels import ImageFrame

_MAX_16_BIT = 65535


class PpmCodec(Codec):
    format = "PPM"
    image_factory = PpmImageFile
    modes = ("RGB", "L")
    max_dtype = np.uint16

    def decode(self, image: Image.Image) -> ImageFrame:
        (tile,) = cast(PpmImageFile, image).tile
        if image.mode == "RGB" and tile.codec_name == "ppm" and tile.args[-1] == _MAX_16_BIT:  # type: ignore[index]
            content, count = read_source_bytes(image), 3 * image.width * image.height
            if len(content) < tile.offset + 2 * count:
                raise MediaError("image file is truncated")
            samples = np.frombuffer(content, ">u2", count, tile.offset)
            return ImageFrame(samples.astype(np.uint16).reshape(image.height, image.width, 3))
        frame = super().decode(image)
        # Pillow reads 16-bit gray as int32.
        return frame._replace(pixels=frame.pixels.astype(np.uint16)) if image.mode == "I" else frame

    def encode(self, frame: ImageFrame, settings: EncoderSettings) -> bytes:
        if frame.mode == "RGB" and frame.pixels.dtype == np.uint16:
            height, width = frame.pixels.shape[:2]
            return (
                f"P6\n{width} {height}\n{_MAX_16_BIT}\n".encode()
                + frame.pixels.astype(">u2").tobytes()
            )
        return super().encode(frame, settings)


CODEC = PpmCodec()
