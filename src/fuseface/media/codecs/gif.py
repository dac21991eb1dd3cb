"""GIF."""

from typing import Any

from PIL import Image
from PIL.GifImagePlugin import GifImageFile

from fuseface.media.codecs.base import Codec

_DO_NOT_DISPOSE, _RESTORE_TO_BACKGROUND = 1, 2


class GifCodec(Codec):
    format = "GIF"
    image_factory = GifImageFile
    supports_frames = True
    has_uniform_frames = False  # A frame that exceeds the logical screen enlarges it.

    def count_pixels(self, image: Image.Image) -> int:
        """Return a lower bound, because seeking to a frame decodes those before it."""
        return getattr(image, "n_frames", 1) * image.width * image.height

    def add_sequence_options(self, options: dict[str, Any], has_alpha: bool) -> None:
        options["disposal"] = _RESTORE_TO_BACKGROUND if has_alpha else _DO_NOT_DISPOSE


CODEC = GifCodec()
