"""Which tracks of a video are cropped, and from which frame."""

import json
from pathlib import Path

import cv2
import numpy as np
import pytest
from batch_support import invoke_cli, read_tree
from clips import make_panning_frames, run_job, write_clip
from PIL import Image
from support import parse_json_lines

import fuseface
from fuseface import Faces
from fuseface.batch.jobs import CropJob

(IMAGE,), (BOX,) = make_panning_frames(1)
OTHER_BOX = np.array([10, 10, 60, 70])
FRONTAL = np.array([[205, 102], [245, 102], [225, 126], [207, 141], [243, 141]])
PROFILE = FRONTAL + np.array([[14, 0], [-14, 0], [22, 0], [13, 0], [-13, 0]])


class ScriptedDetector:
    threshold, min_face, max_pixels = 0.5, None, 10**6

    def __init__(self, detections):
        self._detections = iter(detections)

    def with_threshold(self, threshold):
        return self

    def detect(self, image):
        return next(self._detections)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def crop_clip(frames, detections):
    path = write_clip(Path("clip.mkv"), frames, codec="ffv1")
    job = CropJob(Path("crops"), name="{number}.png")
    return run_job(job, path, ScriptedDetector(detections))


@pytest.mark.parametrize(
    ("scores", "is_cropped"),
    [
        ([0.3, 0.95, 0.4, 0.7] * 3, False),
        ([0.3] * 7 + [0.85] * 5, True),
        ([0.3] * 5 + [0.999] + [0.3] * 6, True),
        ([0.85, 0.85], True),
        ([0.85, 0.3], False),
    ],
)
def test_track_needs_a_sustained_or_a_certain_score(scores, is_cropped):
    detections = [Faces([BOX, OTHER_BOX], [1, score]) for score in scores]
    results, notices = crop_clip([IMAGE] * len(scores), detections)
    assert list(read_tree("crops")) == ["1.png", "2.png"][: 1 + is_cropped]
    assert len({track for result in results for track in result.faces.tracks}) == 1 + is_cropped
    assert ("low-confidence tracks 2;" in "".join(notices)) != is_cropped


def test_best_frame_is_frontal_and_sharp_rather_than_highest_scoring():
    frames = [IMAGE.copy() for _ in range(3)]
    frames[0] = cv2.GaussianBlur(IMAGE, (0, 0), 3)
    for frame, level in zip(frames, (0, 128, 255), strict=True):
        frame[:60] = level  # In the crop's margin, it identifies the frame.
    poses = zip((1, 0.97, 1), (FRONTAL, FRONTAL, PROFILE), strict=True)
    crop_clip(frames, [Faces([BOX], [score], [points]) for score, points in poses])
    assert np.asarray(Image.open("crops/1.png"))[0].mean() == pytest.approx(128, abs=5)


def test_track_ids_agree_between_commands():
    frames = [np.hstack([frame, frame[:, ::-1]])[::2, ::2] for frame in make_panning_frames(6)[0]]
    write_clip(Path("clip.mkv"), frames)
    detected = parse_json_lines(invoke_cli("detect clip.mkv --threshold 0.6").stdout)
    blurred = fuseface.blur_file("clip.mkv", "out.mkv", threshold=0.6)
    assert [r["faces"] for r in detected] == [r.to_json()["faces"] for r in blurred]
    invoke_cli("crop clip.mkv -o crops --threshold 0.6 --name {number}.png --margin 1")
    assert list(read_tree("crops")) == ["1.png", "2.png"]
    for face in blurred[0].faces:  # Each crop is a part of a frame, on its track's side.
        crop = np.asarray(Image.open(f"crops/{face.track}.png"))
        errors = np.min([cv2.matchTemplate(f, crop, cv2.TM_SQDIFF) for f in frames], axis=(0, 1))
        assert (errors.argmin() + crop.shape[1] / 2 < 160) == (face.box[0] < 160)


def test_every_listed_track_is_cropped():
    write_clip(Path("clip.mkv"), [IMAGE] * 2)
    faces = [{"box": [0, 0, 9, 9], "score": 0.1, "track": 7}]
    lines = (json.dumps({"file": "clip.mkv", "frame": i, "faces": faces}) for i in range(2))
    Path("faces.jsonl").write_text("\n".join(lines))
    invoke_cli("crop clip.mkv -o crops --faces faces.jsonl")
    assert list(read_tree("crops")) == ["clip_7.mkv.jpg"]
