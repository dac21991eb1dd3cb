import math

import pytest
import torch

from fuseface.training.compact.assigner import assign_dynamic_k, get_candidate_locations
from fuseface.training.compact.config import FeatureLossConfig, ProposalLossConfig
from fuseface.training.compact.losses import (
    compute_feature_loss,
    compute_iou_and_diou,
    compute_proposal_loss,
    compute_quality_focal_loss,
)
from fuseface.training.compact.mosaic_sampler import FaceTargets
from fuseface.training.compact.roi_sampler import RoiTargets

CONFIG = ProposalLossConfig()
LOCATION_COUNT = 8 * 8 + 4 * 4 + 2 * 2
FACE = [14.0, 14.0, 26.0, 26.0]
"""In a 64 px crop, only location 18 is eligible: row 2 and column 2 at stride 8."""
LOG_2 = math.log(2)


def test_iou_and_diou_of_half_overlapping_squares():
    ious = compute_iou_and_diou(torch.tensor([0.0, 0, 2, 2]), torch.tensor([1.0, 0, 3, 2]))
    assert ious == pytest.approx((1 / 3, 1 / 3 - 1 / 13))


def test_quality_focal_loss_vanishes_at_the_target():
    losses = compute_quality_focal_loss(torch.zeros(3), torch.tensor([0, 0.5, 1]))
    assert losses.tolist() == pytest.approx([LOG_2 / 4, 0, LOG_2 / 4])


@pytest.mark.parametrize(
    ("box", "expected"),
    [
        (FACE, {18}),
        ([8.0, 8, 24, 24], {9, 10, 17, 18}),
        ([0.0, 0, 64, 64], {69, 70, 71, 73, 74, 75, 77, 78, 79, 80, 81, 82, 83}),
    ],
)
def test_eligible_locations_lie_on_the_face_at_the_strides_for_its_size(box, expected):
    candidates = get_candidate_locations(torch.tensor([[box]]), 64, CONFIG)
    assert set(candidates.indices[candidates.is_eligible].tolist()) == expected


def assign_faces(*ious_by_face):
    """Every face has the same box, and the given IoUs at its first candidates."""
    boxes = torch.tensor([[[9.0, 9, 31, 31]] * len(ious_by_face)])
    candidates = get_candidate_locations(boxes, 64, CONFIG)
    ious = torch.tensor([[[*row, *[0.0] * (27 - len(row))] for row in ious_by_face]])
    mask = assign_dynamic_k(candidates, ious, torch.zeros_like(ious), LOCATION_COUNT, CONFIG)
    return [row.nonzero()[:, 0].tolist() for row in mask[0]]


@pytest.mark.parametrize(
    ("ious", "expected"),
    [
        ([0.1, 0.2], [1]),
        ([0.5, 0.9, 0.2, 0.6], [1, 3]),
        ([0.9, 0.91, 0.92, 0.93, 0.94, 0.95], [2, 3, 4, 5]),
    ],
)
def test_k_is_the_rounded_sum_of_the_top_ious_from_1_to_4(ious, expected):
    assert assign_faces(ious) == [expected]


def test_a_shared_location_goes_to_the_face_that_it_fits_best():
    assert assign_faces([0.9, 0.7], [0.8, 0.85]) == [[0], [1]]


def compute_loss_of_one_face(is_face, is_ignored, orientation=(1.0, 0.0)):
    """Location 18 has logit 0 and predicts an upright 24 px box; all others are confident."""
    output_maps = [torch.zeros(1, 7, side, side) for side in (8, 4, 2)]
    for maps in output_maps:
        maps[:, 0] = -30
    output_maps[0][0, [0, 5], 2, 2] = torch.tensor([0.0, 1.0])
    targets = FaceTargets(*(torch.tensor([[x]]) for x in (FACE, orientation, is_face, is_ignored)))
    return compute_proposal_loss(output_maps, targets, CONFIG).item()


def test_proposal_loss_values():
    weight, iou = 12 / 16, 0.25
    upright = weight * (LOG_2 * (0.5 - iou) ** 2 + 1.5 * (1 - iou))
    inverted = upright + weight * 0.2 * 4 * (1 + 2 * 12 / 40)
    assert compute_loss_of_one_face(True, False) == pytest.approx(upright)
    assert compute_loss_of_one_face(True, False, (-1.0, 0.0)) == pytest.approx(inverted)
    assert compute_loss_of_one_face(False, True) == pytest.approx(0)
    assert compute_loss_of_one_face(False, False) == pytest.approx(LOG_2 / 4)


@pytest.mark.parametrize(
    ("box", "landmark", "is_foreground", "expected"),
    [
        ([0, 0, 0, 0], math.nan, False, 1.6 * LOG_2),
        ([0, 0, 0, 0], 0.1, True, 1.6 * LOG_2 + 25 * 1.3 * 0.1 * 0.5),
        ([0.5, 0, 0, 0], math.nan, True, 1.6 * (LOG_2 + 3 * (1 - 1 / 3 + 1 / 13))),
    ],
)
def test_feature_loss_values(box, landmark, is_foreground, expected):
    deltas = torch.tensor([[*box, *[landmark] * 10]])
    targets = RoiTargets(deltas, torch.tensor([is_foreground]), torch.tensor([24.0]))
    loss = compute_feature_loss(torch.zeros(3, 1, 15), targets, FeatureLossConfig())
    assert loss.item() == pytest.approx(expected)
