"""Dynamic-k label assignment (Ge et al. 2021), with static shapes.

A batch has B crops, G faces in each, and C = 27 candidate locations for each face.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from fuseface.detection.proposals import BOX_SIZE_PRIOR, STRIDES
from fuseface.training.compact.config import ProposalLossConfig

MAX_LOG_SIZE = 4
_IOU_OFFSET = 0.01  # So that scores rank the candidates whose boxes miss the face.


class CandidateLocations(NamedTuple):
    """The 3×3 locations around each face's center, at each stride."""

    indices: Tensor
    """(B, G, C), into a crop's flattened and concatenated output maps."""
    centers: Tensor
    strides: Tensor
    """Both (B, G, C, 2), in pixels."""
    is_eligible: Tensor
    """(B, G, C): whether it is in the crop, near the face, and at a stride for the face's size."""

    def decode_boxes(self, outputs: Tensor) -> Tensor:
        """Return the (B, G, C, 4) boxes of these locations' (B, G, C, 7) outputs."""
        centers = self.centers + outputs[..., 1:3] * self.strides
        sizes = outputs[..., 3:5].clamp(-MAX_LOG_SIZE, MAX_LOG_SIZE).exp() * self.strides
        radii = sizes * BOX_SIZE_PRIOR / 2
        return torch.cat([centers - radii, centers + radii], -1)

    def scatter_max(self, values: Tensor, location_count: int) -> Tensor:
        """Return (B, location_count): each location's largest of (B, G, C) values, or else 0."""
        zeros = values.new_zeros(len(values), location_count)
        return zeros.scatter_reduce(1, self.indices.flatten(1), values.flatten(1), "amax")


def compute_rms_sizes(boxes: Tensor) -> Tensor:
    """Return the (..., 1) sizes of (..., 4) boxes."""
    return (boxes[..., 2:] - boxes[..., :2]).square().mean(-1, keepdim=True).sqrt()


def get_candidate_locations(
    boxes: Tensor, crop_size: int, config: ProposalLossConfig
) -> CandidateLocations:
    """Return the candidates of (B, G, 4) boxes in crops of `crop_size` pixels."""
    box_centers = (boxes[..., None, :2] + boxes[..., None, 2:]) / 2
    radii, sizes = boxes[..., None, 2:] - box_centers, compute_rms_sizes(boxes)
    neighbors = torch.cartesian_prod(*[torch.arange(-1, 2, device=boxes.device)] * 2)
    levels, start = [], 0
    for stride, (min_size, max_size) in zip(STRIDES, config.size_ranges, strict=True):
        side = crop_size // stride
        positions = (box_centers / stride).long() + neighbors
        centers = (positions + 0.5) * stride
        is_near = (centers - box_centers).abs() <= radii.clamp(config.min_center_radius * stride)
        is_eligible = (is_near & (positions >= 0) & (positions < side)).all(-1)
        is_eligible &= (sizes >= min_size) & (sizes < max_size)
        columns, rows = positions.clamp(0, side - 1).unbind(-1)
        strides = torch.full_like(centers, stride)
        levels.append((start + rows * side + columns, centers, strides, is_eligible))
        start += side * side
    return CandidateLocations(*(torch.cat(parts, 2) for parts in zip(*levels, strict=True)))


def assign_dynamic_k(
    candidates: CandidateLocations,
    ious: Tensor,
    logits: Tensor,
    location_count: int,
    config: ProposalLossConfig,
) -> Tensor:
    """Return the (B, G, C) mask of positives.

    A face gets its k fittest eligible candidates, where k is the rounded sum of its top IoUs.
    A location that several faces get goes to the one that it fits best.

    Args:
        candidates: None may be eligible for an ignored face or for padding.
        ious: (B, G, C), of each candidate's predicted box with the face.
        logits: (B, G, C) objectness logits.
        location_count: Of one crop.
        config: The limit of k, and the exponents of the fitness.
    """
    max_count, is_eligible = config.max_locations_per_face, candidates.is_eligible
    fitness = (
        ious + _IOU_OFFSET
    ) ** config.iou_exponent * logits.sigmoid() ** config.score_exponent
    fitness = torch.where(is_eligible, fitness, -1)
    top_ious = (ious * is_eligible).topk(max_count + 1).values
    counts = top_ious.sum(-1, keepdim=True).round().clamp(1, max_count)
    ranks = fitness.argsort(descending=True, stable=True).argsort()
    is_positive = is_eligible & (ranks < counts)
    max_fitness = candidates.scatter_max(fitness * is_positive, location_count)
    max_fitness = max_fitness.gather(1, candidates.indices.flatten(1)).view_as(fitness)
    return is_positive & (fitness >= max_fitness)
