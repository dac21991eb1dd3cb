"""BMP."""

from PIL.BmpImagePlugin import BmpImageFile

from fuseface.media.codecs.base import Codec


class BmpCodec(Codec):
    format = "BMP"
    image_factory = BmpImageFile
    modes = ("RGB", "RGBA", "L")


CODEC = BmpCodec()
