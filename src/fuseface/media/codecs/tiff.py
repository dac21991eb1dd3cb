"""TIFF and BigTIFF. tifffile decodes deep samples, most of which Pillow misreads or rejects."""

import io
import zlib
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, BinaryIO, ClassVar, cast

import numpy as np
from PIL import ExifTags, Image, TiffTags
from PIL.TiffImagePlugin import AppendingTiffWriter, ImageFileDirectory_v2, TiffImageFile

from fuseface.errors import MediaError
from fuseface.media.codecs.base import (
    Codec,
    EncoderSettings,
    get_orientation,
    get_source_file,
)
from fuseface.media.file_types import CAMERA_RAW, format_unsupported_error
from fuseface.media.pixels import ImageFrame, expand_bit_depth, get_nominal_max

if TYPE_CHECKING:
    import tifffile

_TAG = ExifTags.Base
_MIN_IS_WHITE, _MIN_IS_BLACK, _RGB, _CMYK = 0, 1, 2, 5
_MODES_BY_PHOTOMETRIC = {_MIN_IS_WHITE: "L", _MIN_IS_BLACK: "L", _RGB: "RGB", _CMYK: "CMYK"}
_RAW_PHOTOMETRICS = (32803, 34892)
"""A color filter array, and linear RAW."""
_ASSOCIATED_ALPHA, _UNASSOCIATED_ALPHA = 1, 2
_SAMPLE_FORMATS = {"u": 1, "i": 2, "f": 3}
_DEFLATE, _INCH = 8, 2


class _DeepTiffImageFile(TiffImageFile):
    """Opens a deep page whatever its sample layout. Pillow reads only the tags of such a page."""

    def _setup(self) -> None:
        try:
            super()._setup()
        except SyntaxError:
            if self.tag_v2.get(_TAG.PhotometricInterpretation) in _RAW_PHOTOMETRICS:
                raise MediaError(format_unsupported_error(CAMERA_RAW)) from None
            if not self.is_deep:
                raise
            self._mode, self.tile = "F", []
            self.info["icc_profile"] = self.tag_v2.get(_TAG.InterColorProfile)
            self.info["compression"] = self._compression
            dots_per_unit = self.tag_v2.get(_TAG.XResolution), self.tag_v2.get(_TAG.YResolution)
            units_per_inch = {2: 1, 3: 2.54}.get(self.tag_v2.get(_TAG.ResolutionUnit, _INCH), 0)
            self.info["dpi"] = tuple((value or 0) * units_per_inch for value in dots_per_unit)

    @property
    def is_deep(self) -> bool:
        return (
            max(self.tag_v2.get(_TAG.BitsPerSample, ()), default=1) > 8
            and self.tag_v2.get(_TAG.PhotometricInterpretation, 0) in _MODES_BY_PHOTOMETRIC
        )

    @property
    def is_preview(self) -> bool:
        return bool(self.tag_v2.get(_TAG.NewSubfileType, 0) & 1)

    @cached_property
    def deep_reader(self) -> tifffile.TiffFile:
        import tifffile

        return tifffile.TiffFile(get_source_file(self), offset=0)


class TiffCodec(Codec):
    format = "TIFF"
    image_factory = _DeepTiffImageFile
    modes = ("RGB", "RGBA", "L", "LA", "CMYK")
    max_dtype = None
    default_options: ClassVar = {"compression": "tiff_adobe_deflate"}
    supports_frames = supports_iptc = True
    has_uniform_frames = False

    def open(self, file: BinaryIO) -> Image.Image:
        image = cast(_DeepTiffImageFile, super().open(file))
        # Most RAW formats are TIFF files whose first page is a preview of a hidden image.
        if _TAG.DNGVersion in image.tag_v2 or (image.is_preview and _TAG.SubIFDs in image.tag_v2):
            raise MediaError(format_unsupported_error(CAMERA_RAW))
        return image

    def iter_frames(self, image: Image.Image) -> Iterator[Image.Image]:
        for page in super().iter_frames(image):
            if not (page.tell() and cast(_DeepTiffImageFile, page).is_preview):
                yield page

    def decode(self, image: Image.Image) -> ImageFrame:
        if not (isinstance(image, _DeepTiffImageFile) and image.is_deep):
            return super().decode(image)
        page = image.deep_reader.pages.get(image.tell()).aspage()
        mode = _MODES_BY_PHOTOMETRIC[image.tag_v2.get(_TAG.PhotometricInterpretation, 0)]
        alpha_type = page.extrasamples[0] if page.extrasamples else None
        has_alpha = mode != "CMYK" and alpha_type in (_ASSOCIATED_ALPHA, _UNASSOCIATED_ALPHA)
        if page.samplesperpixel > len(mode) + 1 or page.imagedepth > 1:
            raise MediaError(
                f"multispectral or volumetric TIFF of shape {page.shape} is not supported"
            )
        planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]  # (planes, H, W, samples)
        pixels = np.concatenate(planes, -1)[..., : len(mode) + has_alpha]
        pixels = expand_bit_depth(pixels, page.bitspersample)
        color, nominal_max = pixels[..., : len(mode)], get_nominal_max(pixels.dtype)
        if has_alpha and alpha_type == _ASSOCIATED_ALPHA:
            opacity = np.maximum(pixels[..., -1:] / nominal_max, 1e-9)
            color[:] = np.minimum(
                color / opacity, np.inf if color.dtype.kind == "f" else nominal_max
            )
        if image.tag_v2.get(_TAG.PhotometricInterpretation) == _MIN_IS_WHITE:
            color[:] = 1 - color if color.dtype.kind == "f" else ~color
        frame = ImageFrame(pixels, mode) if mode == "CMYK" else ImageFrame.from_array(pixels)
        return frame.apply_orientation(get_orientation(image))

    def get_displayed_size(self, image: Image.Image) -> tuple[int, int]:
        return image.size  # Pillow applies a TIFF's orientation to its size.

    def read_options(self, image: Image.Image) -> dict[str, Any]:
        if (compression := image.info.get("compression")) in ("raw", "tiff_lzw"):
            return {"compression": compression}
        return super().read_options(image)

    def encode(self, frame: ImageFrame, settings: EncoderSettings) -> bytes:
        if frame.pixels.dtype != np.uint8:
            return _encode_deep_page(frame, settings)
        return super().encode(frame, settings)

    def write_frames(
        self, frames: Sequence[ImageFrame], settings: EncoderSettings, file: BinaryIO
    ) -> None:
        # The writer relocates the offsets of pixels but not of EXIF directories.
        later_settings = EncoderSettings(settings.options, settings.icc_profile, xmp=settings.xmp)
        with AppendingTiffWriter(file) as writer:
            for index, frame in enumerate(frames):
                writer.write(self.encode(frame, later_settings if index else settings))
                writer.newFrame()

    def get_save_options(self, mode: str, settings: EncoderSettings) -> dict[str, Any]:
        options = {**settings.options, "tiffinfo": _build_metadata_directory(mode, settings)}
        if settings.exif:
            options["compression"] = "raw"  # libtiff cannot write the GPS directory.
        return options


def _build_metadata_directory(mode: str, settings: EncoderSettings) -> ImageFileDirectory_v2:
    directory = ImageFileDirectory_v2()
    if settings.exif:
        from fuseface.media.metadata import read_exif_tags

        exif = Image.Exif()
        exif.load(settings.exif)
        directory.update(read_exif_tags(exif))
    for tag, tag_type, value in (
        (_TAG.InterColorProfile, TiffTags.UNDEFINED, settings.get_icc_profile(mode)),
        (_TAG.XMLPacket, TiffTags.BYTE, settings.xmp),
        (_TAG.IPTCNAA, TiffTags.UNDEFINED, settings.iptc),
    ):
        if value:
            directory.tagtype[tag] = tag_type
            directory[tag] = value
    return directory


def _encode_deep_page(frame: ImageFrame, settings: EncoderSettings) -> bytes:
    """Encode a little-endian file with one strip. tifffile cannot write EXIF directories."""
    pixels = np.ascontiguousarray(frame.pixels, frame.pixels.dtype.newbyteorder("<"))
    is_raw = settings.options.get("compression") == "raw"
    strip = pixels.tobytes() if is_raw else zlib.compress(pixels.data, 1)
    channel_count = len(frame.mode)
    directory = _build_metadata_directory(frame.mode, settings)
    directory.update(
        {
            _TAG.ImageWidth: pixels.shape[1],
            _TAG.ImageLength: pixels.shape[0],
            _TAG.BitsPerSample: (8 * pixels.itemsize,) * channel_count,
            _TAG.SampleFormat: (_SAMPLE_FORMATS[pixels.dtype.kind],) * channel_count,
            _TAG.SamplesPerPixel: channel_count,
            _TAG.PhotometricInterpretation: {"L": _MIN_IS_BLACK, "R": _RGB, "C": _CMYK}[
                frame.mode[0]
            ],
            _TAG.Compression: 1 if is_raw else _DEFLATE,
            _TAG.RowsPerStrip: pixels.shape[0],
            _TAG.StripOffsets: (0,),  # Relative to the end of the directory.
            _TAG.StripByteCounts: (len(strip),),
        }
    )
    if frame.has_alpha:
        directory[_TAG.ExtraSamples] = (_UNASSOCIATED_ALPHA,)
    if dpi := settings.options.get("dpi"):
        directory.update(
            {_TAG.ResolutionUnit: _INCH, _TAG.XResolution: dpi[0], _TAG.YResolution: dpi[1]}
        )
    file = io.BytesIO()
    directory.save(file)
    return file.getvalue() + strip


CODEC = TiffCodec()
