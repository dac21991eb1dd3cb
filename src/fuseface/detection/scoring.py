"""Early rejection of proposals, and the final score of a detection."""

import math
from dataclasses import dataclass

import numpy as np
from numpy import ndarray

from fuseface.detection.config import InferenceConfig, ScalePlan
from fuseface.detection.postprocess import RawDetections
from fuseface.detection.proposals import MIN_PROPOSAL_LOGIT, Proposals


def cap_scores(scores: ndarray, proposal_logits: ndarray, config: InferenceConfig) -> ndarray:
    """Limit (N,) scores to a sigmoid of their (N,) proposal logits."""
    margins = config.proposal_logit_threshold - proposal_logits
    return np.minimum(scores, 1 / (1 + np.exp(config.score_cap_slope * margins)))


def compute_min_logit(threshold: float, config: InferenceConfig) -> float:
    """Return the proposal logit below which the capped score cannot reach `threshold` (0..1)."""
    threshold = min(max(threshold, 1e-6), 1 - 1e-6)
    margin = math.log(threshold / (1 - threshold)) / config.score_cap_slope
    return max(config.proposal_logit_threshold + margin, MIN_PROPOSAL_LOGIT)


@dataclass(frozen=True)
class Scorer:
    """The paper's scoring: a fixed proposal threshold, and the head's probability unchanged."""

    config: InferenceConfig

    def get_min_logit(self, threshold: float, plan: ScalePlan) -> float:
        """Return the minimum proposal logit to collect, for a score `threshold` in 0..1."""
        return self.config.proposal_logit_threshold

    def filter_proposals(
        self, proposals: Proposals, threshold: float, plan: ScalePlan
    ) -> Proposals:
        """Return the proposals to refine."""
        return proposals

    def compute_scores(
        self, detections: RawDetections, proposals: Proposals, plan: ScalePlan
    ) -> ndarray:
        """Return the (N,) final scores of the detections that were refined from `proposals`."""
        return detections.scores


class CappedScorer(Scorer):
    """The compact models' scoring: the cap makes early rejection exact at any threshold."""

    def get_min_logit(self, threshold: float, plan: ScalePlan) -> float:
        return compute_min_logit(threshold, self.config)

    def compute_scores(
        self, detections: RawDetections, proposals: Proposals, plan: ScalePlan
    ) -> ndarray:
        return cap_scores(detections.scores, proposals.logits, self.config)
