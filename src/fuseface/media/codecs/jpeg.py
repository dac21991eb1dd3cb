"""JPEG and MPO."""

import re
import struct
from collections.abc import Iterator
from typing import Any, ClassVar, cast

import simplejpeg
from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile, get_sampling

from fuseface.media.codecs.base import Codec, EncoderSettings, get_orientation, read_source_bytes
from fuseface.media.pixels import ImageFrame

_END_OF_IMAGE = b"\xff\xd9"
_START_OF_SCAN = b"\xff\xda"
_INTER_SCAN_MARKERS = (_START_OF_SCAN, b"\xff\xc4", b"\xff\xdb", b"\xff\xdd")
"""SOS, DHT, DQT and DRI."""
_MARKER_PATTERN = re.compile(rb"\xff[^\0\xd0-\xd7\xff]")
"""Any marker except a stuffed byte, a restart marker or fill."""
_IPTC_RESOURCE_HEADER = b"Photoshop 3.0\x008BIM\x04\x04\0\0"


class JpegCodec(Codec):
    format = "JPEG"
    image_factory = JpegImageFile  # It reads only the first view of an MPO.
    modes = ("RGB", "L", "CMYK")
    default_options: ClassVar = {"quality": 92}
    supports_iptc = True

    def iter_frames(self, image: Image.Image) -> Iterator[Image.Image]:
        yield image

    def decode(self, image: Image.Image) -> ImageFrame:
        try:
            return self.decode_downscaled(image, 1) or super().decode(image)
        except OSError:
            if frame := _decode_without_end_marker(image):
                return frame
            raise

    def decode_downscaled(self, image: Image.Image, downscale_factor: int) -> ImageFrame | None:
        """Decode Pillow's pixels in a third of its time, or return None on any decoder warning."""
        try:
            return _decode_content(image, read_source_bytes(image), downscale_factor)
        except ValueError:
            return None

    def read_options(self, image: Image.Image) -> dict[str, Any]:
        # libjpeg prints a warning for a step that baseline JPEG cannot store.
        tables = {
            index: [min(step, 255) for step in table]
            for index, table in cast(JpegImageFile, image).quantization.items()
        }
        return {"qtables": tables, "subsampling": get_sampling(image)}

    def get_save_options(self, mode: str, settings: EncoderSettings) -> dict[str, Any]:
        options = super().get_save_options(mode, settings)
        if iptc := settings.iptc:
            payload = (
                _IPTC_RESOURCE_HEADER + struct.pack(">I", len(iptc)) + iptc + bytes(len(iptc) % 2)
            )
            options["extra"] = b"\xff\xed" + struct.pack(">H", len(payload) + 2) + payload
        return options


def _decode_content(
    image: Image.Image, content: bytes, downscale_factor: int = 1, strict: bool = True
) -> ImageFrame:
    """Raise ValueError on an error, and with `strict` on the first warning."""
    width, height = (-(-side // downscale_factor) for side in image.size)
    color_space = "GRAY" if image.mode == "L" else image.mode
    pixels = simplejpeg.decode_jpeg(
        content, color_space, min_width=width, min_height=height, strict=strict
    )
    # CMYK is stored inverted, by Adobe's convention.
    frame = ImageFrame(~pixels, "CMYK") if image.mode == "CMYK" else ImageFrame.from_array(pixels)
    return frame.apply_orientation(get_orientation(image))


def _decode_without_end_marker(image: Image.Image) -> ImageFrame | None:
    """Decode scans that end at EOF, padding or a trailer. Return None if rows are missing."""
    content = read_source_bytes(image)
    offset, has_scan = 2, False
    while marker := _MARKER_PATTERN.search(content, offset):
        if has_scan and marker[0] not in _INTER_SCAN_MARKERS:
            content = content[: marker.start()]
            break
        has_scan = has_scan or marker[0] == _START_OF_SCAN
        offset = marker.end() + int.from_bytes(content[marker.end() : marker.end() + 2])
    # Zero padding would decode as rows. Two zero bytes remain, since a scan may end with them.
    content = content[: len(content.rstrip(b"\0")) + 2] + _END_OF_IMAGE
    try:
        return _decode_content(image, content)
    except ValueError as error:
        is_complete = "extraneous bytes before marker 0xd9" in str(error)
        return _decode_content(image, content, strict=False) if is_complete else None


CODEC = JpegCodec()
