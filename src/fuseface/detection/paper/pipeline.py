"""Builds the paper's two pipelines: proposal-based, and sliding-window."""

from dataclasses import replace

from fuseface.detection.model_file import PaperModel
from fuseface.detection.onnx_runtime import OnnxSession
from fuseface.detection.paper.feature_extractor import PaperFeatureExtractor
from fuseface.detection.paper.sliding_window import AVERAGING_IOU_THRESHOLD, SlidingWindowPipeline
from fuseface.detection.pipeline import Pipeline, TwoStagePipeline
from fuseface.detection.refinement import RefinementStage
from fuseface.detection.scoring import Scorer


def build_pipeline(
    model: PaperModel, threads: int | None, device: str | None, use_sliding_window: bool
) -> Pipeline:
    """Load the backbones, and build either pipeline. See `Detector` for `threads` and `device`."""
    extractor = PaperFeatureExtractor.from_weights(model.weights, threads, device)
    if not use_sliding_window:
        return build_two_stage_pipeline(model, extractor, threads)
    config = replace(model.config, averaging_iou_threshold=AVERAGING_IOU_THRESHOLD)
    return SlidingWindowPipeline(extractor, OnnxSession(model.sliding_window_head, threads), config)


def build_two_stage_pipeline(
    model: PaperModel, extractor: PaperFeatureExtractor, threads: int | None
) -> TwoStagePipeline:
    """Build the proposal-based pipeline on loaded backbones. Its score is the SVM's alone."""
    return TwoStagePipeline(
        OnnxSession(model.proposal_network, threads),
        RefinementStage(extractor, OnnxSession(model.head, threads), model.config),
        Scorer(model.config),
        allows_downscaled_decoding=False,  # Its 224 px crops use the full resolution.
    )
