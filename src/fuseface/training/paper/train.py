"""Trains the paper's model: both backbones, then a head for each of its two pipelines."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from fuseface.detection.model_file import Model, PaperModel, load_model
from fuseface.detection.onnx_runtime import OnnxSession
from fuseface.detection.paper.backbones import CLARIFAI, VGG16
from fuseface.detection.paper.weights import load_pretrained_vgg16, read_layers
from fuseface.detection.torch_runtime import Weights, deserialize_weights, serialize_weights
from fuseface.training import distributed
from fuseface.training.data.sources import DataSource
from fuseface.training.export import export_head
from fuseface.training.paper.feature_cache import INFERENCE_CONFIG, FeatureCache
from fuseface.training.paper.finetune import finetune_backbone, pretrain_clarifai
from fuseface.training.paper.head import FoldedHead, HeadConfig, HeadFitter
from fuseface.training.paper.sampling import (
    RandomImageSampler,
    sample_batch,
    sample_batch_from_images,
)
from fuseface.training.recipes import PaperRecipe
from fuseface.training.run import TrainingRun

WINDOW_NEGATIVE_WEIGHT = 100
"""How many sliding windows each sampled negative represents in calibration."""


def train_paper(
    run: TrainingRun,
    recipe: PaperRecipe,
    sources: Sequence[DataSource],
    initial_model: Model | None,
    provenance: dict[str, Any],
    *,
    head_only: bool = False,
    clarifai: Path | None = None,
) -> PaperModel | None:
    """Return the trained model on rank 0, and None on the other ranks.

    Args:
        run: The budget, seed and checkpoint directory.
        recipe: The stages' settings.
        sources: The training data.
        initial_model: Gives the proposal network, by default that of `fast`; and, if it is a paper
            model, the initial weights.
        provenance: Stored in the model, with the step and sample counts added.
        head_only: Whether to keep the backbones, and fit only the heads.
        clarifai: A safetensors file of the Clarifai net, in place of pretraining.
    """
    proposal_graph = (initial_model or load_model("fast", inference_only=True)).proposal_network
    proposal_network = OnnxSession(proposal_graph, threads=1)
    weights: Weights = {}
    if isinstance(initial_model, PaperModel):
        weights = deserialize_weights(initial_model.weights)
    if clarifai:
        weights = {name: w for name, w in weights.items() if name.startswith(VGG16.name)}
        weights |= read_layers(clarifai, CLARIFAI, [layer.name for layer in CLARIFAI.layers])
    step_counts: dict[str, int] = {}
    if not head_only:
        weights, step_counts = _train_backbones(run, recipe, sources, proposal_network, weights)
    if distributed.get_rank():
        return None
    cache = FeatureCache(run, recipe, sources, proposal_network, weights)
    fitters = {"guided": make_roi_fitter(run, cache), "dense": make_window_fitter(run, cache)}
    run.progress.log("Fitting PCA, the SVM and the regressors")
    head, window_head = (
        export_head(FoldedHead(f.fit_head(HeadConfig()), quantize=True)) for f in fitters.values()
    )
    sample_counts = {scan: len(f.training.is_ground_truth) for scan, f in fitters.items()}
    provenance = provenance | {"steps": step_counts, "windows": sample_counts}
    return PaperModel(
        INFERENCE_CONFIG, provenance, proposal_graph, head, window_head, serialize_weights(weights)
    )


def make_roi_fitter(run: TrainingRun, cache: FeatureCache) -> HeadFitter:
    """Return the fitter of the proposal-based pipeline's head."""
    splits = cache.collect_roi_features(), cache.collect_roi_features(validation=True)
    return HeadFitter(*splits, run.checkpoint_directory, run.seed)


def make_window_fitter(run: TrainingRun, cache: FeatureCache) -> HeadFitter:
    """Return the fitter of the sliding-window pipeline's head."""
    splits = cache.collect_window_features(), cache.collect_window_features(validation=True)
    return HeadFitter(*splits, run.checkpoint_directory, run.seed, WINDOW_NEGATIVE_WEIGHT)


def _train_backbones(
    run: TrainingRun,
    recipe: PaperRecipe,
    sources: Sequence[DataSource],
    proposal_network: OnnxSession,
    weights: Weights,
) -> tuple[Weights, dict[str, int]]:
    """Fine-tune each backbone separately. The Clarifai net is pretrained if `weights` lack it."""
    load_pretrained_vgg16()  # If it is unavailable, fail before any time is spent.
    sampler = partial(sample_batch_from_images, RandomImageSampler(sources), proposal_network)
    step_counts = {}
    if not any(name.startswith(CLARIFAI.name) for name in weights):
        stage = run.get_stage_options(
            "pretraining", "Pretraining the Clarifai net", recipe.pretraining_time_fraction
        )
        updates, step_counts["pretraining"] = pretrain_clarifai(sampler, stage)
        weights = weights | updates

    stage = run.get_stage_options(
        "clarifai", "Fine-tuning the Clarifai net", recipe.clarifai_time_fraction
    )
    updates, step_counts["clarifai"] = finetune_backbone(
        CLARIFAI, weights, 0, sampler, recipe, stage
    )
    weights = weights | updates

    if recipe.frozen_layers:
        cache = FeatureCache(run, recipe, sources, proposal_network, weights)
        sampler = partial(sample_batch, cache.collect_frozen_activations())
    stage = run.get_stage_options("vgg16", "Fine-tuning VGG-16", recipe.vgg_time_fraction)
    updates, step_counts["vgg16"] = finetune_backbone(
        VGG16, load_pretrained_vgg16() | weights, recipe.frozen_layers, sampler, recipe, stage
    )
    return weights | updates, step_counts
