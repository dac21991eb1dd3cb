"""JPEG XL, through libjxl. Its binding exposes no frame durations, so animations are read-only."""

import io
import struct
from typing import Any, ClassVar, cast

import imagecodecs
import numpy as np
from imagecodecs import JPEGXL
from PIL import Image, ImageFile

from fuseface.errors import MediaError
from fuseface.media.codecs.base import Cicp, Codec, EncoderSettings
from fuseface.media.isobmff import iter_boxes
from fuseface.media.pixels import ImageFrame, expand_bit_depth

# libjxl's transfer functions have CICP's codes. Its primaries do too, except for Display P3.
_PRIMARIES_BY_CICP = {1: JPEGXL.PRIMARIES.SRGB, 9: JPEGXL.PRIMARIES.BT2100, 12: JPEGXL.PRIMARIES.P3}
_TRANSFERS_BY_CICP = {code: code for code in (1, 8, 13, 16, 17, 18)} | dict.fromkeys((6, 14, 15), 1)
_EXIF_PREFIX = b"Exif\0\0"
_MAX_METADATA_SIZE = 1 << 24


class _JxlImageFile(ImageFile.ImageFile):
    """The header and the metadata. `JxlCodec.decode` reads the pixels."""

    format = "JXL"

    def _open(self) -> None:
        assert self.fp
        self.content = self.fp.read()
        try:
            self.header = imagecodecs.jpegxl_info(self.content)
        except (RuntimeError, ValueError) as error:
            raise SyntaxError(str(error)) from error  # Pillow's exception for a damaged header.
        self.n_frames, self._index = self.header["frames"], 0
        height, width = self.header["shape"][self.n_frames > 1 :][:2]
        self._mode, self._size = "RGB", (width, height)
        self.boxes = _read_metadata_boxes(self.content)
        if exif := self.boxes.get(b"Exif"):
            self.info["exif"] = exif[4 + int.from_bytes(exif[:4]) :]
        self.info["xmp"] = self.boxes.get(b"xml ", b"")
        if not _get_cicp(self.header):  # Otherwise libjxl derived the profile from those codes.
            self.info["icc_profile"] = self.header["iccprofile"]

    def seek(self, frame: int) -> None:
        self._index = frame

    def tell(self) -> int:
        return self._index


class JxlCodec(Codec):
    format = "JXL"
    image_factory = _JxlImageFile
    modes = ("RGB", "RGBA", "L", "LA")
    max_dtype = None
    default_options: ClassVar = {"level": 90}
    supports_cicp = True

    def decode(self, image: Image.Image) -> ImageFrame:
        """libjxl applies the codestream's orientation, which takes precedence over EXIF's."""
        image = cast(_JxlImageFile, image)
        extra_channels = image.header["extrachannels"]
        if JPEGXL.CHANNEL.BLACK in extra_channels:
            raise MediaError("CMYK JPEG XL is not supported")
        try:
            pixels = np.atleast_3d(imagecodecs.jpegxl_decode(image.content, image.tell()))
        except imagecodecs.JpegxlError as error:
            raise MediaError(f"image file is truncated or damaged ({error})") from None
        color_count = pixels.shape[2] - len(extra_channels)
        if set(extra_channels) - {JPEGXL.CHANNEL.ALPHA} or len(extra_channels) > 1:
            alpha = [i for i, name in enumerate(extra_channels) if name == JPEGXL.CHANNEL.ALPHA]
            pixels = pixels.take([*range(color_count), *(color_count + i for i in alpha[:1])], 2)
        return ImageFrame.from_array(expand_bit_depth(pixels, image.header["bitspersample"]))

    def get_displayed_size(self, image: Image.Image) -> tuple[int, int]:
        return image.size

    def read_stored_orientation(self, image: Image.Image) -> int:
        return int(cast(_JxlImageFile, image).header["orientation"])

    def read_cicp(self, image: Image.Image) -> Cicp | None:
        return _get_cicp(cast(_JxlImageFile, image).header)

    def read_options(self, image: Image.Image) -> dict[str, Any]:
        image = cast(_JxlImageFile, image)
        is_lossy = image.header["xyb"] or b"jbrd" in image.boxes  # jbrd: a recompressed JPEG.
        return super().read_options(image) if is_lossy else {"level": None}

    def convert_frame(self, frame: ImageFrame) -> ImageFrame:
        is_storable = frame.pixels.dtype in (np.uint8, np.uint16, np.float16, np.float32)
        return super().convert_frame(frame if is_storable else frame.to_dtype(np.uint16))

    def encode(self, frame: ImageFrame, settings: EncoderSettings) -> bytes:
        exif = settings.exif and bytes(4) + settings.exif.removeprefix(_EXIF_PREFIX)
        boxes = b"".join(
            struct.pack(">I4s", len(payload) + 8, box_type) + payload
            for box_type, payload in ((b"Exif", exif), (b"xml ", settings.xmp))
            if payload
        )
        content = imagecodecs.jpegxl_encode(
            frame.pixels,
            settings.options["level"],
            photometric="gray" if frame.mode[0] == "L" else "rgb",
            hasalpha=frame.has_alpha,
            frames=False,
            iccprofile=settings.get_icc_profile(frame.mode) or None,
            usecontainer=bool(boxes),
            **_get_color_arguments(settings.cicp),
        )
        return bytes(content) + boxes


def create_icc_profile(cicp: Cicp) -> bytes:
    """Return an equivalent profile, for formats without CICP. libjxl's tone-maps PQ and HLG."""
    if not (arguments := _get_color_arguments(cicp)):
        return b""
    content = imagecodecs.jpegxl_encode(np.zeros((1, 1, 3), np.uint8), **arguments)
    return bytes(imagecodecs.jpegxl_info(content)["iccprofile"])


def _get_color_arguments(cicp: Cicp | None) -> dict[str, Any]:
    if (
        not cicp
        or cicp.primaries not in _PRIMARIES_BY_CICP
        or cicp.transfer not in _TRANSFERS_BY_CICP
    ):
        return {}
    return {
        "primaries": _PRIMARIES_BY_CICP[cicp.primaries],
        "transfer": _TRANSFERS_BY_CICP[cicp.transfer],
    }


def _get_cicp(header: dict[str, Any]) -> Cicp | None:
    if header["whitepoint"] == JPEGXL.WHITE_POINT.D65 and header["transfer"] in _TRANSFERS_BY_CICP:
        for code, primaries in _PRIMARIES_BY_CICP.items():
            if primaries == (header["primaries"] or JPEGXL.PRIMARIES.SRGB):  # Gray has none.
                return Cicp(code, int(header["transfer"]))
    return None


def _read_metadata_boxes(content: bytes) -> dict[bytes, bytes]:
    """Return the container's metadata payloads by box type, decompressed."""
    if content.startswith(b"\xff\x0a"):  # A bare codestream.
        return {}
    file, boxes = io.BytesIO(content), {}
    for box in iter_boxes(file):
        if box.type in (b"Exif", b"xml ", b"jbrd"):
            boxes[box.type] = box.read_payload(file)
        elif box.type == b"brob" and (payload := box.read_payload(file))[:4] in (b"Exif", b"xml "):
            boxes[payload[:4]] = bytes(
                imagecodecs.brotli_decode(payload[4:], out=_MAX_METADATA_SIZE)
            )
    return boxes


CODEC = JxlCodec()
