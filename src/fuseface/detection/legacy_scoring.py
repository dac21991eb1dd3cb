"""The score adjustments that compact models of formats 1 to 3 depend on.

Their heads do not receive the RoI size or the pyramid level, and these rules compensate for that.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy import ndarray

from fuseface import box_ops
from fuseface.detection.config import InferenceConfig, LegacyScoringConfig, ScalePlan
from fuseface.detection.postprocess import RawDetections, suppress_contained_boxes
from fuseface.detection.proposals import Proposals
from fuseface.detection.scoring import Scorer, cap_scores, compute_min_logit

BIAS_MAX_SIZE = 32
"""The small-box bias is zero from this size, and full at half of it, in first-pass pixels."""
BIAS_CONTAINMENT_THRESHOLD = 0.3
"""A weak proposal with this fraction of its area on a likely face is a duplicate: no bias."""
PENALTY_MIN_SIZE = 64
"""The large-box penalty starts at this size, in pixels of the start level."""


@dataclass(frozen=True)
class LegacyScorer(Scorer):
    """The score cap, plus a small-box bias, a large-image offset and a large-box penalty."""

    rules: LegacyScoringConfig

    def get_min_logit(self, threshold: float, plan: ScalePlan) -> float:
        config = self._resolve_image_config(plan)
        min_logit = compute_min_logit(threshold, config)
        biased_min_logit = max(min_logit, config.proposal_logit_threshold) - self._get_bias(plan)
        return min(min_logit, biased_min_logit)

    def filter_proposals(
        self, proposals: Proposals, threshold: float, plan: ScalePlan
    ) -> Proposals:
        if not (bias := self._get_bias(plan)):
            return proposals
        config, logits = self._resolve_image_config(plan), proposals.logits
        sizes = box_ops.get_rms_sizes(proposals.boxes) / 2.0**plan.start_level
        biased_logits = add_small_box_bias(logits, sizes, bias, config.proposal_logit_threshold)
        is_separate = suppress_contained_boxes(
            proposals.boxes, BIAS_CONTAINMENT_THRESHOLD, container_count=int((logits >= 0).sum())
        )
        is_eligible = is_separate | (logits >= config.proposal_logit_threshold)
        logits = np.where(is_eligible, biased_logits, logits)
        keep_mask = logits >= compute_min_logit(threshold, config)
        return proposals._replace(logits=logits).select(keep_mask)

    def compute_scores(
        self, detections: RawDetections, proposals: Proposals, plan: ScalePlan
    ) -> ndarray:
        scores = cap_scores(detections.scores, proposals.logits, self._resolve_image_config(plan))
        sizes = box_ops.get_rms_sizes(detections.boxes) / 2.0**plan.start_level
        return penalize_large_boxes(scores, sizes)

    def _get_bias(self, plan: ScalePlan) -> float:
        return self.rules.small_box_logit_bias if plan.start_level > 0 else 0

    def _resolve_image_config(self, plan: ScalePlan) -> InferenceConfig:
        if not plan.is_large_image:
            return self.config
        threshold = self.config.proposal_logit_threshold - self.rules.large_image_threshold_offset
        return replace(self.config, proposal_logit_threshold=threshold)


def add_small_box_bias(
    logits: ndarray, sizes: ndarray, bias: float, logit_threshold: float
) -> ndarray:
    """Raise the (N,) logits of small boxes, but only those that then reach `logit_threshold`."""
    biased_logits = logits + bias * np.log2(BIAS_MAX_SIZE / sizes).clip(0, 1)
    return np.where(biased_logits >= logit_threshold, biased_logits, logits)


def penalize_large_boxes(scores: ndarray, sizes: ndarray) -> ndarray:
    """Lower the (N,) scores under 0.5 with box size: a large true face would score high."""
    low_scores = np.minimum(scores, 0.5)
    odds = low_scores / (1 - low_scores)
    odds **= 1 + np.log2(np.maximum(sizes / PENALTY_MIN_SIZE, 1))
    return np.where(scores < 0.5, odds / (1 + odds), scores)
