"""Writing images. An output is built from pixels and allow-listed settings, so nothing leaks."""

import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from typing import IO, Any, BinaryIO, NamedTuple, Self

import numpy as np
from numpy import ndarray
from PIL import ExifTags, Image

from fuseface.errors import MediaError, format_error
from fuseface.media.codecs import load_codec
from fuseface.media.codecs.base import Codec, EncoderSettings, get_orientation
from fuseface.media.file_types import IMAGE_FORMATS
from fuseface.media.photo_sphere import read_panorama_tags
from fuseface.media.pixels import ImageFrame

_OPTIONAL_ORIENTATION_FORMATS = ("JPEG", "PNG", "WEBP")
"""Those whose orientation some common decoders apply, and others ignore."""
_INVERSE_ORIENTATIONS = {6: 8, 8: 6}
"""Each other orientation is its own inverse."""
MAX_DPI = 65535
_INCH = 2


class Encoding(NamedTuple):
    """An output format and its settings."""

    codec: Codec
    settings: EncoderSettings

    @classmethod
    def from_suffix(cls, suffix: str, color_source: Image.Image | None = None) -> Encoding:
        """Return the defaults of the format that `suffix` names.

        Args:
            suffix: A key of `IMAGE_FORMATS`, in any case.
            color_source: An image from `open_image`, whose color tags the output gets.
        """
        return cls._from_codec(load_codec(IMAGE_FORMATS[suffix.lower()]), color_source)

    @classmethod
    def from_image(
        cls, image: Image.Image, suffix: str | None = None, keep_metadata: bool = False
    ) -> Encoding:
        """Return the encoding of an edited copy, with the image's color and projection tags.

        Args:
            image: An image from `open_image`, with its primary frame decoded.
            suffix: Selects the format. By default, the image's own, at about its quality.
            keep_metadata: Also keep what `metadata.py` allows.
        """
        source_codec = load_codec(str(image.format))
        codec, settings = (
            cls.from_suffix(suffix, image) if suffix else cls._from_codec(source_codec, image)
        )
        options = (
            source_codec.read_options(image) if codec is source_codec else {**settings.options}
        )
        if image.info.get("loop") is not None:
            options["loop"] = image.info["loop"]
        if all(0 < value <= MAX_DPI for value in image.info.get("dpi", (0,))):
            options["dpi"] = tuple(map(float, image.info["dpi"]))
        settings = replace(settings, options=options)
        if (panorama_tags := read_panorama_tags(image)) or keep_metadata:
            from fuseface.media.metadata import build_metadata

            exif, xmp, iptc = build_metadata(
                image if keep_metadata else None, panorama_tags, codec.supports_iptc
            )
            settings = replace(settings, exif=exif, xmp=xmp, iptc=iptc)
        return cls(codec, settings)

    @classmethod
    def _from_codec(cls, codec: Codec, color_source: Image.Image | None) -> Encoding:
        if color_source is None:
            return cls(codec, EncoderSettings(codec.default_options))
        source_codec = load_codec(str(color_source.format))
        icc_profile = color_source.info.get("icc_profile") or b""
        cicp = source_codec.read_cicp(color_source)
        if cicp and cicp.is_srgb_compatible and codec is not source_codec:
            cicp = None
        if cicp and not codec.supports_cicp and not icc_profile:
            from fuseface.media.codecs.jxl import create_icc_profile

            icc_profile = create_icc_profile(cicp)
        return cls(codec, EncoderSettings(codec.default_options, icc_profile, cicp))

    def with_stored_layout(self, image: Image.Image) -> Encoding:
        """Return an encoding that stores pixels as `image` does: in its orientation and palette.

        Any decoder then gives the same coordinates, and mask indices, for a copy as for `image`.
        """
        if self.codec.format not in _OPTIONAL_ORIENTATION_FORMATS:
            return self
        palette = bytes(image.getpalette() or ()) if image.mode == "P" else b""
        settings = replace(self.settings, orientation=get_orientation(image), palette=palette)
        if settings.orientation != 1:
            from fuseface.media.metadata import read_exif_tags

            kept_exif, exif = Image.Exif(), Image.Exif()
            kept_exif.load(settings.exif)
            exif.endian = kept_exif.endian
            exif.update(read_exif_tags(kept_exif))
            exif[ExifTags.Base.Orientation] = settings.orientation
            settings = replace(settings, exif=exif.tobytes())
        return self._replace(settings=settings)

    def with_resolution(self, dpi: int | None) -> Encoding:
        """Return the encoding with a print resolution. WebP can store it only in EXIF."""
        if dpi is None:
            return self
        exif, tags = Image.Exif(), ExifTags.Base
        exif.update({tags.XResolution: dpi, tags.YResolution: dpi, tags.ResolutionUnit: _INCH})
        options = {**self.settings.options, "dpi": (dpi, dpi)}
        content = exif.tobytes() if self.codec.format == "WEBP" else self.settings.exif
        return Encoding(self.codec, replace(self.settings, options=options, exif=content))

    def encode(self, frame: ImageFrame) -> bytes:
        """Return the file content for a single frame."""
        return self.codec.encode(self.prepare_frame(frame), self.settings)

    def prepare_frame(self, frame: ImageFrame) -> ImageFrame:
        """Clear the frame's transparent pixels in place, and convert it for the codec."""
        frame.clear_transparent_pixels()
        orientation = self.settings.orientation
        frame = frame.apply_orientation(_INVERSE_ORIENTATIONS.get(orientation, orientation))
        return self.codec.convert_frame(frame)


def encode_image(pixels: ndarray, suffix: str, dpi: int | None = None) -> bytes:
    """Encode uint8 gray or RGB `pixels` in the format that `suffix`, such as ".jpg", names."""
    return Encoding.from_suffix(suffix).with_resolution(dpi).encode(ImageFrame.from_array(pixels))


class ImageWriter(ExitStack):
    """Collects the frames of one output. Memory use does not depend on their count.

    Args:
        encoding: The output's format and settings.
        create_spool_file: Returns the file that holds the frames after the first.
    """

    def __init__(
        self,
        encoding: Encoding,
        create_spool_file: Callable[[], IO[bytes]] = tempfile.TemporaryFile,
    ) -> None:
        super().__init__()
        self._encoding = encoding
        self._frames = self.enter_context(_FrameSpool(create_spool_file))

    def add_frame(self, frame: ImageFrame) -> None:
        if self._frames and not self._encoding.codec.supports_frames:
            raise MediaError(f"cannot write multiple frames as {self._encoding.codec.format}")
        self._frames.append(self._encoding.prepare_frame(frame))

    def encode_single_frame(self) -> bytes | None:
        """Return the file content, or None if there are several frames, for `write_frames`."""
        codec, settings = self._encoding
        return codec.encode(self._frames[0], settings) if len(self._frames) == 1 else None

    def write_frames(self, file: BinaryIO) -> None:
        """Write two or more frames to `file`, which is open for reading and writing."""
        self._encoding.codec.write_frames(self._frames, self._encoding.settings, file)


class _SpoolEntry(NamedTuple):
    offset: int
    size: int
    shape: tuple[int, ...]
    dtype: np.dtype
    mode: str
    duration: float | None


class _FrameSpool(Sequence[ImageFrame]):
    """Frames in an unnamed, compressed temporary file. The first one stays in memory."""

    def __init__(self, create_file: Callable[[], IO[bytes]]) -> None:
        self._create_file = create_file
        self._first_frame: ImageFrame | None = None
        self._entries: list[_SpoolEntry] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        if "_file" in vars(self):
            self._file.close()

    @cached_property
    def _file(self) -> IO[bytes]:
        return self._create_file()

    def append(self, frame: ImageFrame) -> None:
        if self._first_frame is None:
            self._first_frame = frame
            return
        from compression import zstd

        pixels = np.ascontiguousarray(frame.pixels)
        content = zstd.compress(pixels.data, 1)
        try:
            offset = self._file.seek(0, 2)
            self._file.write(content)
            self._file.flush()
        except OSError as error:
            raise MediaError(f"cannot write a temporary file: {format_error(error)}") from None
        self._entries.append(
            _SpoolEntry(offset, len(content), pixels.shape, pixels.dtype, *frame[1:])
        )

    def __len__(self) -> int:
        return 0 if self._first_frame is None else len(self._entries) + 1

    def __getitem__(self, index: Any) -> Any:
        if index == 0:
            return self._first_frame
        from compression import zstd

        entry = self._entries[index - 1]
        self._file.seek(entry.offset)
        pixels = np.frombuffer(zstd.decompress(self._file.read(entry.size)), entry.dtype)
        return ImageFrame(pixels.reshape(entry.shape), entry.mode, entry.duration)
