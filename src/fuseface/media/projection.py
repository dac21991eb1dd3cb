"""The geometry of equirectangular (360°) images. Angles are in radians.

A face's box in such an image is centered on the face, and its center is inside the image. Its
height and width are the face's extents in latitude and longitude, so it is not clipped: across the
seam x1 < 0 or x2 > width, and over a pole y1 < 0 or y2 > height and the box spans 360°.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from numpy import ndarray

from fuseface import box_ops

_MAX_REMAP_WIDTH = 32766
"""The widest source that `cv2.remap` accepts."""
_STRIP_PIXEL_COUNT = 1 << 20
"""Pixels of a view that are rendered at once, which bounds the memory of the coordinate maps."""


@dataclass(frozen=True)
class Equirectangular:
    """The part of the sphere that an image shows, at any resolution. By default, all of it.

    Longitude is 0 at the left edge and grows with x. Latitude is positive above the horizon.
    """

    longitude_span: float = math.tau
    top_latitude: float = math.pi / 2
    bottom_latitude: float = -math.pi / 2

    @property
    def has_seam(self) -> bool:
        """Whether the left and right edges adjoin."""
        return self.longitude_span >= math.tau

    def get_pixel_angles(self, width: int, height: int) -> ndarray:
        """Return the (2,) change in longitude per column and in latitude per row."""
        latitude_span = self.top_latitude - self.bottom_latitude
        return np.array([self.longitude_span / width, -latitude_span / height], np.float32)

    def pixels_to_angles(self, points: ndarray, width: int, height: int) -> ndarray:
        """Convert (..., 2) x, y to longitude, latitude."""
        origin = np.array([0, self.top_latitude], np.float32)
        return points * self.get_pixel_angles(width, height) + origin

    def angles_to_pixels(self, angles: ndarray, width: int, height: int) -> ndarray:
        """Convert (..., 2) longitude, latitude to x, y."""
        origin = np.array([0, self.top_latitude], np.float32)
        return (angles - origin) / self.get_pixel_angles(width, height)

    def boxes_to_ellipses(self, boxes: ndarray, width: int, height: int) -> tuple[ndarray, ndarray]:
        """Convert (..., 4) boxes to ellipses on the sphere.

        Returns:
            The (..., 2) centers as longitude, latitude, and the (..., 2) horizontal and vertical
            angular radii.
        """
        centers = self.pixels_to_angles(box_ops.get_centers(boxes), width, height)
        extents = np.abs(box_ops.get_sizes(boxes) * self.get_pixel_angles(width, height)) / 2
        half_longitude, vertical = extents[..., 0], extents[..., 1]
        horizontal = np.arcsin(
            np.sin(np.minimum(half_longitude, np.pi / 2)) * np.abs(np.cos(centers[..., 1]))
        )
        contains_pole = half_longitude >= np.pi / 2
        horizontal = np.where(contains_pole, np.maximum(horizontal, vertical), horizontal)
        return centers, np.stack([horizontal, vertical], -1)

    def caps_to_boxes(self, centers: ndarray, radii: ndarray, width: int, height: int) -> ndarray:
        """Return the (N, 4) boxes of spherical caps with (N, 2) `centers` and (N,) `radii`."""
        extents = np.stack([get_half_longitude(centers[:, 1], radii), radii], -1)
        sizes = 2 * extents / np.abs(self.get_pixel_angles(width, height))
        return box_ops.cxcywh_to_xyxy(self.angles_to_pixels(centers, width, height), sizes)


def get_half_longitude(latitude: ndarray | float, radius: ndarray | float) -> ndarray:
    """Return half the longitude range of a spherical cap: pi if it contains a pole."""
    ratio = np.sin(radius) / np.maximum(np.cos(latitude), 1e-9)
    contains_pole = np.abs(latitude) + radius >= np.pi / 2
    return np.where(contains_pole, np.pi, np.arcsin(np.minimum(ratio, 1)))


def wrap_longitude(longitude: ndarray, center: ndarray | float) -> ndarray:
    """Return the equivalent longitudes within pi of `center`."""
    return longitude - math.tau * np.round((longitude - center) / math.tau)


class StereographicView(NamedTuple):
    """A square view of the sphere with north up. It is conformal, so faces keep their shape.

    A direction at angle θ from the view's center is `2 * focal_length * tan(θ / 2)` pixels from it.
    """

    longitude: float
    latitude: float
    focal_length: float = 1.0
    """Pixels per radian at the center."""
    size: int = 0
    """The side in pixels. With 0, coordinates are relative to the center."""

    @classmethod
    def from_cap(
        cls, longitude: float, latitude: float, radius: float, focal_length: float
    ) -> StereographicView:
        """Return the smallest view that contains the cap of angular `radius`, in 0..pi."""
        size = math.ceil(2 * focal_length * get_stereographic_radius(radius))
        return cls(longitude, latitude, focal_length, size)

    def project(self, longitude: ndarray, latitude: ndarray) -> tuple[ndarray, ndarray]:
        """Return the x and y of directions in the view. The arguments broadcast."""
        sine, cosine = math.sin(self.latitude), math.cos(self.latitude)
        right = np.cos(latitude) * np.sin(longitude - self.longitude)
        level = np.cos(latitude) * np.cos(longitude - self.longitude)
        down = sine * level - cosine * np.sin(latitude)
        forward = cosine * level + sine * np.sin(latitude)
        scale = 2 * self.focal_length / np.maximum(1 + forward, 1e-6)
        return right * scale + self.size / 2, down * scale + self.size / 2

    def unproject(self, x: ndarray, y: ndarray) -> tuple[ndarray, ndarray]:
        """Return the longitude and latitude of points of the view. The arguments broadcast."""
        sine, cosine = math.sin(self.latitude), math.cos(self.latitude)
        right, down = ((value - self.size / 2) / self.focal_length for value in (x, y))
        forward = 1 - right**2 / 4 - down**2 / 4
        level, up = cosine * forward + sine * down, sine * forward - cosine * down
        longitude = self.longitude + np.arctan2(right, level)
        return longitude, np.arctan2(up, np.sqrt(right**2 + level**2))

    def render(self, image: ndarray, projection: Equirectangular) -> ndarray:
        """Resample an (H, W, 3) `image` to (size, size, 3), with black where it shows nothing."""
        height, width = image.shape[:2]
        if width > _MAX_REMAP_WIDTH:
            width = _MAX_REMAP_WIDTH
            image = cv2.resize(image, (width, height))
        column_angle, row_angle = projection.get_pixel_angles(width, height)
        coordinates = np.arange(self.size, dtype=np.float32) + 0.5
        view = np.empty((self.size, self.size, 3), image.dtype)
        row_count = max(_STRIP_PIXEL_COUNT // self.size, 1)
        for top in range(0, self.size, row_count):
            rows = slice(top, top + row_count)
            longitude, latitude = self.unproject(coordinates, coordinates[rows, None])
            x = wrap_longitude(longitude, projection.longitude_span / 2) / column_angle
            y = (latitude - projection.top_latitude) / row_angle
            # OpenCV's pixel centers are at integers. Rows are clamped, so only columns wrap.
            maps = x - 0.5, (y - 0.5).clip(0, height - 1)
            view[rows] = cv2.remap(image, *maps, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)
            if projection != Equirectangular():
                view[rows][
                    (np.abs(x - width / 2) > width / 2 + 1) | (y < -1) | (y > height + 1)
                ] = 0
        return view


def get_stereographic_radius(angle: ndarray | float) -> ndarray:
    """Return the distance from a view's center at a focal length of 1, for an angle in 0..pi."""
    return 2 * np.tan(np.divide(angle, 2))
