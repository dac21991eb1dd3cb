"""A measure of how sharp each face is."""

import cv2
import numpy as np
from numpy import ndarray

from fuseface.editing.cropping import Cropper
from fuseface.faces import FacesLike, as_faces
from fuseface.media.image_reader import ImageLike, read_image_with_projection
from fuseface.media.pyramid import Pyramid

_PATCH_SIZE = 128
"""Every face is resampled to this side, so that blur counts relative to the face's size."""
_INTERIOR = np.s_[24:-8, 16:-16]
"""The part of the patch that holds little hair and background."""
_BAND_SIGMAS = 1.0, 2.0
"""Of the band-pass filter, in patch pixels. The first one suppresses noise."""
_CONTRAST_FLOOR = 1.0
"""In gray levels. It keeps quantization noise in a flat patch from counting as detail."""
_FULL_SCALE_RATIO = 0.25
"""The ratio of fine detail to contrast that gives a sharpness of 1."""


def measure_sharpness(image: ImageLike, faces: FacesLike) -> ndarray:
    """Return each face's sharpness, as (N,) float32 in 0..1.

    It is the ratio of fine detail to contrast with the face resampled to 128 px, so it depends
    little on exposure, or on resolution above that size. Defocus, motion blur and a smaller face
    lower it. A box outside the image gives 0.

    Args:
        image: A path, a file's bytes, a PIL image or an array.
        faces: `Faces`, one `Face`, or a list of them.
    """
    pixels, projection = read_image_with_projection(image)
    pyramid, cropper, faces = Pyramid(pixels), Cropper(margin=0), as_faces(faces)
    sharpness = np.zeros(len(faces), np.float32)
    for index, face in enumerate(faces):
        try:
            patch = cropper.crop_face(pyramid, face, projection)
        except ValueError:
            continue
        sharpness[index] = _measure_patch_sharpness(patch)
    return sharpness


def _measure_patch_sharpness(patch: ndarray) -> float:
    gray: ndarray = cv2.cvtColor(patch, cv2.COLOR_RGB2GRAY).astype(np.float32)
    interpolation = cv2.INTER_AREA if min(gray.shape) >= _PATCH_SIZE else cv2.INTER_CUBIC
    gray = cv2.resize(gray, (_PATCH_SIZE, _PATCH_SIZE), interpolation=interpolation)
    fine, coarse = (cv2.GaussianBlur(gray, (0, 0), sigma)[_INTERIOR] for sigma in _BAND_SIGMAS)
    ratio = (fine - coarse).std() / (fine.std() + _CONTRAST_FLOOR)
    return min(float(ratio) / _FULL_SCALE_RATIO, 1.0)
