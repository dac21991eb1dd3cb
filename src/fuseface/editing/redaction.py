"""Face redaction: blur, pixelation or fill."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import cv2
import numpy as np
from numpy import ndarray

from fuseface import box_ops
from fuseface.editing.face_grids import Landmarks, Region, locate_face
from fuseface.editing.kept_faces import preserve_kept_faces
from fuseface.editing.masks import OPAQUE, Cover, MaskShape, Shape
from fuseface.editing.validation import check_choice, check_margin, check_range
from fuseface.faces import Faces, FacesLike, as_faces
from fuseface.media.image_reader import ImageLike, read_image_with_projection
from fuseface.media.pixels import ImageFrame
from fuseface.media.projection import Equirectangular

if TYPE_CHECKING:
    from fuseface.editing.overlay import Overlay

Style = Literal["blur", "pixelate", "fill"]

BLUR_THRESHOLD = 0.05
"""The score threshold for redaction, where a false negative costs more than a false positive."""
VIDEO_BLUR_THRESHOLD = 0.25
"""Higher, because one frame above it redacts a whole track, also for a false positive."""
BLUR_MARGIN = 0.3
BLUR_FEATHER = 0.15
"""The default width of the soft edge, as a fraction of the face's size. "fill" has none."""
MAX_FEATHER = 1
CELL_COUNT = 5
"""Cells along a patch's longer side. Only their mean colors remain, at any face size."""
NO_DATA_MAGNITUDE = 1e30
"""Float samples of this magnitude or more mark missing data, and are averaged as 0."""
MIN_CELL_SIZE = 3
"""In pixels."""
_MIN_HALVED_SIZE = 64
"""From this side, halving a patch first is several times as fast as area resampling alone."""


@dataclass(frozen=True)
class Redactor:
    """The options of `blur`."""

    style: Style = "blur"
    shape: Shape = "ellipse"
    margin: float = BLUR_MARGIN
    cover: Cover = "face"
    feather: float | None = None
    overlay: ImageLike | None = None

    def __post_init__(self) -> None:
        check_choice("style", self.style, Style)
        check_choice("shape", self.shape, Shape)
        check_choice("cover", self.cover, Cover)
        check_margin(self.margin)
        check_range("feather", self.feather, 0, MAX_FEATHER)
        _ = self._decoded_overlay  # An unreadable overlay fails before any input is processed.

    @cached_property
    def mask_shape(self) -> MaskShape:
        default_feather = 0 if self.style == "fill" else BLUR_FEATHER
        feather = default_feather if self.feather is None else self.feather
        return MaskShape(self.shape, self.margin, self.cover, feather)

    @cached_property
    def _decoded_overlay(self) -> Overlay | None:
        if self.overlay is None:
            return None
        from fuseface.editing.overlay import Overlay

        return Overlay(self.overlay)

    def redact_faces(
        self,
        pixels: ndarray,
        faces: Faces,
        black: Sequence[float] | float = 0,
        projection: Equirectangular | None = None,
        color_matrix: ndarray | None = None,
    ) -> None:
        """Redact faces in place, except those that `faces.keep` selects.

        Args:
            pixels: (H, W), or (H, W, C) with 2..4 channels, of any integer or float type.
            faces: Their boxes may extend past the image. Their landmarks orient the masks.
            black: The pixel value of the "fill" style.
            projection: For a 360° image, in which a face continues across the seam and the poles.
            color_matrix: For the overlay: (C, 4), which maps R, G, B in 0..1 and a constant 1 to
                the samples of `pixels`. By default they are gray or RGB, with optional alpha.
        """
        height, width = pixels.shape[:2]

        def compute_face_mask(box: Sequence[float], shape: Shape) -> tuple[Region, ndarray]:
            region, alpha = MaskShape(shape).compute_alpha(box, None, width, height, projection)
            return region, alpha > 0

        x_period = width if projection and projection.has_seam else None
        redacted = faces[~faces.keep]
        with preserve_kept_faces(pixels, faces, compute_face_mask, x_period):
            for box, points in zip(
                redacted.boxes.tolist(), redacted.landmarks.tolist(), strict=True
            ):
                mask = self.mask_shape.compute_alpha(box, points, width, height, projection)
                self._redact_region(pixels, *mask, black)
            self._paste_overlays(pixels, redacted, projection, color_matrix)

    def render_mask(
        self, faces: Faces, width: int, height: int, projection: Equirectangular | None = None
    ) -> ndarray:
        """Return the (H, W) uint8 opacity of `redact_faces`: 255 in a core, 0 where unchanged.

        The overlay is not part of it.
        """
        mask = np.zeros((height, width), np.uint8)
        painter = replace(self, style="fill", feather=self.mask_shape.feather, overlay=None)
        painter.redact_faces(mask, faces, 255, projection)
        return mask

    def compute_mask(
        self, box: Sequence[float], width: int, height: int, landmarks: Landmarks = None
    ) -> tuple[Region, ndarray]:
        """Return the rows and columns around a face, and the boolean mask of its opaque core."""
        core_shape = self.mask_shape._replace(feather=0)
        region, alpha = core_shape.compute_alpha(box, landmarks, width, height)
        return region, alpha > 0

    def _redact_region(
        self, pixels: ndarray, region: Region, alpha: ndarray, black: Sequence[float] | float
    ) -> None:
        if not alpha.size:
            return
        patch = np.ascontiguousarray(pixels[region])
        if patch.dtype == np.uint8:
            weights = alpha if patch.ndim == 2 else cv2.merge([alpha] * patch.shape[2])
            redacted = cv2.multiply(self._redact_patch(patch, black), weights, scale=1 / OPAQUE)
            original = cv2.multiply(patch, cv2.bitwise_not(weights), scale=1 / OPAQUE)
            pixels[region] = cv2.add(redacted, original)
            return
        # OpenCV cannot resize every type, and one NaN or no-data value would fill the patch.
        dtype = np.float32 if patch.itemsize <= 2 else np.float64
        finite_patch: ndarray = patch.astype(dtype)
        finite_patch[~(np.abs(finite_patch) < NO_DATA_MAGNITUDE)] = 0
        weights = (alpha if patch.ndim == 2 else alpha[..., None]) / dtype(OPAQUE)
        blended = self._redact_patch(finite_patch, black) * weights
        finite_patch *= 1 - weights
        blended += finite_patch
        if patch.dtype.kind != "f":
            limits = np.iinfo(patch.dtype)
            np.rint(blended, out=blended).clip(limits.min, limits.max, out=blended)
        np.copyto(patch, blended, "unsafe", where=weights > 0)
        pixels[region] = patch

    def _paste_overlays(
        self,
        pixels: ndarray,
        faces: Faces,
        projection: Equirectangular | None,
        color_matrix: ndarray | None,
    ) -> None:
        if not self._decoded_overlay:
            return
        if color_matrix is None:
            color_matrix = ImageFrame.from_array(pixels).compute_color_matrix()
        height, width = pixels.shape[:2]
        for box, _, points, _ in faces[np.argsort(box_ops.get_areas(faces.boxes))]:  # Far to near.
            face = locate_face(box.tolist(), points.tolist(), width, height, projection)
            core = self.mask_shape.get_core_ellipses(face)[-1]
            self._decoded_overlay.paste(pixels, face, core, color_matrix)

    def _redact_patch(self, patch: ndarray, black: Sequence[float] | float) -> ndarray:
        if self.style == "fill":
            return np.full(patch.shape, black, patch.dtype)
        height, width = patch.shape[:2]
        cell_size = max(max(width, height) / CELL_COUNT, MIN_CELL_SIZE)
        grid_size = max(round(width / cell_size), 1), max(round(height / cell_size), 1)
        while min(patch.shape[:2]) >= _MIN_HALVED_SIZE:
            patch = cv2.resize(patch, (patch.shape[1] // 2, patch.shape[0] // 2))
        means = cv2.resize(patch, grid_size, interpolation=cv2.INTER_AREA)
        if self.style == "pixelate":
            return cv2.resize(means, (width, height), interpolation=cv2.INTER_NEAREST_EXACT)
        smoothed = cv2.blur(cv2.resize(means, None, fx=4, fy=4), (5, 5))
        return cv2.resize(smoothed, (width, height))


def blur(
    image: ImageLike,
    faces: FacesLike,
    *,
    style: Style = "blur",
    shape: Shape = "ellipse",
    margin: float = BLUR_MARGIN,
    cover: Cover = "face",
    feather: float | None = None,
    overlay: ImageLike | None = None,
) -> ndarray:
    """Return a copy of the image, as (H, W, 3) uint8 RGB, with the faces redacted.

    Args:
        image: A path, a file's bytes, a PIL image or an array.
        faces: `Faces`, one `Face`, or a list of them. Those that `faces.keep` selects stay visible.
        style: "blur" and "pixelate" keep the mean colors of a coarse grid; "fill" paints black.
        shape: An ellipse follows the face's rotation; a box is axis-aligned.
        margin: Added on each side, as a fraction of the box's width and height, in 0..10.
        cover: "head" also redacts the hair and the ears.
        feather: The width of the soft edge outside the fully redacted region, as a fraction of the
            face's size, in 0..1. By default 0.15, and 0 for "fill".
        overlay: An image, which may have transparency, to paste over each redacted face.
    """
    redactor = Redactor(style, shape, margin, cover, feather, overlay)
    pixels, projection = read_image_with_projection(image)
    pixels = pixels.copy()
    redactor.redact_faces(pixels, as_faces(faces), projection=projection)
    return pixels
