"""A live source with a backlog gets coarse searches, and its small faces stay covered."""

from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from support import read_portrait

from fuseface import Detector, box_ops
from fuseface.media.frames import Frame
from fuseface.media.time_range import TimeRange
from fuseface.media.video_source import VideoSource
from fuseface.tracking.load_shedding import LoadShedder
from fuseface.tracking.video import track_faces


class FakeSource(VideoSource):
    has_backlog = True

    def __init__(self, images, delay=0.1):
        super().__init__("camera", Fraction(30), Fraction(1, 30))
        self.images, self.live_delay = images, delay

    def iter_frames(self):
        for index, image in enumerate(self.images):
            yield Frame(
                index, index / 30, av.VideoFrame.from_ndarray(image).reformat(format="yuv444p")
            )


@pytest.mark.parametrize(
    ("has_backlog", "delay", "min_face", "side", "expected"),
    [
        pytest.param(True, 0.1, None, 64, [None, 24, 24, None], id="backlog"),
        pytest.param(True, 5, None, 64, [None, 24, 24, None], id="long delay"),
        pytest.param(True, 0.05, None, 64, [None, 24, None, 24], id="short delay"),
        pytest.param(True, 0, None, 64, [None] * 4, id="no delay"),
        pytest.param(False, 0.1, None, 64, [None] * 4, id="no backlog"),
        pytest.param(True, 0.1, 12, 64, [12] * 4, id="min_face"),
        pytest.param(True, 0.1, None, 1440, [None] * 4, id="2 MP"),
    ],
)
def test_coarse_searches_follow_a_full_one(has_backlog, delay, min_face, side, expected):
    video = FakeSource([np.zeros((side, side, 3), np.uint8)] * 4, delay)
    video.has_backlog = has_backlog
    shedder = LoadShedder(Detector(min_face=min_face), video)
    assert [shedder.select_detector(frame).min_face for frame in video.iter_frames()] == expected


@pytest.mark.parametrize("first_index", [3, 4, 5])
def test_a_small_face_is_covered_from_its_first_frame(detector, first_index):
    portrait = read_portrait()
    scale = 19 / box_ops.get_sizes(detector.detect(portrait).boxes[0]).max()
    image = cv2.resize(portrait, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    image = cv2.copyMakeBorder(image, 60, 60, 60, 60, cv2.BORDER_CONSTANT)
    video = FakeSource([0 * image] * first_index + [image] * 9)
    rows = list(track_faces(video, detector, 1, TimeRange()))[first_index:]
    (expected_box,) = detector.detect(image).boxes
    for _, faces in rows:
        (intersection,) = box_ops.compute_intersection(faces.boxes, expected_box)
        assert intersection > 0.95 * box_ops.get_areas(expected_box)
    assert sum(faces.scores[0] > 0.5 for _, faces in rows) == 3
