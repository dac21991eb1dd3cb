"""The review's endpoints on videos: tracks, drawn boxes, seeking and interrupted detection."""

import json
import threading
from contextlib import closing
from pathlib import Path

import av
import numpy as np
import pytest
from clips import make_panning_frames, read_frames, write_clip
from review_support import is_filled, open_client, read_saved_records, wait_until

from fuseface import Faces
from fuseface.batch.inputs import Inputs
from fuseface.batch.video_jobs import split_views
from fuseface.media.video_projection import SphericalMapping, VideoProjection
from fuseface.media.video_reader import open_video
from fuseface.web.editor import analysis
from fuseface.web.editor.frame_reader import FrameReader
from fuseface.web.editor.propagation import propagate_box

FRAME_COUNT = 12
FLAG_BOX = np.array([50, 100, 100, 160])
"""A textured region that is not a face. It moves 3 px to the left in each frame."""


@pytest.fixture
def clip(monkeypatch):
    monkeypatch.setattr("fuseface.web.editor.store.CHUNK_FRAME_COUNT", 5)
    return write_clip(Path("clip.mp4"), make_panning_frames(FRAME_COUNT)[0])


@pytest.fixture
def client(clip):
    with open_client(clip.name) as client:
        client.wait_for_files()
        yield client


def list_saved_boxes(face_id):
    faces = (face for record in read_saved_records() for face in record["faces"])
    return np.array([face["box"] for face in faces if face["track"] == face_id])


def test_track_edits_apply_to_their_range_in_the_export(client):
    client.edit_face("keep", 1, 1)
    client.edit_face("cover", 1, 1, start=2, stop=4)
    new_id = client.edit_face("split", 1, 1, start=7)["new_id"]
    client.edit_face("cover", 1, new_id)
    client.edit_face("delete", 1, new_id, start=10)
    client.edit_face("keep", 1, new_id, 422, start=0, stop=3)
    expected = {1: [[0, 2, True], [2, 4, False], [4, 7, True]], new_id: [[7, 10, False]]}
    assert client.get_segments(1) == expected
    client.call_api("PUT", "/redactor", style="fill")
    assert client.run_export()["written_count"] == 1
    previews = [client.get_image(f"/files/1/frames/{i}/preview") for i in range(FRAME_COUNT)]
    boxes = make_panning_frames(FRAME_COUNT)[1]
    for frames in (read_frames("out/clip.mp4"), previews):
        is_covered = list(map(is_filled, frames, boxes, strict=True))
        assert np.flatnonzero(is_covered).tolist() == [2, 3, 7, 8, 9]


def test_a_drawn_box_follows_holds_or_interpolates(client):
    def add_face(frame_index, box, **options):
        path = f"/files/1/frames/{frame_index}/faces"
        return client.call_api("POST", path, boxes=[box.tolist()], **options)["face_ids"][0]

    expected = FLAG_BOX - np.arange(FRAME_COUNT)[:, None] * (3, 0, 3, 0)
    assert np.abs(list_saved_boxes(add_face(6, expected[6])) - expected).max() < 1.5
    held_id = add_face(3, FLAG_BOX, propagation="hold", frame_range=[2, 5])
    assert client.get_segments(1)[held_id] == [[2, 5, False]]

    face_id = add_face(4, expected[4], propagation="keyframes")
    for index in (10, 0):
        path = f"/files/1/frames/{index}/faces/{face_id}"
        client.call_api("PUT", path, box=expected[index].tolist())
    assert (list_saved_boxes(face_id) == expected[:11]).all()
    moved_box = expected[7] + (0, 30, 0, 30)
    client.call_api("PUT", f"/files/1/frames/7/faces/{face_id}", box=moved_box.tolist())
    offsets = (list_saved_boxes(face_id) - expected[:11])[:, 1]
    assert offsets.tolist() == [0, 0, 0, 0, 0, 10, 20, 30, 20, 10, 0]


def test_propagation_stops_where_the_content_is_lost():
    frames = make_panning_frames(4)[0]
    other_shot = np.random.default_rng(0).integers(0, 255, frames[0].shape, np.uint8)
    assert len(list(propagate_box(FLAG_BOX, frames[0], [*frames[1:], other_shot, frames[3]]))) == 3
    assert not list(propagate_box(FLAG_BOX, np.zeros_like(frames[0]), frames))


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".avi", ".ts"])
def test_random_access_returns_the_frames_of_sequential_decoding(suffix):
    with av.open(f"clip{suffix}", "w") as container:
        stream = container.add_stream("libx264", 5, {"g": "8", "bf": "2"}, width=64, height=48)
        for index in range(40):
            pixels = np.full((48, 64, 3), 6 * index, np.uint8)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
        container.mux(stream.encode(None))
    (input_file,) = Inputs([f"clip{suffix}"])
    with open_video(input_file.path) as video:
        frames = list(video.iter_frames())
    with closing(FrameReader(byte_limit=0)) as reader:
        for index in (39, 0, 17, 16, 15, 18, 38, 7, 8):
            actual = reader.read_frame(input_file, index, round(frames[index].time, 6))
            assert (actual.pixels == frames[index].image).all()


def test_an_edit_during_detection_extends_to_later_frames(clip, monkeypatch):
    resume_event, process_file = threading.Event(), analysis.process_file

    def process_with_pause(*arguments):
        for index, event in enumerate(process_file(*arguments)):
            assert index < 1 or resume_event.wait(60)
            yield event

    monkeypatch.setattr(analysis, "process_file", process_with_pause)
    with open_client(clip.name) as client:
        wait_until(lambda: client.get("/api/files/1/frames/0").status_code == 200)
        client.edit_face("keep", 1, 1)
        client.call_api("POST", "/export")
        assert client.call_api("GET", "/state")["export"]["phase"] == "waiting"
        client.call_api("DELETE", "/export")
        assert client.call_api("GET", "/state")["export"]["phase"] == "cancelled"
        resume_event.set()
        client.wait_for_files()
        assert client.get_segments(1) == {1: [[0, FRAME_COUNT, True]]}
        client.call_api("POST", "/history/undo")
        assert client.get_segments(1) == {1: [[0, FRAME_COUNT, False]]}


@pytest.mark.parametrize("is_interrupted", [False, True])
def test_the_provisional_first_frame_gains_later_faces(monkeypatch, is_interrupted):
    """The second face appears in frame 2, and its track extends back to frame 0."""
    frames, boxes = make_panning_frames(6)
    frames = [np.hstack([frame, frame]) for frame in frames]
    for frame, box in zip(frames[:2], boxes, strict=False):
        left, top, right, bottom = np.array(box, int)
        frame[top - 20 : bottom + 10, left - 10 : right + 10] = 128
    clip = write_clip(Path("clip.mp4"), frames)
    resume_event, process_file = threading.Event(), analysis.process_file

    def process_after_pause(*arguments):
        assert resume_event.wait(60)
        return process_file(*arguments)

    monkeypatch.setattr(analysis, "process_file", process_after_pause)
    with open_client(clip.name) as client:
        wait_until(lambda: client.get("/api/files/1/frames/0").status_code == 200)
        assert client.get_segments(1) == {1: [[0, 1, False]]}
        client.edit_face("keep", 1, 1)
        provisional_lines = Path("faces.jsonl").read_text()
        resume_event.set()
        client.wait_for_files()
    if is_interrupted:
        Path("faces.jsonl").write_text(provisional_lines)
    with open_client(clip.name) as client:
        client.wait_for_files()
        segments = list(client.get_segments(1).values())
        assert sorted(segments) == [[[0, 6, False]], [[0, 6, not is_interrupted]]]
        assert client.run_export()["written_count"] == 1


def test_interrupted_detection_continues_with_covered_tracks(clip):
    with open_client(clip.name) as client:
        client.wait_for_files()
        client.edit_face("keep", 1, 1)
    lines = [json.dumps(record) + "\n" for record in read_saved_records()[:5]]
    Path("faces.jsonl").write_text("".join(lines))
    with open_client(clip.name) as client:
        client.wait_for_files()
        assert client.get_segments(1) == {1: [[0, 5, True]], 2: [[5, FRAME_COUNT, False]]}
        assert client.run_export()["written_count"] == 1


def test_keep_reaches_each_view_of_a_stereo_panorama():
    top_bottom = VideoProjection(SphericalMapping(*[0] * 9), stereo_type=2)
    faces = Faces([[100, 80, 140, 120], [100, 280, 140, 320]], keep=[0, 1])
    views = split_views(np.zeros((400, 400)), faces, top_bottom)
    assert [view_faces.keep.tolist() for _, view_faces in views] == [[False], [True]]
