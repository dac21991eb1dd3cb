"""Detection in equirectangular (360°) images, across the seam and near the poles.

The image is searched with wrapped padding, and each pole in a stereographic view. The detections
are merged on the sphere. `media/projection.py` defines the boxes that result.
"""

import math
from collections.abc import Callable

import cv2
import numpy as np
from numpy import ndarray

from fuseface import box_ops
from fuseface.faces import Faces
from fuseface.media.projection import Equirectangular, StereographicView, wrap_longitude

SEAM_PADDING = math.radians(40)
"""Longitude repeated on each side. A face of twice this width is whole in the padded image."""
POLAR_VIEW_RADIUS = math.radians(60)
"""The angle from a pole to the edge of its view."""
POLAR_LATITUDE = math.radians(45)
"""Beyond this latitude a polar view's detection takes precedence over the image's."""
DUPLICATE_RADIUS_FRACTION = 0.4
"""A detection is a duplicate if this fraction of its radius lies inside a preferred detection."""

type DetectFunction = Callable[[ndarray], Faces]


def detect_panorama(detect: DetectFunction, image: ndarray, projection: Equirectangular) -> Faces:
    """Return the faces of an equirectangular image, by descending score.

    Args:
        detect: Detects faces in an (H, W, 3) uint8 RGB array, such as `Detector.detect`.
        image: (H, W, 3) uint8 RGB.
        projection: The part of the sphere that `image` shows.
    """
    height, width = image.shape[:2]
    groups = [_detect_across_seam(detect, image, projection)]
    for sign, latitude in ((1, projection.top_latitude), (-1, projection.bottom_latitude)):
        if sign * latitude > POLAR_LATITUDE:
            groups.append(_detect_near_pole(detect, image, projection, sign * math.pi / 2))
    faces = Faces(
        np.concatenate([group.boxes for group in groups]),
        np.concatenate([group.scores for group in groups]),
        np.concatenate([group.landmarks for group in groups]),
    )
    centers, radii = projection.boxes_to_ellipses(faces.boxes, width, height)
    is_from_polar_view = np.arange(len(faces)) >= len(groups[0])
    is_preferred = is_from_polar_view == (np.abs(centers[:, 1]) > POLAR_LATITUDE)
    order = np.lexsort((-faces.scores, ~is_preferred))
    faces = faces[order[_suppress_duplicates(centers[order], radii[order].max(1))]]
    return faces[np.argsort(-faces.scores, kind="stable")]


def _detect_across_seam(
    detect: DetectFunction, image: ndarray, projection: Equirectangular
) -> Faces:
    if not projection.has_seam:
        return detect(image)
    width = image.shape[1]
    padding = round(width * SEAM_PADDING / math.tau)
    faces = detect(cv2.copyMakeBorder(image, 0, 0, padding, padding, cv2.BORDER_WRAP))
    center_x = box_ops.get_centers(faces.boxes)[:, 0] - padding
    offsets = np.stack([center_x % width - center_x - padding, np.zeros(len(faces))], -1)
    faces = Faces(
        faces.boxes + np.tile(offsets, 2), faces.scores, faces.landmarks + offsets[:, None]
    )
    # A face in the outer half of the padding may be truncated, and is whole at the other edge.
    return faces[np.abs(center_x - width / 2) < (width + padding) / 2]


def _detect_near_pole(
    detect: DetectFunction, image: ndarray, projection: Equirectangular, pole_latitude: float
) -> Faces:
    height, width = image.shape[:2]
    focal_length = float(1 / np.abs(projection.get_pixel_angles(width, height)).max())
    view = StereographicView.from_cap(0, pole_latitude, POLAR_VIEW_RADIUS, focal_length)
    faces = detect(view.render(image, projection))

    # A circle in the view is a cap on the sphere. Its diameter along the meridian gives the cap.
    view_centers = box_ops.get_centers(faces.boxes)
    distances = np.linalg.norm(view_centers - view.size / 2, axis=1)
    view_radii = box_ops.get_sizes(faces.boxes).max(1) / 2
    near, far = (
        2 * np.arctan((distances + offset) / (2 * focal_length))
        for offset in (-view_radii, view_radii)
    )
    longitude = wrap_longitude(view.unproject(*view_centers.T)[0], projection.longitude_span / 2)
    latitude = pole_latitude - np.copysign((near + far) / 2, pole_latitude)
    centers = np.stack([longitude, latitude], -1)
    boxes = projection.caps_to_boxes(centers, (far - near) / 2, width, height)

    angles = np.stack(view.unproject(faces.landmarks[..., 0], faces.landmarks[..., 1]), -1)
    angles[..., 0] = wrap_longitude(angles[..., 0], longitude[:, None])
    faces = Faces(boxes, faces.scores, projection.angles_to_pixels(angles, width, height))
    is_inside = (np.abs(box_ops.get_centers(boxes) / (width, height) - 0.5) <= 0.5).all(1)
    return faces[is_inside & (near + far < 2 * POLAR_VIEW_RADIUS)]


def _suppress_duplicates(centers: ndarray, radii: ndarray) -> ndarray:
    """Return the (N,) keep mask of greedy NMS on caps that are sorted by descending priority."""
    longitude, latitude = centers.astype(np.float64).T
    directions = np.stack(
        [
            np.cos(latitude) * np.sin(longitude),
            np.cos(latitude) * np.cos(longitude),
            np.sin(latitude),
        ],
        -1,
    )
    keep_mask = np.ones(len(radii), bool)
    for index in range(len(radii)):
        if keep_mask[index]:
            later = slice(index + 1, None)
            distances = np.arccos((directions[later] @ directions[index]).clip(-1, 1))
            keep_mask[later] &= distances + DUPLICATE_RADIUS_FRACTION * radii[later] > radii[index]
    return keep_mask
