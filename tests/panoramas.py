"""Synthetic 360° images. Gnomonic projection keeps them independent of the code under test."""

import cv2
import numpy as np
from support import read_portrait

PANORAMA_XMP = b"""<x:xmpmeta xmlns:x="adobe:ns:meta/">
<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<rdf:Description xmlns:GPano="http://ns.google.com/photos/1.0/panorama/"
GPano:ProjectionType="equirectangular" GPano:PoseHeadingDegrees="90"/></rdf:RDF></x:xmpmeta>"""
VIEW_FACE = np.array([83, 72, 172, 185], np.float32)
"""The face's box in the result of `render_view`."""
_VIEW_SIZE = 256
_FOCAL_LENGTH = 250


def make_panorama(longitude, latitude, width=1024):
    """Return a gray sphere with one face, at degrees from the image center."""
    y, x = np.mgrid[: width // 2, :width] + 0.5
    pixel_longitude, pixel_latitude = (x / width - 0.5) * 2 * np.pi, (0.25 - y / width) * 2 * np.pi
    directions = _get_direction(pixel_longitude, pixel_latitude) @ _get_axes(longitude, latitude).T
    depth = np.maximum(directions[..., 2:], 1e-3)
    points = directions[..., :2] / depth * _FOCAL_LENGTH + _VIEW_SIZE / 2 - 0.5
    view = np.pad(read_portrait()[:248, 97:353], [(8, 0), (0, 0), (0, 0)], "edge")
    return cv2.remap(view, points.astype(np.float32), None, cv2.INTER_LINEAR, borderValue=[128] * 3)


def render_view(panorama, longitude, latitude):
    """Return what a 360° viewer shows in that direction: the inverse of `make_panorama`."""
    y, x = (np.mgrid[:_VIEW_SIZE, :_VIEW_SIZE] + 0.5 - _VIEW_SIZE / 2) / _FOCAL_LENGTH
    right, up, forward = (np.dstack([x, y, np.ones_like(x)]) @ _get_axes(longitude, latitude)).T
    height, width = panorama.shape[:2]
    column = (np.arctan2(right, forward).T / (2 * np.pi) + 0.5) * width - 0.5
    row = (0.5 - np.arctan2(up, np.hypot(right, forward)).T / np.pi) * height - 0.5
    points = np.dstack([column, row.clip(0, height - 1)]).astype(np.float32)
    return cv2.remap(panorama, points, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)


def _get_direction(longitude, latitude):
    radius = np.cos(latitude)
    return np.stack([radius * np.sin(longitude), np.sin(latitude), radius * np.cos(longitude)], -1)


def _get_axes(longitude, latitude):
    """Return the right, down and forward unit vectors of a view, as rows."""
    longitude, latitude = np.radians([longitude, latitude])
    return np.array(
        [
            _get_direction(longitude + np.pi / 2, 0.0),
            _get_direction(longitude, latitude - np.pi / 2),
            _get_direction(longitude, latitude),
        ]
    )
