import numpy as np
from clips import make_panning_frames
from support import read_portrait

from fuseface.tracking.shot_boundaries import ShotBoundaryDetector, make_thumbnail


def test_new_shot_is_a_boundary_but_a_pan_or_a_flash_is_not():
    frames = make_panning_frames(12, step=12)[0]
    frames[6] = np.clip(frames[6].astype(int) + 70, 0, 255).astype(np.uint8)
    frames.append(read_portrait()[272:, :320])
    detector = ShotBoundaryDetector()
    is_boundary = [detector.detect_boundary(make_thumbnail(frame)) for frame in frames]
    assert np.flatnonzero(is_boundary).tolist() == [12]
