"""WebP."""

from typing import Any, ClassVar

from PIL import Image
from PIL.WebPImagePlugin import WebPImageFile

from fuseface.media.codecs.base import Codec, read_source_bytes


class WebpCodec(Codec):
    format = "WEBP"
    image_factory = WebPImageFile
    default_options: ClassVar = {"quality": 90}
    supports_frames = True

    def read_options(self, image: Image.Image) -> dict[str, Any]:
        content = read_source_bytes(image)
        lossless_offset, lossy_offset = content.find(b"VP8L"), content.find(b"VP8 ")
        is_lossless = lossless_offset >= 0 and not 0 <= lossy_offset < lossless_offset
        return {"lossless": True} if is_lossless else super().read_options(image)


CODEC = WebpCodec()
