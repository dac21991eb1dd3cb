"""A face's redaction mask: an opaque core, and a ramp to transparent outside it."""

from collections.abc import Sequence
from functools import reduce
from typing import Literal, NamedTuple

import cv2
import numpy as np
from numpy import ndarray

from fuseface.editing.face_geometry import Ellipse, FaceGeometry
from fuseface.editing.face_grids import (
    Grid,
    Landmarks,
    PlanarFace,
    Region,
    SphericalFace,
    locate_face,
)
from fuseface.media.projection import Equirectangular

Shape = Literal["ellipse", "box"]
Cover = Literal["face", "head"]

OPAQUE = 255
_RAMP = np.linspace(0, 1, OPAQUE + 1)
_SMOOTHSTEP = np.rint(OPAQUE * (1 - _RAMP**2 * (3 - 2 * _RAMP))).astype(np.uint8)


class MaskShape(NamedTuple):
    """The options of `blur` that determine a mask. The defaults give the bare, hard-edged face."""

    shape: Shape = "ellipse"
    margin: float = 0
    cover: Cover = "face"
    feather: float = 0

    def get_core_ellipses(self, face: PlanarFace | SphericalFace) -> list[Ellipse]:
        """Return the ellipses whose union is the core, or for "box" whose common bounds are."""
        # On the sphere a detected box is a circle's, which contains the face at any rotation.
        tilt = self.shape == "ellipse" and isinstance(face, PlanarFace)
        ellipses = [face.geometry.get_face_ellipse(self.margin, tilt)]
        if self.cover == "head":
            ellipses.append(face.geometry.get_head_ellipse(self.margin))
        return ellipses if self.shape == "ellipse" else [_get_common_bounds(ellipses)]

    def compute_alpha(
        self,
        box: Sequence[float],
        landmarks: Landmarks,
        width: int,
        height: int,
        projection: Equirectangular | None = None,
    ) -> tuple[Region, ndarray]:
        """Return the rows and columns around a face, and their uint8 opacity.

        Args:
            box: x1, y1, x2, y2. It may extend past the image, and the region may then be empty.
            landmarks: Five x, y, which give the rotation. They may be NaN.
            width: The image's, in pixels.
            height: The image's, in pixels.
            projection: For a 360° image, in which a face continues across the seam and the poles.
        """
        face = locate_face(box, landmarks, width, height, projection)
        ellipses = self.get_core_ellipses(face)
        outer_scale = 1 + self.feather / (0.5 + self.margin)
        grid = face.compute_grid([ellipse.scaled(outer_scale) for ellipse in ellipses])
        if isinstance(face, PlanarFace):
            sides = face.find_truncated_sides()
            distances = (self._compute_distances(grid, e, sides) for e in ellipses)
            return grid.region, _convert_to_alpha(reduce(np.minimum, distances), outer_scale)

        distances = (self._compute_distances(grid, ellipse) for ellipse in ellipses)
        alpha = _convert_to_alpha(reduce(np.minimum, distances), outer_scale)
        # The shape in pixels too, so that a manually drawn box is redacted as it was drawn.
        is_full_width = box[0] <= 1 and box[2] >= width - 1
        sides = is_full_width, box[1] <= 1, is_full_width, box[3] >= height - 1
        drawn = FaceGeometry(box[2] - box[0], box[3] - box[1]).get_face_ellipse(0, tilt=False)
        pixel_grid = face.compute_pixel_grid(grid.region)
        alpha[self._compute_distances(pixel_grid, drawn, sides) <= 1] = OPAQUE
        return _trim_transparent_border(grid.region, alpha)

    def _compute_distances(
        self, grid: Grid, ellipse: Ellipse, open_sides: Sequence[bool] = (False,) * 4
    ) -> ndarray:
        """Return each pixel's squared distance from the center, which is 1 on the outline."""
        x = _normalize_offsets(grid.x, ellipse.center.real, ellipse.radius_x, *open_sides[::2])
        y = _normalize_offsets(grid.y, ellipse.center.imag, ellipse.radius_y, *open_sides[1::2])
        if self.shape == "box":
            return np.maximum(x * x, y * y)
        scale = (1 - ellipse.correlation**2) ** -0.5
        distances = x * scale - y * (ellipse.correlation * scale)
        distances *= distances
        distances += y * y
        return distances


def _get_common_bounds(ellipses: list[Ellipse]) -> Ellipse:
    corners = [e.center + s * complex(e.radius_x, e.radius_y) for e in ellipses for s in (-1, 1)]
    x, y = sorted(point.real for point in corners), sorted(point.imag for point in corners)
    return Ellipse(complex(x[0] + x[-1], y[0] + y[-1]) / 2, (x[-1] - x[0]) / 2, (y[-1] - y[0]) / 2)


def _normalize_offsets(
    offsets: ndarray, center: float, radius: float, is_low_open: bool, is_high_open: bool
) -> ndarray:
    """Return offsets from `center` in units of `radius`, and 0 on a side that is open.

    A truncated face continues past the image edge, so the ellipse must not narrow toward it.
    """
    offsets = (offsets - center) / radius
    if is_low_open:
        offsets = np.maximum(offsets, 0)
    return np.minimum(offsets, 0) if is_high_open else offsets


def _convert_to_alpha(squared_distances: ndarray, outer_scale: float) -> ndarray:
    """Return a smoothstep that is `OPAQUE` up to a distance of 1, and 0 from `outer_scale`."""
    if outer_scale < 1 + 1e-6 or not squared_distances.size:
        return (squared_distances <= 1) * np.uint8(OPAQUE)
    gain = OPAQUE / (outer_scale**2 - 1)
    squared_distances -= 1  # It is overwritten, because it can have tens of megapixels.
    np.maximum(squared_distances, 0, out=squared_distances)
    return cv2.LUT(cv2.convertScaleAbs(squared_distances, alpha=gain), _SMOOTHSTEP)


def _trim_transparent_border(region: Region, alpha: ndarray) -> tuple[Region, ndarray]:
    """The cell size follows the patch, so the patch must be the mask's bounding rectangle."""
    rows, columns = region
    assert isinstance(columns, ndarray)
    if not alpha.any():
        return (rows, columns[:0]), alpha[:, :0]
    left, top, width, height = cv2.boundingRect(alpha)
    rows = slice(rows.start + top, rows.start + top + height)
    return (rows, columns[left : left + width]), alpha[top : top + height, left : left + width]
