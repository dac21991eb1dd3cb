"""The pixels around a face, with coordinates in which the face is undistorted."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from fuseface.editing.face_geometry import Ellipse, FaceGeometry
from fuseface.media.projection import Equirectangular, StereographicView, get_half_longitude

TRUNCATION_TOLERANCE = 0.08
"""A box within this fraction of its size from an image edge is taken as truncated by the edge."""

type Region = tuple[slice, slice | ndarray]
"""Rows and columns. The columns are an index array in a 360° image, where they can wrap."""
type Landmarks = Sequence[Sequence[float]] | None


class Grid(NamedTuple):
    """A region, and the float32 offsets of its pixels from the face's center. They broadcast."""

    region: Region
    x: ndarray
    y: ndarray


class PlanarFace:
    """A face in an ordinary image of `width`×`height` pixels."""

    def __init__(self, box: Sequence[float], landmarks: Landmarks, width: int, height: int) -> None:
        self._box, self._width, self._height = box, width, height
        self.geometry = FaceGeometry.from_landmarks(box[2] - box[0], box[3] - box[1], landmarks)

    def compute_grid(self, ellipses: Sequence[Ellipse]) -> Grid:
        """Return the pixels in the bounds of `ellipses`."""
        left, top, right, bottom = self._box
        columns, x = _get_span(
            (left + right) / 2,
            min(ellipse.center.real - ellipse.radius_x for ellipse in ellipses),
            max(ellipse.center.real + ellipse.radius_x for ellipse in ellipses),
            self._width,
        )
        rows, y = _get_span(
            (top + bottom) / 2,
            min(ellipse.center.imag - ellipse.radius_y for ellipse in ellipses),
            max(ellipse.center.imag + ellipse.radius_y for ellipse in ellipses),
            self._height,
        )
        return Grid((rows, columns), x, y[:, None])

    def find_truncated_sides(self) -> tuple[bool, bool, bool, bool]:
        """Return whether the face continues past the left, top, right and bottom image edges."""
        left, top, right, bottom = self._box
        tolerance_x = 1 + TRUNCATION_TOLERANCE * (right - left)
        tolerance_y = 1 + TRUNCATION_TOLERANCE * (bottom - top)
        return (
            left <= tolerance_x,
            top <= tolerance_y,
            right >= self._width - tolerance_x,
            bottom >= self._height - tolerance_y,
        )


class SphericalFace:
    """A face in a 360° image. Its coordinates are azimuthal equidistant, in units of one row."""

    def __init__(
        self,
        box: Sequence[float],
        landmarks: Landmarks,
        width: int,
        height: int,
        projection: Equirectangular,
    ) -> None:
        self._box, self._width, self._height, self._projection = box, width, height, projection
        center, radii = projection.boxes_to_ellipses(np.array(box), width, height)
        self._view = StereographicView(*center.tolist())
        pixel_angles = np.abs(projection.get_pixel_angles(width, height))
        self._column_angle, self._row_angle = pixel_angles.tolist()
        if landmarks is not None:
            landmarks = np.stack(self._project(*np.array(landmarks).T), -1).tolist()
        box_width, box_height = (2 * radii / self._row_angle).tolist()
        self.geometry = FaceGeometry.from_landmarks(box_width, box_height, landmarks)

    def compute_grid(self, ellipses: Sequence[Ellipse]) -> Grid:
        """Return the pixels of a spherical cap that contains the box and the ellipses' bounds."""
        radius = max(abs(e.center) + math.hypot(e.radius_x, e.radius_y) for e in ellipses)
        angle = min(radius * self._row_angle, math.pi / 2)
        half_longitude = get_half_longitude(self._view.latitude, angle)
        left, top, right, bottom = self._box
        reach_x = max(float(half_longitude) / self._column_angle, (right - left + 1) / 2)
        reach_y = max(radius, (bottom - top + 1) / 2)
        column_count = min(math.ceil(2 * reach_x) + 2, self._period)
        columns = np.arange(column_count) + round((left + right - column_count) / 2)
        columns = columns[columns % self._period < self._width]
        rows, _ = _get_span((top + bottom) / 2, -reach_y, reach_y, self._height)
        y = np.arange(rows.start, rows.stop, dtype=np.float32)[:, None] + 0.5
        offsets = self._project(columns.astype(np.float32) + 0.5, y)
        return Grid((rows, columns % self._period), *offsets)

    def compute_pixel_grid(self, region: Region) -> Grid:
        """Return the offsets of a region of `compute_grid` in the image's own, distorted pixels."""
        left, top, right, bottom = self._box
        x = np.arange(self._width, dtype=np.float32)[region[1]] + (0.5 - (left + right) / 2)
        y = np.arange(self._height, dtype=np.float32)[region[0]] + (0.5 - (top + bottom) / 2)
        return Grid(region, x - self._period * np.round(x / self._period), y[:, None])

    @property
    def _period(self) -> int:
        return round(math.tau / self._column_angle)

    def _project(self, x: ndarray, y: ndarray) -> tuple[ndarray, ndarray]:
        latitude = self._projection.top_latitude - y * self._row_angle
        view_x, view_y = self._view.project(x * self._column_angle, latitude)
        half_distance = np.sqrt(view_x**2 + view_y**2) / 2 + 1e-9
        scale = np.arctan(half_distance) / (half_distance * self._row_angle)
        return view_x * scale, view_y * scale


def locate_face(
    box: Sequence[float],
    landmarks: Landmarks,
    width: int,
    height: int,
    projection: Equirectangular | None = None,
) -> PlanarFace | SphericalFace:
    """Return a face of an image of `width`×`height` pixels."""
    if projection:
        return SphericalFace(box, landmarks, width, height, projection)
    return PlanarFace(box, landmarks, width, height)


def _get_span(center: float, low: float, high: float, limit: int) -> tuple[slice, ndarray]:
    """Return the pixels in 0..`limit` from `center + low` to `center + high`, and their offsets."""
    start = math.floor(min(max(center + low, 0), limit))
    stop = math.ceil(min(max(center + high, 0), limit))
    return slice(start, stop), np.arange(start, stop, dtype=np.float32) + (0.5 - center)
