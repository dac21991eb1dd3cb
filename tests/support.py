"""Shared test utilities. They need only the base dependencies, so they import no PyTorch."""

import json
import os
import subprocess
import sys
from functools import cache
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from fuseface import box_ops

ROOT = Path(__file__).parent.parent
PORTRAIT = ROOT / "examples/astronaut.jpg"
PORTRAIT_FACE = np.array([180, 64, 269, 177], np.float32)
"""Model-labelled."""
FUSEFACE = [sys.executable, "-m", "fuseface"]
_DATA_DIRECTORY = Path(os.environ.get("FUSEFACE_TEST_DATA", ROOT.parent / "shared/data"))


def require_dataset(name):
    if not (_DATA_DIRECTORY / name).exists():
        pytest.skip(f"needs {name} under FUSEFACE_TEST_DATA")
    return _DATA_DIRECTORY / name


def list_camera_images():
    """The synthetic motion photo holds only a thumbnail, so it does not decode."""
    return [path for path in require_dataset("formats").glob("*/*.*") if "synth" not in path.name]


def read_portrait():
    return np.array(Image.open(PORTRAIT))


def run_cli(*arguments, status=0, prefix=(), **options):
    command = [*prefix, *FUSEFACE, *map(str, arguments)]
    process = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert process.returncode == status, process.stderr
    assert "Traceback" not in process.stderr
    return process


def parse_json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def assert_same_faces(actual, expected, iou_threshold=0.9):
    assert len(actual) == len(expected)
    assert (
        box_ops.compute_iou(actual.boxes[:, None], expected.boxes).max(1, initial=0)
        >= iou_threshold
    ).all()


def measure_sharpness(image, box):
    """The mean second difference of the pixels in the middle of a box: near 0 once blurred."""
    left, top, right, bottom = box_ops.cxcywh_to_xyxy(
        box_ops.get_centers(box), box_ops.get_sizes(box) * 0.7
    )
    patch = image[int(top) : int(bottom), int(left) : int(right)].astype(float)
    return np.abs(np.diff(patch, 2, axis=0)).mean()


def get_netns_prefix():
    """A prefix that runs a command in a network namespace with no route out."""
    if not _has_network_namespaces():
        pytest.skip("needs Linux network namespaces, and iproute2")
    return _NETNS_PREFIX


_NETNS_PREFIX = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


@cache
def _has_network_namespaces():
    try:
        return subprocess.run([*_NETNS_PREFIX, "true"], capture_output=True).returncode == 0
    except FileNotFoundError:
        return False


def make_labelled_directory(directory, count):
    """Each image holds the portrait twice. Only one is labelled; the other is a false positive."""
    directory.mkdir()
    rows = ["file,x1,y1,x2,y2"]
    for index in range(count):
        scale = 0.4 + 0.3 * index / count
        image = np.hstack([read_portrait()[:256, :320], read_portrait()[255::-1, 130:320]])
        Image.fromarray(cv2.resize(image, None, fx=scale, fy=scale)).save(
            directory / f"{index}.jpg"
        )
        rows.append(",".join([f"{index}.jpg", *map(str, PORTRAIT_FACE * scale)]))
    (directory / "labels.csv").write_text("\n".join(rows))
    return directory


def assert_close_to_recording(actual, expected, threshold, score_tolerance=0.05):
    """Allow for the rounding of other CPUs, which can move a score across the threshold."""
    for faces, others in ((actual, expected), (expected, actual)):
        for face in faces[faces.scores >= threshold + score_tolerance]:
            ious = box_ops.compute_iou(face.box, others.boxes)
            assert ious.max(initial=0) >= 0.9, face
            match, size = others[ious.argmax()], box_ops.get_rms_sizes(face.box)
            assert abs(face.score - match.score) <= score_tolerance, (face, match)
            np.testing.assert_allclose(face.landmarks, match.landmarks, atol=0.5 + 0.03 * size)
