from dataclasses import replace

import numpy as np
import pytest
from recorded_detections import DATA_DIRECTORY, make_images

from fuseface.detection.config import InferenceConfig, plan_scales
from fuseface.detection.legacy_scoring import add_small_box_bias, penalize_large_boxes
from fuseface.detection.model_file import load_model
from fuseface.detection.pipeline import TwoStagePipeline
from fuseface.detection.proposals import generate_proposals
from fuseface.detection.scoring import cap_scores, compute_min_logit
from fuseface.media.pyramid import Pyramid


@pytest.mark.parametrize("threshold", [0.05, 0.5, 0.9])
def test_a_rejected_proposal_could_not_have_reached_the_threshold(threshold):
    config = InferenceConfig(())
    logits = compute_min_logit(threshold, config) + np.array([-0.01, 0.01])
    below, above = cap_scores(np.ones(2), logits, config)
    assert below < threshold < above


def test_without_legacy_scoring_the_score_is_the_capped_probability():
    model = load_model(DATA_DIRECTORY / "format_3.fuseface")
    config = replace(model.config, legacy_scoring=None)
    pipeline = TwoStagePipeline.from_model(replace(model, config=config), threads=1)
    pyramid = Pyramid(make_images()["over_2_megapixels"])
    plan = plan_scales(config, pyramid.width, pyramid.height)
    min_logit = compute_min_logit(0.1, config)
    proposals = generate_proposals(pipeline.proposal_network, pyramid, plan, min_logit)
    probabilities = pipeline.refine_proposals(pyramid, proposals).scores
    assert len(probabilities) > 10
    expected = cap_scores(probabilities, proposals.logits, config)
    np.testing.assert_array_equal(pipeline.predict(pyramid, plan, 0.1).scores, expected)


def test_the_legacy_penalty_lowers_only_low_scores_of_large_boxes():
    scores, sizes = np.array([0.2, 0.2, 0.5, 1.0]), np.array([30, 128, 900, 900])
    np.testing.assert_allclose(penalize_large_boxes(scores, sizes), [0.2, 1 / 17, 0.5, 1.0])


def test_the_legacy_bias_applies_to_small_boxes_that_then_reach_the_threshold():
    logits, sizes = np.array([-1.8, -1.8, -2.1, 0]), np.array([12, 40, 12, 16 * 2**0.5])
    actual = add_small_box_bias(logits, sizes, bias=0.7, logit_threshold=-1.3)
    np.testing.assert_allclose(actual, [-1.1, -1.8, -2.1, 0.35])
