"""Whether dlib's face recognizer matches redacted LFW faces to their originals.

It needs the packages `dlib-bin` and `face-recognition-models`, which holds dlib's CC0 weights.
"""

import io
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import cv2
import numpy as np
from numpy import ndarray
from PIL import Image

from benchmarks.options import DataDirectory
from fuseface import BLUR_THRESHOLD, Detector, Faces, blur, box_ops, read_image
from fuseface.evaluation.markdown_table import MarkdownTable

MATCH_DISTANCE = 0.6
"""dlib's documented threshold on the Euclidean distance between two descriptors."""
_FAINT_OVERLAY = np.full((8, 8, 4), (255, 200, 0, 25), np.uint8)


def _recompress_image(image: ndarray, _: Faces) -> ndarray:
    file = io.BytesIO()
    Image.fromarray(image).save(file, "JPEG", quality=50)
    return read_image(file.getvalue())


_EDITS: dict[str, Callable[[ndarray, Faces], ndarray]] = {
    "control: JPEG at quality 50": _recompress_image,
    "control: Gaussian blur, sigma 3 px": lambda image, _: cv2.GaussianBlur(image, (0, 0), 3),
    "blur": blur,
    "pixelate": partial(blur, style="pixelate"),
    "fill": partial(blur, style="fill"),
    "blur, hard edge": partial(blur, feather=0),
    "blur, head": partial(blur, cover="head"),
    "blur, overlay at 10% opacity": partial(blur, overlay=_FAINT_OVERLAY),
}


def recognition(data: DataDirectory, count: int = 300) -> None:
    """Match each edited photo with the originals of `count` people in LFW.

    An edited face is aligned by its original's landmarks, which favors the recognizer.
    """
    import dlib

    package = find_spec("face_recognition_models")  # Importing it needs the removed pkg_resources.
    if not (package and package.origin):
        raise ModuleNotFoundError("install face-recognition-models for dlib's weights")
    weights = Path(package.origin).with_name("models")
    predict_shape = dlib.shape_predictor(str(weights / "shape_predictor_5_face_landmarks.dat"))
    network = dlib.face_recognition_model_v1(
        str(weights / "dlib_face_recognition_resnet_model_v1.dat")
    )
    people = sorted(path for path in (data / "lfw").iterdir() if path.is_dir())[:count]
    detector, descriptors = Detector(threshold=BLUR_THRESHOLD, threads=1), []
    for person in people:
        image = read_image(min(person.glob("*.jpg")))
        faces = detector.detect(image)
        box = faces.boxes[box_ops.find_central_box(faces.boxes, *image.shape[1::-1])]
        shape = predict_shape(image, dlib.rectangle(*map(int, box)))
        versions = [image, *(edit(image, faces) for edit in _EDITS.values())]
        chips = [dlib.get_face_chip(version, shape) for version in versions]
        descriptors.append([np.array(each) for each in network.compute_face_descriptor(chips)])

    originals, *edited = np.array(descriptors).swapaxes(0, 1)
    table = MarkdownTable(f"dlib's recognizer on {len(people)} people of LFW", decimals=2)
    is_same_person = np.eye(len(people), dtype=bool)
    for row, probes in zip(_EDITS, edited, strict=True):
        distances = np.linalg.norm(probes[:, None] - originals, axis=2)
        is_match = distances < MATCH_DISTANCE
        table[row, "matched to the original"] = int(is_match[is_same_person].sum())
        table[row, "%"] = 100 * is_match[is_same_person].mean()
        table[row, "matched to another, % of pairs"] = 100 * is_match[~is_same_person].mean()
        table[row, "original ranked first, %"] = 100 * np.mean(
            distances.argmin(1) == np.arange(len(people))
        )
    table.show()
