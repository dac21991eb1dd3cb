"""The mask options in a video, and its mask video."""

from pathlib import Path

import cv2
import numpy as np
import pytest
from batch_support import invoke_cli, read_tree
from clips import make_panning_frames, read_frames, read_timestamps, write_clip

import fuseface
from fuseface.editing.redaction import Redactor

FRAMES, _ = make_panning_frames(4)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("options", [{}, {"cover": "head"}, {"feather": 0.4}])
def test_video_and_its_masks_match_a_photo_with_the_same_options(options):
    rotation = cv2.getRotationMatrix2D((200, 120), 40, 0.7)
    frames = [cv2.warpAffine(frame, rotation, (320, 240)) for frame in FRAMES[:2]]
    write_clip(Path("in.mkv"), frames, codec="ffv1")
    results = fuseface.blur_file("in.mkv", "out.y4m", masks="masks", style="fill", **options)
    outputs = read_frames("in.mkv"), read_frames("out.y4m"), read_frames("masks/in.mkv.mov")
    for result, frame, output, mask in zip(results, *outputs, strict=True):
        assert abs(result.faces.poses[0, 2]) > 20
        expected = fuseface.blur(frame, result.faces, style="fill", **options)
        assert (
            np.percentile(np.abs((output - expected.astype(float)) @ (0.3, 0.59, 0.11)), 99.5) < 8
        )
        expected_mask = Redactor("fill", **options).render_mask(result.faces, 320, 240)
        assert np.percentile(np.abs(mask[..., 1] - expected_mask.astype(int)), 99) <= 4


def test_masks_have_the_timing_and_canvas_of_the_output_and_are_resumed():
    frames = [FRAMES[0][::2, ::2]] * 2 + FRAMES[:2]
    write_clip(Path("in.ts"), frames, timestamps=[0, 40, 120, 160], options={"bf": "0"})
    command = "blur in.ts -o out.mp4 --masks masks --start 0.04"
    invoke_cli(command)
    assert read_timestamps("masks/in.ts.mov") == read_timestamps("out.mp4")
    assert [(m.shape, m.max() > 250) for m in read_frames("masks/in.ts.mov")] == [
        ((240, 320, 3), True)
    ] * 3
    assert list(read_tree("masks")) == ["in.ts.mov"]
    Path("masks/in.ts.mov").unlink()
    assert "done before" not in invoke_cli(f"{command} --resume").stderr
    assert "1 done before" in invoke_cli(f"{command} --resume").stderr
