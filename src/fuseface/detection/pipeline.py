"""The pipeline of Lu et al. 2017: proposals, then refinement by fused global and local features."""

from dataclasses import dataclass
from typing import ClassVar, Protocol

from fuseface.detection.config import InferenceConfig, ScalePlan, plan_scales
from fuseface.detection.legacy_scoring import LegacyScorer
from fuseface.detection.model_file import CompactModel
from fuseface.detection.onnx_runtime import OnnxSession
from fuseface.detection.postprocess import RawDetections
from fuseface.detection.proposals import Proposals, generate_proposals
from fuseface.detection.refinement import RefinementStage
from fuseface.detection.scoring import CappedScorer, Scorer
from fuseface.media.pyramid import Pyramid


class Pipeline(Protocol):
    """Maps an image to detections, before thresholding and NMS. It is thread-safe."""

    is_sequential: ClassVar[bool]
    """Whether it processes one image at a time, and so should be given every core."""

    @property
    def config(self) -> InferenceConfig: ...

    def get_max_downscale_factor(self, plan: ScalePlan) -> int:
        """Return the power of two by which an image with this plan may be decoded smaller."""

    def predict(self, pyramid: Pyramid, plan: ScalePlan, threshold: float) -> RawDetections:
        """Return at least the detections whose score reaches `threshold`, in pyramid pixels."""


@dataclass(frozen=True)
class TwoStagePipeline:
    """A proposal network, a refinement stage and a scorer."""

    is_sequential: ClassVar[bool] = False

    proposal_network: OnnxSession
    refinement: RefinementStage
    scorer: Scorer
    allows_downscaled_decoding: bool = True

    @classmethod
    def from_model(
        cls, model: CompactModel, threads: int | None = None, device: str = "cpu"
    ) -> TwoStagePipeline:
        """Load a compact model's graphs. See `Detector` for `threads` and `device`."""
        config, rules = model.config, model.config.legacy_scoring
        feature_extractor = OnnxSession(model.feature_extractor, threads, device)
        return cls(
            OnnxSession(model.proposal_network, threads, device),
            RefinementStage(feature_extractor, OnnxSession(model.head, 1, device), config),
            LegacyScorer(config, rules) if rules else CappedScorer(config),
        )

    @property
    def config(self) -> InferenceConfig:
        return self.refinement.config

    def get_max_downscale_factor(self, plan: ScalePlan) -> int:
        """Refinement needs twice the resolution of the first proposal pass."""
        return 2 ** max(plan.start_level - 1, 0) if self.allows_downscaled_decoding else 1

    def generate_proposals(
        self, pyramid: Pyramid, plan: ScalePlan | None = None, threshold: float = 0
    ) -> Proposals:
        """Run the proposal stage.

        Args:
            pyramid: The decoded image.
            plan: The scales to search. By default those for an image of the pyramid's size.
            threshold: The score threshold in 0..1. Proposals that cannot reach it are rejected.
        """
        plan = plan or plan_scales(self.config, pyramid.width, pyramid.height)
        min_logit = self.scorer.get_min_logit(threshold, plan)
        proposals = generate_proposals(self.proposal_network, pyramid, plan, min_logit)
        return self.scorer.filter_proposals(proposals, threshold, plan)

    def refine_proposals(self, pyramid: Pyramid, proposals: Proposals) -> RawDetections:
        """Run the refinement stage. Each score is the head's probability, before the scorer."""
        return self.refinement.refine_proposals(pyramid, proposals)

    def predict(self, pyramid: Pyramid, plan: ScalePlan, threshold: float) -> RawDetections:
        proposals = self.generate_proposals(pyramid, plan, threshold)
        detections = self.refine_proposals(pyramid, proposals)
        return detections._replace(scores=self.scorer.compute_scores(detections, proposals, plan))
