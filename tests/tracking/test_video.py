import weakref

import pytest
from clips import make_panning_frames, weave_fields, write_clip

import fuseface
from fuseface.tracking.frame_detection import has_combing

FRAMES, _ = make_panning_frames(20)


def test_detect_video_yields_frames_with_tracked_faces(tmp_path):
    rows = [
        (frame.index, frame.time, frame.image.shape, faces.tracks.tolist())
        for frame, faces in fuseface.detect_video(write_clip(tmp_path / "clip.mp4", FRAMES))
    ]
    assert rows == [(index, index / 25, (240, 320, 3), [1]) for index in range(20)]


def test_live_frame_count_is_bounded(tmp_path, detector):
    path = write_clip(tmp_path / "long.mp4", [FRAMES[0][:32, :32]] * 200)
    live_frames, live_counts = weakref.WeakSet(), []
    for frame, _ in fuseface.detect_video(path, detector, workers=1):
        live_frames.add(frame)
        live_counts.append(len(live_frames))
    assert len(live_counts) == 200 and max(live_counts) <= 3


def test_keep_partial_logs_a_warning(tmp_path, detector, caplog):
    path = write_clip(tmp_path / "truncated.mkv", FRAMES, codec="ffv1")
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 3])
    with pytest.raises(fuseface.MediaError, match="keep_partial"):
        list(fuseface.detect_video(path, detector))
    assert 0 < len(list(fuseface.detect_video(path, detector, keep_partial=True))) < 20
    assert "truncated" in caplog.text


def test_combing_needs_motion_between_fields():
    assert has_combing(weave_fields(FRAMES[::3][:2], "tff")[0])
    assert not any(has_combing(frame) for frame in [*FRAMES, FRAMES[0][:1, :4]])
