import numpy as np
import pytest

from fuseface import Faces
from fuseface.tracking.tracker import Tracker


def make_box(x, y=100):
    return np.array([x, y, x + 40, y + 50], float)


def run_tracker(detections, frame_count, shot_starts=(), score=0.9, x_period=None, delay=None):
    """`detections` maps a frame index to its boxes."""
    frames = (
        (
            index,
            Faces(boxes := detections.get(index, []), [score] * len(boxes)),
            index in shot_starts,
        )
        for index in range(frame_count)
    )
    tracker = Tracker(25, 0.5, x_period, delay)
    return [faces for _, faces in tracker.track_frames(frames, lambda index: index / 25)]


def test_gap_is_interpolated_and_both_ends_are_extrapolated():
    tracked = run_tracker({i: [make_box(5 * i)] for i in [*range(20, 30), *range(35, 45)]}, 70)
    for index in range(15, 50):
        (face,) = tracked[index]
        assert ((face.box - make_box(5 * index)) * (-1, -1, 1, 1) > -2.5).all()
        assert face.track == 1
    assert not len(tracked[5]) and not len(tracked[60])


def test_duplicate_box_confirms_no_track_but_an_occluded_face_does():
    boxes = [make_box(100), [95, 110, 150, 190], make_box(125)]
    points = np.array([[-8, -5], [8, -5], [0, 4], [-6, 12], [6, 12]])
    faces = Faces(boxes, [0.9, 0.7, 0.6], [np.add(points, (x, 125)) for x in (120, 122, 148)])
    ((_, tracked),) = Tracker(25, 0.5).track_frames([(0, faces, False)])
    np.testing.assert_allclose(tracked.boxes, [make_box(100), make_box(125)])


def test_smoothing_does_not_lag_behind_fast_motion():
    expected = [make_box(45 * index) for index in range(30)]
    tracked = run_tracker({index: [box] for index, box in enumerate(expected)}, 30)
    np.testing.assert_allclose([faces.boxes[0] for faces in tracked], expected, atol=0.1)


def test_smoothing_reduces_jitter():
    noise = np.random.default_rng(0).normal(0, 1, 60)
    tracked = run_tracker({index: [make_box(200 + noise[index])] for index in range(60)}, 60)
    assert np.diff([faces.boxes[0, 0] for faces in tracked[3:-3]]).std() < np.diff(noise).std() / 3


def test_crossing_faces_keep_their_track_ids():
    detections = {i: [make_box(10 * i), make_box(400 - 10 * i, 110)] for i in range(40)}
    rows = {(f.track, round(f.box[1])) for faces in run_tracker(detections, 40) for f in faces}
    assert rows == {(1, 100), (2, 110)}


def test_no_track_crosses_a_shot_boundary():
    detections = {index: [make_box(100)] for index in [*range(10), *range(14, 20)]}
    tracked = run_tracker(detections, 20, shot_starts=(10, 14))
    assert [faces.tracks.tolist() for faces in tracked] == [[1]] * 10 + [[]] * 4 + [[2]] * 6


def test_low_scores_confirm_no_track():
    assert not any(run_tracker({index: [make_box(100)] for index in range(20)}, 20, score=0.3))


def test_track_is_interpolated_across_the_seam():
    centers = [(955 + 10 * index) % 1000 for index in range(12)]
    detections = {i: [make_box(center - 20)] for i, center in enumerate(centers) if not 3 < i < 7}
    tracked = run_tracker(detections, 12, x_period=1000)
    assert [faces.tracks.tolist() for faces in tracked] == [[1]] * 12
    np.testing.assert_allclose([faces.boxes[0, ::2].mean() for faces in tracked], centers, atol=3)


def test_weak_box_on_the_same_head_does_not_split_the_track():
    moved = Faces([make_box(118), make_box(100)], [0.9, 0.3])
    frames = enumerate([Faces([make_box(100)], [0.9])] * 3 + [moved])
    tracked = Tracker(25, 0.5).track_frames((index, faces, False) for index, faces in frames)
    assert [faces.tracks.tolist() for _, faces in tracked] == [[1]] * 4


@pytest.mark.parametrize(
    ("is_occluded", "return_index", "x", "shot_starts", "expected_id"),
    [
        (True, 40, 110, (), 1),
        (False, 40, 110, (), 3),
        (True, 70, 110, (), 3),
        (True, 40, 20, (), 3),
        (True, 40, 110, (35,), 3),
    ],
)
def test_only_an_occluded_face_that_returns_keeps_its_id(
    is_occluded, return_index, x, shot_starts, expected_id
):
    detections = {i: [make_box(10 * i - 50, 105 if is_occluded else 300)] for i in range(32)}
    for index in range(10):
        detections[index].insert(0, make_box(100))
    detections[return_index] = [make_box(x)]
    tracked = run_tracker(detections, return_index + 1, shot_starts)
    assert tracked[-1].tracks.tolist() == [expected_id]
    assert all(len(set(faces.tracks)) == len(faces) for faces in tracked)


@pytest.mark.parametrize("delay", [0, 0.1, 0.4])
def test_live_tracker_covers_the_longest_gap_with_one_id(delay):
    detections = {index: [make_box(100)] for index in [*range(5), *range(25, 30)]}
    tracked = run_tracker(detections, 60, delay=delay)
    assert [faces.tracks.tolist() for faces in tracked[:30]] == [[1]] * 30
    assert not len(tracked[50])


@pytest.mark.parametrize(("interval", "expected_lag"), [(1 / 30, 3), (1 / 10, 1), (1, 0)])
def test_live_delay_is_a_time_at_any_frame_rate(interval, expected_lag):
    read_indices = []
    frames = (read_indices.append(index) or (index, Faces(), False) for index in range(20))
    tracked = Tracker(30, 0.5, delay=0.1).track_frames(frames, lambda index: index * interval)
    lags = [read_indices[-1] - index for index, _ in tracked]
    assert lags[1:15] == [expected_lag] * 14
