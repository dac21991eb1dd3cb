"""The codec interface, with default implementations that call Pillow."""

import io
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, BinaryIO, ClassVar, NamedTuple

import numpy as np
from PIL import ExifTags, Image

from fuseface.errors import MediaError
from fuseface.media.pixels import ImageFrame

_ICC_COLOR_SPACES = {"L": b"GRAY", "R": b"RGB ", "C": b"CMYK"}
"""The signature in an ICC profile's header, by the first letter of the mode."""


class Cicp(NamedTuple):
    """Coding-independent code points (ITU-T H.273), which is how HDR images are tagged."""

    primaries: int
    transfer: int

    @property
    def is_srgb_compatible(self) -> bool:
        """Whether both codes are sRGB, BT.709, BT.601 or unspecified."""
        return self.primaries in (1, 2, 5, 6) and self.transfer in (1, 2, 6, 13)


@dataclass(frozen=True)
class EncoderSettings:
    """Everything that an output holds besides its pixels. Empty values are not written."""

    options: Mapping[str, Any] = field(default_factory=dict)
    """Format-specific, under the names of Pillow's `save`."""
    icc_profile: bytes = b""
    cicp: Cicp | None = None
    exif: bytes = b""
    xmp: bytes = b""
    iptc: bytes = b""
    orientation: int = 1
    """The EXIF orientation in which frames are stored. `exif` must declare it."""
    palette: bytes = b""
    """RGB triples. A PNG frame that has only these colors is stored as their indices."""

    def get_icc_profile(self, mode: str) -> bytes:
        """Return the profile, or b"" if it is for another color space than `mode`."""
        return self.icc_profile if self.icc_profile[16:20] == _ICC_COLOR_SPACES[mode[0]] else b""


class Codec:
    """Reads and writes one format. The `image` arguments are results of `open`."""

    format: ClassVar[str]
    image_factory: Callable[..., Image.Image]
    modes: ClassVar[tuple[str, ...]] = ("RGB", "RGBA")
    """The modes that the format stores."""
    max_dtype: ClassVar[type[np.uint8 | np.uint16] | None] = np.uint8
    """The type to which deep samples are converted. None keeps them."""
    default_options: ClassVar[Mapping[str, Any]] = {}
    supports_frames: ClassVar[bool] = False
    supports_cicp: ClassVar[bool] = False
    supports_iptc: ClassVar[bool] = False
    has_uniform_frames: ClassVar[bool] = True
    """Whether all frames of a file have one size and mode."""

    def open(self, file: BinaryIO) -> Image.Image:
        """Read the header. The image is positioned on its primary frame."""
        file.seek(0)
        image = self.image_factory(file)
        vars(image)["source_file"] = file  # Pillow drops `fp` when it has decoded the image.
        return image

    def count_pixels(self, image: Image.Image) -> int:
        """Return the pixel count of all frames, without decoding them."""
        if self.has_uniform_frames:
            return getattr(image, "n_frames", 1) * image.width * image.height
        return sum(frame.width * frame.height for frame in self.iter_frames(image))

    def iter_frames(self, image: Image.Image) -> Iterator[Image.Image]:
        """Yield each frame or page, the primary one first. Each is valid until the next."""
        for index in range(getattr(image, "n_frames", 1)):
            image.seek(index)
            yield image

    def decode(self, image: Image.Image) -> ImageFrame:
        """Decode the current frame as displayed. Its pixels may be read-only."""
        return decode_with_pillow(image)

    def decode_downscaled(self, image: Image.Image, downscale_factor: int) -> ImageFrame | None:
        """Decode at 1/2, 1/4 or 1/8 size, or return None if the format cannot."""
        return None

    def get_displayed_size(self, image: Image.Image) -> tuple[int, int]:
        return (image.height, image.width) if get_orientation(image) >= 5 else image.size

    def read_stored_orientation(self, image: Image.Image) -> int:
        """Return the EXIF orientation in 1..8 from the stored pixels to those of `decode`."""
        return get_orientation(image)

    def read_cicp(self, image: Image.Image) -> Cicp | None:
        return None

    def read_options(self, image: Image.Image) -> dict[str, Any]:
        """Return the options that encode an output of this format like `image`."""
        return dict(self.default_options)

    def convert_frame(self, frame: ImageFrame) -> ImageFrame:
        """Return the frame in the nearest mode and sample type that the format stores."""
        if frame.pixels.dtype != np.uint8 and self.max_dtype:
            frame = frame.to_dtype(self.max_dtype)
        return frame if frame.mode in self.modes else _convert_to_color(frame, "RGBA" in self.modes)

    def encode(self, frame: ImageFrame, settings: EncoderSettings) -> bytes:
        """Encode one result of `convert_frame`."""
        file = io.BytesIO()
        frame.to_image().save(file, self.format, **self.get_save_options(frame.mode, settings))
        return file.getvalue()

    def write_frames(
        self, frames: Sequence[ImageFrame], settings: EncoderSettings, file: BinaryIO
    ) -> None:
        """Write two or more results of `convert_frame`, reading one at a time.

        Args:
            frames: May load each frame on access.
            settings: Apply to every frame.
            file: Open for reading and writing.
        """
        layouts, durations = [], []
        for frame in frames:
            layouts.append((frame.pixels.shape[:2], frame.mode, frame.pixels.dtype))
            durations.append(frame.duration)
        shapes, modes, _ = zip(*layouts, strict=True)
        if self.has_uniform_frames and len(set(shapes)) > 1:
            raise MediaError(f"{self.format} cannot hold frames of different sizes")
        has_alpha = any(mode.endswith("A") for mode in modes)
        needs_conversion = self.has_uniform_frames and len(set(layouts)) > 1

        def load_image(index: int) -> Image.Image:
            frame = (
                _convert_to_color(frames[index], has_alpha) if needs_conversion else frames[index]
            )
            return (
                frame.to_image().convert("RGBA")
                if needs_conversion and has_alpha
                else frame.to_image()
            )

        options = self.get_save_options("RGB" if needs_conversion else modes[0], settings)
        if durations[-1] is not None:
            options["duration"] = [round(duration or 0) for duration in durations]
        self.add_sequence_options(options, has_alpha)
        later_images = LazyImageSequence(lambda index: load_image(index + 1), len(frames) - 1)
        load_image(0).save(
            file, self.format, save_all=True, append_images=[later_images], **options
        )

    def get_save_options(self, mode: str, settings: EncoderSettings) -> dict[str, Any]:
        """Return the keyword arguments of Pillow's `save` for a frame in `mode`."""
        tags = {"icc_profile": settings.get_icc_profile(mode), "exif": settings.exif}
        tags["xmp"] = settings.xmp
        return {**settings.options, **{name: value for name, value in tags.items() if value}}

    def add_sequence_options(self, options: dict[str, Any], has_alpha: bool) -> None:
        """Adjust `options` in place for a file with several frames."""
        options.setdefault("loop", 1)


class LazyImageSequence(Image.Image):
    """A multi-frame image that holds one frame. Pillow's writers accept no iterator."""

    def __init__(self, load_image: Callable[[int], Image.Image], frame_count: int) -> None:
        super().__init__()
        self._load_image, self.n_frames, self._index = load_image, frame_count, -1
        self.seek(0)

    def seek(self, frame: int) -> None:
        if not 0 <= frame < self.n_frames:
            raise EOFError(f"expected a frame in 0..{self.n_frames - 1}, got {frame}")
        if frame != self._index:
            image = self._load_image(frame)
            self.im, self._mode, self._size, self._index = image.im, image.mode, image.size, frame

    def tell(self) -> int:
        return self._index


def decode_with_pillow(image: Image.Image) -> ImageFrame:
    """Decode the current frame of any Pillow image as displayed."""
    image.load()  # For a TIFF this applies the orientation and removes its tag.
    return ImageFrame.from_image(image).apply_orientation(get_orientation(image))


def get_orientation(image: Image.Image) -> int:
    """Return the EXIF orientation in 1..8."""
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    except SyntaxError:  # Viewers show an image with malformed EXIF as it is stored.
        return 1
    return int(orientation) if orientation in range(2, 9) else 1


def get_source_file(image: Image.Image) -> BinaryIO:
    """Return the file that `Codec.open` read `image` from."""
    file: BinaryIO = vars(image)["source_file"]
    return file


def read_source_bytes(image: Image.Image) -> bytes:
    """Return the whole content of the image's file, and restore the file position."""
    file = get_source_file(image)
    position = file.tell()
    file.seek(0)
    content = file.read()
    file.seek(position)
    return content


def _convert_to_color(frame: ImageFrame, keep_alpha: bool) -> ImageFrame:
    """Return 8-bit RGB, or RGBA if the frame has alpha and `keep_alpha` is set."""
    if frame.has_alpha and keep_alpha:
        return ImageFrame(np.array(frame.to_image().convert("RGBA")), "RGBA", frame.duration)
    return ImageFrame(frame.to_rgb(), "RGB", frame.duration)
