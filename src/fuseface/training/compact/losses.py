"""The losses of the proposal network and of the feature extractor."""

import torch
from torch import Tensor
from torch.nn import functional

from fuseface.detection.proposals import STRIDES
from fuseface.training.compact.assigner import (
    assign_dynamic_k,
    compute_rms_sizes,
    get_candidate_locations,
)
from fuseface.training.compact.config import FeatureLossConfig, ProposalLossConfig
from fuseface.training.compact.mosaic_sampler import FaceTargets
from fuseface.training.compact.roi_sampler import RoiTargets

_MAX_LOG_DELTA = 3


def compute_iou_and_diou(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """Return the IoU and distance-IoU (Zheng et al. 2020) of (..., 4) boxes that broadcast."""
    low, high = torch.minimum(first, second), torch.maximum(first, second)

    def compute_area(starts: Tensor, ends: Tensor) -> Tensor:
        widths, heights = (ends[..., 2:] - starts[..., :2]).clamp(min=0).unbind(-1)
        return widths * heights

    intersection = compute_area(high, low)
    union = compute_area(first, first) + compute_area(second, second) - intersection
    iou = intersection / union.clamp(min=1e-6)
    offset = (first[..., :2] + first[..., 2:] - second[..., :2] - second[..., 2:]) / 2
    diagonal = (high[..., 2:] - low[..., :2]).square().sum(-1).clamp(min=1e-6)
    return iou, iou - offset.square().sum(-1) / diagonal


def compute_quality_focal_loss(logits: Tensor, qualities: Tensor) -> Tensor:
    """Return the elementwise focal loss toward targets in 0..1 (Li et al. 2020)."""
    entropy = functional.binary_cross_entropy_with_logits(logits, qualities, reduction="none")
    return entropy * (logits.sigmoid() - qualities).square()


def compute_proposal_loss(
    output_maps: list[Tensor], targets: FaceTargets, config: ProposalLossConfig
) -> Tensor:
    """Return the objectness, box and rotation losses, divided by the positives' total weight.

    Args:
        output_maps: (B, 7, size / stride, size / stride) for each stride.
        targets: The crops' faces.
        config: The assignment's parameters and the loss weights.
    """
    outputs = torch.cat([maps.permute(0, 2, 3, 1).flatten(1, 2) for maps in output_maps], 1).float()
    location_count, sizes = outputs.shape[1], compute_rms_sizes(targets.boxes)
    crop_size = output_maps[0].shape[3] * STRIDES[0]
    candidates = get_candidate_locations(targets.boxes, crop_size, config)
    indices = candidates.indices.flatten(1)[..., None].expand(-1, -1, 7)
    predictions = outputs.gather(1, indices).view(*candidates.indices.shape, 7)
    boxes = candidates.decode_boxes(predictions)
    ious, dious = compute_iou_and_diou(boxes, targets.boxes[..., None, :])
    with torch.no_grad():
        is_ignored = candidates.is_eligible & targets.is_ignored[..., None]
        faces = candidates._replace(is_eligible=candidates.is_eligible & targets.is_face[..., None])
        is_positive = assign_dynamic_k(faces, ious, predictions[..., 0], location_count, config)
        positive_weights = (sizes / config.full_weight_size).clamp(max=1) * is_positive
        qualities, weights, ignored = (
            candidates.scatter_max(values, location_count)
            for values in (ious * is_positive, positive_weights, is_ignored.float())
        )
        weights = torch.where(weights > 0, weights, 1 - ignored)

    objectness_loss = (compute_quality_focal_loss(outputs[..., 0], qualities) * weights).sum()
    orientations = targets.orientations[..., None, :]
    distances_from_upright = (2 - 2 * orientations[..., 0]).clamp(min=0).sqrt()
    rotation_losses = (predictions[..., 5:] - orientations).square().sum(-1) * (
        1 + distances_from_upright * (sizes / config.rotated_face_size).clamp(max=1)
    )
    regression_losses = config.box_weight * (1 - dious) + config.rotation_weight * rotation_losses
    regression_loss = (regression_losses * positive_weights).sum()
    return (objectness_loss + regression_loss) / positive_weights.sum().clamp(min=1)


def compute_feature_loss(
    predictions: Tensor, targets: RoiTargets, config: FeatureLossConfig
) -> Tensor:
    """Return the score, box and landmark losses.

    Args:
        predictions: (3, B, 15) logits and deltas, from the global, local and fused features.
        targets: The RoIs' faces.
        config: The loss weights.
    """
    deltas, is_foreground, resolutions = targets
    ious, dious = compute_iou_and_diou(_decode_boxes(predictions[..., 1:5]), _decode_boxes(deltas))
    low, high = config.score_target_ious
    scores = ((ious[-1].detach() - low) / (high - low)).clamp(0, 1) * is_foreground
    score_losses = functional.binary_cross_entropy_with_logits(
        predictions[..., 0], scores.expand(3, -1), reduction="none"
    )
    detection_losses = (score_losses + config.box_weight * (1 - dious) * is_foreground).mean(1)
    distances = (predictions[..., 5:] - deltas[:, 4:].nan_to_num()).abs().mean(-1)
    weights = (resolutions / config.full_landmark_weight_size).clamp(max=1)
    landmark_losses = (distances * weights * deltas.isfinite().all(1)).mean(1)
    return (
        detection_losses * predictions.new_tensor(config.detection_branch_weights)
        + config.landmark_weight
        * landmark_losses
        * predictions.new_tensor(config.landmark_branch_weights)
    ).sum()


def _decode_boxes(deltas: Tensor) -> Tensor:
    corners = deltas[..., :2]
    return torch.cat([corners, corners + deltas[..., 2:4].clamp(max=_MAX_LOG_DELTA).exp()], -1)
