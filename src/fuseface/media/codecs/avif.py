"""AVIF."""

import io
import struct
from collections.abc import Sequence
from typing import Any, BinaryIO, ClassVar

from PIL import Image
from PIL.AvifImagePlugin import AvifImageFile

from fuseface.media.codecs.base import (
    Cicp,
    Codec,
    EncoderSettings,
    get_orientation,
    read_source_bytes,
)
from fuseface.media.isobmff import find_boxes, iter_primary_properties
from fuseface.media.pixels import ImageFrame

_NCLX_MARKER = b"colrnclx"
_CLAP_SIZE = 32
"""Four fractions: the width, the height, and the offsets of the center."""


class AvifCodec(Codec):
    format = "AVIF"
    image_factory = AvifImageFile
    default_options: ClassVar = {"quality": 80, "speed": 8}
    supports_frames = supports_cicp = True

    def open(self, file: BinaryIO) -> Image.Image:
        image = super().open(file)
        vars(image)["aperture"] = _read_clean_aperture(file, *image.size)
        return image

    def decode(self, image: Image.Image) -> ImageFrame:
        """Pillow ignores the clean aperture, and would reveal the pixels that viewers hide."""
        left, top, width, height = vars(image)["aperture"]
        frame = ImageFrame.from_image(image)
        frame = frame._replace(pixels=frame.pixels[top : top + height, left : left + width])
        return frame.apply_orientation(get_orientation(image))

    def get_displayed_size(self, image: Image.Image) -> tuple[int, int]:
        _, _, width, height = vars(image)["aperture"]
        return (height, width) if get_orientation(image) >= 5 else (width, height)

    def read_cicp(self, image: Image.Image) -> Cicp | None:
        import imagecodecs

        header = imagecodecs.avif_info(read_source_bytes(image))
        return Cicp(int(header["primaries"]), int(header["transfer"]))

    def encode(self, frame: ImageFrame, settings: EncoderSettings) -> bytes:
        file = io.BytesIO(super().encode(frame, settings))
        _write_cicp(file, settings.cicp)
        return file.getvalue()

    def write_frames(
        self, frames: Sequence[ImageFrame], settings: EncoderSettings, file: BinaryIO
    ) -> None:
        super().write_frames(frames, settings, file)
        _write_cicp(file, settings.cicp)

    def get_save_options(self, mode: str, settings: EncoderSettings) -> dict[str, Any]:
        options = super().get_save_options(mode, settings)
        if cicp := settings.cicp:  # For the AV1 sequence header.
            options["advanced"] = {
                "color:color-primaries": str(cicp.primaries),
                "color:transfer-characteristics": str(cicp.transfer),
            }
        return options


def _read_clean_aperture(file: BinaryIO, width: int, height: int) -> tuple[int, int, int, int]:
    """Return the left, top, width and height of the `clap` box, or else of the whole image."""
    for box in iter_primary_properties(file):
        if box.type == b"clap" and len(payload := box.read_payload(file)) == _CLAP_SIZE:
            crop_width, crop_height, x_offset, y_offset = (
                numerator / (denominator or 1)
                for numerator, denominator in struct.iter_unpack(">iI", payload)
            )
            left, top = x_offset + (width - crop_width) / 2, y_offset + (height - crop_height) / 2
            is_inside = 0 <= left <= width - crop_width and 0 <= top <= height - crop_height
            if is_inside and min(crop_width, crop_height) >= 1:
                return int(left), int(top), int(crop_width), int(crop_height)
    return 0, 0, width, height


def _write_cicp(file: BinaryIO, cicp: Cicp | None) -> None:
    """Overwrite the codes of the container's `colr` boxes, for which Pillow has no option."""
    if not cicp:
        return
    for box_path in (b"meta/iprp/ipco", b"moov/trak/mdia/minf/stbl/stsd"):
        for box in find_boxes(file, box_path):
            if (offset := box.read_payload(file).find(_NCLX_MARKER)) >= 0:
                file.seek(box.start + offset + len(_NCLX_MARKER))
                file.write(struct.pack(">HH", *cicp))


CODEC = AvifCodec()
