"""Fixed images, and the detections recorded on them.

After replacing a built-in model, record it again: `python tests/recorded_detections.py fast`.
"""

import json
import sys
from functools import cache
from pathlib import Path

import cv2
import numpy as np

from fuseface import Detector, Faces, read_image

DATA_DIRECTORY = Path(__file__).parent / "detection/data"
THRESHOLDS = (0.05, 0.5)


@cache
def make_images():
    portrait = read_image(Path(__file__).parent.parent / "examples/astronaut.jpg")
    head = portrait[20:220, 125:325]

    def paste_heads(width, height, sizes):
        image = cv2.resize(portrait[256:], (width, height))
        lefts = np.cumsum([0, *sizes[:-1]])
        for index, (left, size) in enumerate(zip(lefts, sizes, strict=True)):
            top = 37 * index % (height - size)
            resized = cv2.resize(head, (size, size), interpolation=cv2.INTER_AREA)
            image[top : top + size, left : left + size] = resized
        return image

    return {
        "plain": portrait,
        "rotated": cv2.warpAffine(portrait, cv2.getRotationMatrix2D((256, 256), 70, 1), (512, 512)),
        "small_faces": paste_heads(480, 240, range(22, 58, 3)),
        "mid_sized": paste_heads(1000, 700, [36, 60, 150, 600]),
        "over_2_megapixels": paste_heads(2000, 1200, [30, 40, 48, 56, 70, 300, 1100]),
    }


def load_recording(name):
    """Map each image's name, and then each threshold, to its faces."""
    recording = json.loads((DATA_DIRECTORY / f"{name}.json").read_text())
    return {
        image_name: {float(threshold): parse_faces(rows) for threshold, rows in results.items()}
        for image_name, results in recording.items()
    }


def parse_faces(rows):
    rows = np.array([row.split() for row in rows], float).reshape(-1, 15)
    return Faces(rows[:, 1:5], rows[:, 0], rows[:, 5:].reshape(-1, 5, 2))


def format_faces(faces):
    """One line for each face: its score, box and landmarks."""
    return [
        f"{face.score:.4f} " + " ".join(f"{x:.1f}" for x in (*face.box, *face.landmarks.flat))
        for face in faces
    ]


def record_detections(model):
    detector = Detector(model)
    recording = {
        name: {t: format_faces(detector.with_threshold(t).detect(image)) for t in THRESHOLDS}
        for name, image in make_images().items()
    }
    (DATA_DIRECTORY / f"{Path(model).stem}.json").write_text(json.dumps(recording, indent=1) + "\n")


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        record_detections(argument)
