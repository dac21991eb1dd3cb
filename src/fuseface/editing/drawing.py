"""Drawing boxes, landmarks and scores."""

import cv2
import numpy as np
from numpy import ndarray

from fuseface import box_ops
from fuseface.faces import Face, Faces, FacesLike, as_faces
from fuseface.media.image_reader import ImageLike, read_image_with_projection
from fuseface.media.projection import Equirectangular

_BOX_COLOR = (40, 230, 90)
_EYE_COLOR, _NOSE_COLOR, _MOUTH_COLOR = (60, 200, 255), (255, 220, 40), (255, 90, 120)
_LANDMARK_COLORS = (_EYE_COLOR, _EYE_COLOR, _NOSE_COLOR, _MOUTH_COLOR, _MOUTH_COLOR)
_FONT = cv2.FONT_HERSHEY_SIMPLEX
_MIN_LABELED_SIZE = 24
"""A smaller face, in pixels, gets only its box."""


def draw(image: ImageLike, faces: FacesLike) -> ndarray:
    """Return a copy of the image, as (H, W, 3) uint8 RGB, with boxes, landmarks and scores.

    Args:
        image: A path, a file's bytes, a PIL image or an array.
        faces: A face with a track is labeled with the track instead of the score.
    """
    pixels, projection = read_image_with_projection(image)
    return draw_faces(pixels, as_faces(faces), projection)


def draw_faces(pixels: ndarray, faces: Faces, projection: Equirectangular | None = None) -> ndarray:
    """Return a copy of (H, W, 3) uint8 RGB `pixels` with the faces drawn, wrapped at a seam."""
    canvas = pixels.copy()
    width = canvas.shape[1]
    for face in faces[::-1]:
        if not projection:
            _draw_face(canvas, face, float(box_ops.get_rms_sizes(face.box)))
            continue
        for offset in (-width, 0, width) if projection.has_seam else (0,):
            shift = np.array([offset, 0])
            shifted = face._replace(
                box=face.box + np.tile(shift, 2), landmarks=face.landmarks + shift
            )
            _draw_face(canvas, shifted, float(box_ops.get_sizes(face.box)[1]))
    return canvas


def _draw_face(canvas: ndarray, face: Face, face_size: float) -> None:
    """Draw in place, with lines and text in proportion to `face_size` in pixels."""
    left, top, right, bottom = face.box.round().astype(int).tolist()
    thickness = max(round(min(max(canvas.shape) / 400, face_size / 16)), 1, round(face_size / 80))
    cv2.rectangle(canvas, (left, top), (right, bottom), _BOX_COLOR, thickness)
    if face_size < _MIN_LABELED_SIZE:
        return
    if np.isfinite(face.landmarks).all():
        radius = max(round(face_size / 45), 1)
        for point, color in zip(face.landmarks.astype(int).tolist(), _LANDMARK_COLORS, strict=True):
            cv2.circle(canvas, point, radius, color, cv2.FILLED, cv2.LINE_AA)
    label = f"{face.score:.2f}" if face.track is None else f"#{face.track}"
    font_scale, font_thickness = max(face_size / 220, 0.35), max(round(face_size / 160), 1)
    (text_width, text_height), descent = cv2.getTextSize(label, _FONT, font_scale, font_thickness)
    label_bottom = max(top, text_height + descent)
    corners = (left, label_bottom - text_height - descent), (left + text_width + 2, label_bottom)
    cv2.rectangle(canvas, *corners, _BOX_COLOR, cv2.FILLED)
    origin = left + 1, label_bottom - descent // 2 - 1
    cv2.putText(canvas, label, origin, _FONT, font_scale, (0, 0, 0), font_thickness, cv2.LINE_AA)
