from dataclasses import replace

import numpy as np
import pytest
from support import PORTRAIT_FACE, read_portrait

from fuseface import ModelError, box_ops
from fuseface.detection.proposals import Proposals
from fuseface.detection.refinement import run_head
from fuseface.detection.rois import Rois
from fuseface.media.pyramid import Pyramid


class StubHead:
    """Records its inputs, and predicts each RoI doubled in size."""

    def __init__(self, *input_names):
        self.input_names, self.calls = input_names, []

    def __call__(self, *inputs):
        self.calls.append(inputs)
        deltas = np.zeros((len(inputs[0]), 14), np.float32)
        deltas[:, 2:4] = np.log(2)
        return [np.ones(len(deltas), np.float32), deltas]


def refine_face_and_background(stage, flip_tta):
    boxes = np.array([PORTRAIT_FACE + 9, [400, 20, 480, 100]], np.float32)
    rois = Rois.from_boxes(boxes, np.ones(2))
    proposals = Proposals(boxes, np.float32([1, -2]), rois, rois.sizes, np.float32([0, 0]))
    stage = stage._replace(config=replace(stage.config, flip_tta=flip_tta))
    return stage.refine_proposals(Pyramid(read_portrait()), proposals)


def test_flip_tta_agrees_on_a_face_and_skips_background(detector):
    stage, batch_sizes = detector.pipeline.refinement, []

    def extract_and_count(*crops):
        batch_sizes.append(len(crops[0]))
        return stage.feature_extractor(*crops)

    counting_stage = stage._replace(feature_extractor=extract_and_count)
    plain, averaged = (refine_face_and_background(counting_stage, flag) for flag in (False, True))
    assert batch_sizes == [2, 2, 1]
    assert averaged.scores[0] > 0.5 and averaged.scores[1] == plain.scores[1] < 0.1
    assert 0.85 < box_ops.compute_iou(plain.boxes[0], averaged.boxes[0]) < 1
    np.testing.assert_allclose(averaged.landmarks[0], plain.landmarks[0], atol=5)


def test_a_head_receives_the_inputs_that_it_declares(detector):
    head = StubHead("roi_sizes", "proposal_logits")
    refine_face_and_background(detector.pipeline.refinement._replace(head=head), flip_tta=True)
    (sizes, logits), (flipped_sizes, _) = head.calls
    assert logits.tolist() == [1, -2] and sizes[1] == pytest.approx(80)
    np.testing.assert_allclose(flipped_sizes, 2 * sizes, rtol=1e-5)


def test_an_unknown_head_input_is_named():
    with pytest.raises(ModelError, match=r"among \['roi_sizes'\], got 'depths'"):
        run_head(StubHead("depths"), roi_sizes=np.ones(1))
