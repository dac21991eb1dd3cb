"""The compact models against their recordings. `tests/recorded_detections.py` records them."""

import pytest
from recorded_detections import load_recording, make_images
from support import assert_close_to_recording

from fuseface import Detector


@pytest.mark.parametrize("model", ["fast", "accurate"])
def test_detections_match_the_recording(model):
    detector, recording = Detector(model, threads=1), load_recording(model)
    assert recording.keys() == make_images().keys()
    for name, image in make_images().items():
        for threshold, expected in recording[name].items():
            actual = detector.with_threshold(threshold).detect(image)
            assert_close_to_recording(actual, expected, threshold)
