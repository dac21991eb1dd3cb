"""HEIF and HEIC."""

from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO, ClassVar

import pillow_heif
from PIL import Image

from fuseface.media.codecs.base import (
    Cicp,
    Codec,
    EncoderSettings,
    LazyImageSequence,
    get_source_file,
)
from fuseface.media.pixels import ImageFrame

_DISPLAY_PROPERTIES = (
    "content_light_level",
    "mastering_display_colour_volume",
    "ambient_viewing_environment",
    "nominal_diffuse_white_luminance",
    "pixel_aspect_ratio",
)
_YCBCR_MATRICES = (1, 5, 6, 9)
"""The CICP codes of BT.709, BT.601 and BT.2020."""

pillow_heif.register_heif_opener()


class HeifCodec(Codec):
    format = "HEIF"
    image_factory = pillow_heif.HeifImageFile
    default_options: ClassVar = {"quality": 60, "enc_params": {"preset": "veryfast"}}
    supports_frames = supports_cicp = True
    has_uniform_frames = False

    def iter_frames(self, image: Image.Image) -> Iterator[Image.Image]:
        yield image
        for index in range(getattr(image, "n_frames", 1)):
            if index != image.tell():
                # pillow-heif caches every image that it decodes, so each gets its own reader.
                with self.open(get_source_file(image)) as other_image:
                    other_image.seek(index)
                    yield other_image

    def read_stored_orientation(self, image: Image.Image) -> int:
        """libheif applies the container's rotation, and pillow-heif resets the tag that has it."""
        orientation = image.info.get("original_orientation") or 1
        return orientation if orientation in range(2, 9) else 1

    def read_cicp(self, image: Image.Image) -> Cicp | None:
        nclx = image.info.get("nclx_profile")
        return Cicp(nclx["color_primaries"], nclx["transfer_characteristics"]) if nclx else None

    def read_options(self, image: Image.Image) -> dict[str, Any]:
        options = {name: image.info[name] for name in _DISPLAY_PROPERTIES if name in image.info}
        matrix = image.info.get("nclx_profile", {}).get("matrix_coefficients")
        if matrix in _YCBCR_MATRICES:
            options["matrix_coefficients"] = matrix
        return super().read_options(image) | options | {"primary_index": image.tell()}

    def write_frames(
        self, frames: Sequence[ImageFrame], settings: EncoderSettings, file: BinaryIO
    ) -> None:
        """Store the first frame as the primary image, at the index that it had in the source."""
        order = list(range(1, len(frames)))
        order.insert(settings.options.get("primary_index", 0), 0)
        images = LazyImageSequence(lambda index: frames[order[index]].to_image(), len(frames))
        images.save(file, self.format, save_all=True, **self.get_save_options("RGB", settings))

    def get_save_options(self, mode: str, settings: EncoderSettings) -> dict[str, Any]:
        options = super().get_save_options(mode, settings)
        if settings.cicp:
            options["color_primaries"], options["transfer_characteristics"] = settings.cicp
        return options


CODEC = HeifCodec()
