"""Inputs and an API client for the tests of `fuseface review`."""

import io
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from fastapi.testclient import TestClient
from PIL import Image
from support import PORTRAIT_FACE, parse_json_lines, read_portrait

from fuseface import box_ops
from fuseface.batch.face_source import DetectorOptions
from fuseface.web.editor.lifecycle import open_review
from fuseface.web.editor.session import ReviewOptions
from fuseface.web.review import create_review_app

LEFT_FACE = PORTRAIT_FACE - (100, 0, 100, 0)
RIGHT_FACE = PORTRAIT_FACE + np.array([140, 0, 140, 0])
BLANK_BOX = np.array([210, 190, 250, 230])
"""A part of the image of `write_pair` that no redaction of its faces reaches."""


def write_pair(path):
    """Write a 480×240 image with `LEFT_FACE` and `RIGHT_FACE`."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.tile(read_portrait()[:240, 100:340], (1, 2, 1))).save(path)
    return path


def make_options(*paths, output="out"):
    detector_options = DetectorOptions(threshold=0.5)
    return ReviewOptions(
        paths, Path(output).absolute(), Path("faces.jsonl").absolute(), detector_options
    )


def read_saved_records():
    return parse_json_lines(Path("faces.jsonl").read_text())


def get_interior(image, box):
    """Return the middle of a box, which lies inside its inscribed ellipse."""
    box = np.array(box, float)
    interior = box_ops.cxcywh_to_xyxy(box_ops.get_centers(box), box_ops.get_sizes(box) * 0.6)
    left, top, right, bottom = interior.round().astype(int).clip(0)
    return image[top:bottom, left:right]


def is_filled(image, box):
    """The tolerance allows for lossy encoding."""
    return get_interior(image, box).mean() < 6


def wait_until(get_value, timeout=60):
    deadline = time.monotonic() + timeout
    while not (value := get_value()):
        assert time.monotonic() < deadline, "timeout"
        time.sleep(0.01)
    return value


class ReviewClient(TestClient):
    def __init__(self, review):
        headers = {"Authorization": f"Bearer {review.token}"}
        super().__init__(create_review_app(review), "http://127.0.0.1", headers=headers)
        self.review = review

    def call_api(self, method, path, status=200, **body):
        response = self.request(method, f"/api{path}", json=body if method != "GET" else None)
        assert response.status_code == status, response.text
        return response.json()

    def wait_for_files(self):
        """Return the files by name, once each is ranked or has failed."""

        def get_final_state():
            state = self.call_api("GET", "/state")
            is_final = all(
                file["error"] or (file["is_detected"] and file["risk"] is not None)
                for file in state["files"]
            )
            return is_final and not state["is_discovering"] and state

        return {file["name"]: file for file in wait_until(get_final_state)["files"]}

    def get_faces(self, file_id, frame_index=0):
        faces = self.call_api("GET", f"/files/{file_id}/frames/{frame_index}")["faces"]
        return sorted(faces, key=lambda face: face["box"])

    def get_segments(self, file_id):
        tracks = self.call_api("GET", f"/files/{file_id}/tracks")["tracks"]
        return {track["id"]: track["segments"] for track in tracks}

    def get_image(self, path, **parameters):
        response = self.get(f"/api{path}", params=parameters)
        assert response.status_code == 200, response.text
        return np.array(Image.open(io.BytesIO(response.content)))

    def edit_face(self, action, file_id, face_id, status=200, **frame_range):
        face = {"file_id": file_id, "face_id": face_id, **frame_range}
        return self.call_api("POST", "/edits", status, action=action, faces=[face])

    def run_export(self, **options):
        self.call_api("POST", "/export", **options)
        wait_until(lambda: self.review.exporter.status.phase not in ("waiting", "running"))
        return self.call_api("GET", "/state")["export"]


@contextmanager
def open_client(*paths, **options):
    with open_review(make_options(*paths, **options)) as review, ReviewClient(review) as client:
        yield client
