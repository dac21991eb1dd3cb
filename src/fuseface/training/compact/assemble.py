"""The last stages of training: int8 quantization, feature extraction, and fitting the head."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from fuseface.detection.config import ScalePlan, plan_scales
from fuseface.detection.model_file import CompactModel
from fuseface.detection.onnx_runtime import OnnxSession
from fuseface.detection.refinement import extract_features
from fuseface.detection.torch_runtime import serialize_weights
from fuseface.errors import DataError
from fuseface.training.compact.atlas import Atlas
from fuseface.training.compact.config import ExtractionConfig
from fuseface.training.compact.examples import FeatureSet
from fuseface.training.compact.head import attach_head
from fuseface.training.compact.mining import mine_atlas_proposals
from fuseface.training.compact.mosaic_sampler import MosaicSampler
from fuseface.training.compact.networks import CompactNetworks
from fuseface.training.compact.quantization import (
    quantize_feature_extractor,
    quantize_proposal_network,
)
from fuseface.training.compact.roi_sampler import RoiSampler
from fuseface.training.data.array_records import concatenate_rows
from fuseface.training.data.images import ImageDataset, TrainingImage
from fuseface.training.data.matching import MIN_IMAGE_COUNT, map_with_time_budget, mine_proposals
from fuseface.training.data.sources import DataSource
from fuseface.training.recipes import CompactRecipe
from fuseface.training.run import TrainingRun

CALIBRATION_IMAGE_COUNT = 200
CALIBRATION_BATCH_COUNT = 16
CALIBRATION_MOSAICS_PER_BATCH = 3
CALIBRATION_ROIS_PER_BATCH = 64
"""All four are for the activation ranges of the int8 graphs."""


def assemble_model(
    run: TrainingRun,
    recipe: CompactRecipe,
    networks: CompactNetworks,
    sources: Sequence[DataSource],
    provenance: dict[str, Any],
) -> CompactModel:
    """Quantize trained `networks`, and fit a head on what the quantized graphs give."""
    model = quantize_networks(recipe, networks, sources, provenance, run.seed)
    return attach_head(
        model, *extract_head_features(run, recipe, model, sources), recipe.head, run.seed
    )


def quantize_networks(
    recipe: CompactRecipe,
    networks: CompactNetworks,
    sources: Sequence[DataSource],
    provenance: dict[str, Any],
    seed: int = 0,
) -> CompactModel:
    """Return a model without a head. The graphs are calibrated on augmented training crops."""
    networks.cpu().eval()
    rng = np.random.default_rng(seed)
    dataset = ImageDataset([source for source in sources if source.is_fully_annotated])
    indices = rng.permutation(len(dataset))[:CALIBRATION_IMAGE_COUNT].tolist()
    atlas = Atlas(dataset, indices, torch.device("cpu"))
    mosaics = MosaicSampler(atlas, recipe.mosaics)
    proposals = mine_atlas_proposals(networks.proposal_network, atlas, recipe, len(indices), [seed])
    rois = RoiSampler(atlas, proposals, recipe.rois, recipe.config.crop_specs)
    mosaic_batches, roi_batches = [], []
    for _ in range(CALIBRATION_BATCH_COUNT):
        mosaic_batches.append(
            mosaics.sample_batch(CALIBRATION_MOSAICS_PER_BATCH, rng).crops.numpy()
        )
        roi_batch = rois.sample_batch(CALIBRATION_ROIS_PER_BATCH, rng)
        roi_batches.append([crops.numpy() for crops in roi_batch.crops])
    weights = {name: w.half() if w.ndim > 1 else w for name, w in networks.state_dict().items()}
    return CompactModel(
        replace(recipe.config, legacy_scoring=None),
        provenance,
        quantize_proposal_network(networks.proposal_network, mosaic_batches),
        quantize_feature_extractor(networks.feature_extractor, roi_batches),
        head=b"",
        weights=serialize_weights(weights),
    )


def extract_head_features(
    run: TrainingRun, recipe: CompactRecipe, model: CompactModel, sources: Sequence[DataSource]
) -> tuple[FeatureSet, FeatureSet]:
    """Return the training and the validation features, within the recipe's counts and time."""
    config = recipe.extraction
    seconds = run.get_seconds(recipe.head_time_fraction) / 2 / (1 + config.background_ratio)
    # PCA needs more proposals than features, and a portrait may give only one.
    min_count = 3 * recipe.architecture.feature_count
    training = extract_feature_sets(
        run, config, model, sources, seconds, min_count=min_count, is_trained_on=True
    )
    validation = extract_feature_sets(run, config, model, sources, seconds, True)
    more_training, more_validation = extract_background_sets(run, config, model, sources, seconds)
    return (
        merge_feature_sets(training + more_training, "training"),
        merge_feature_sets(validation + more_validation, "validation"),
    )


def extract_background_sets(
    run: TrainingRun,
    config: ExtractionConfig,
    model: CompactModel,
    sources: Sequence[DataSource],
    seconds: float,
) -> tuple[list[FeatureSet], list[FeatureSet]]:
    """Return training and validation features from new variants of the background sources.

    `config.background_ratio` scales the image counts of `config`, and `seconds`.
    """
    ratio = config.background_ratio
    extract_sets = partial(
        extract_feature_sets,
        replace(run, seed=run.seed + 1),
        replace(
            config,
            training_image_count=round(ratio * config.training_image_count),
            validation_image_count=round(ratio * config.validation_image_count),
        ),
        model,
        [s for s in sources if s.is_fully_annotated and not s.get_counts()["faces"]],
        ratio * seconds,
    )
    return extract_sets(is_trained_on=True), extract_sets(validation=True)


def merge_feature_sets(feature_sets: list[FeatureSet], split: str) -> FeatureSet:
    if not feature_sets:
        raise DataError(
            f"the proposal network finds nothing in the {split} images, so no head can be fitted; "
            "train on more images, or for longer"
        )
    return concatenate_rows(feature_sets)


def extract_feature_sets(
    run: TrainingRun,
    config: ExtractionConfig,
    model: CompactModel,
    sources: Sequence[DataSource],
    seconds: float,
    validation: bool = False,
    *,
    min_count: int = MIN_IMAGE_COUNT,
    is_trained_on: bool = False,
) -> list[FeatureSet]:
    """Run the pipeline's proposal stage and feature extractor on variants of the images.

    Args:
        run: Its seed determines the images and their variants.
        config: The image counts, and the distribution of the variants.
        model: Its graphs and inference parameters are used; it needs no head.
        sources: Images with no labels at all are skipped, unless they are fully annotated.
        seconds: The time budget, which may be infinite.
        validation: Whether to read the validation images rather than the training images.
        min_count: The number of variants to process however long that takes.
        is_trained_on: Whether the networks have seen the images, so that none is used unaltered.
    """
    proposal_network = OnnxSession(model.proposal_network, threads=1)
    feature_extractor = OnnxSession(model.feature_extractor, threads=1)
    dataset = ImageDataset(sources, validation)

    def extract_variant(item: tuple[int, int]) -> FeatureSet | None:
        variant, index = item
        if (image := dataset[index]) is None:
            return None
        plan = None
        if variant or is_trained_on:
            image, plan = _sample_variant(image, config, np.random.default_rng([run.seed, *item]))
        plan = plan or plan_scales(model.config, image.pyramid.width, image.pyramid.height)
        proposals = mine_proposals(proposal_network, image, plan)
        if not len(proposals.logits):
            return None
        global_features, local_features = extract_features(
            feature_extractor, model.config.crop_specs, image.pyramid, proposals.rois
        )
        is_user_negative = np.zeros(len(global_features), bool)
        return FeatureSet(proposals, global_features, local_features, is_user_negative)

    order = _shuffle_images(dataset, config, run.seed)
    count = config.validation_image_count if validation else config.training_image_count
    variant_count = min(config.max_variant_count, math.ceil(count / max(len(order), 1)))
    items = [(variant, index) for variant in range(variant_count) for index in order][:count]
    title = f"Extracting {'validation' if validation else 'training'} features"
    results = map_with_time_budget(extract_variant, items, seconds, title, run.progress, min_count)
    return list(filter(None, results))


def _shuffle_images(dataset: ImageDataset, config: ExtractionConfig, seed: int) -> list[int]:
    """Return the labelled images' indices in a random order, in which heavier ones come earlier."""
    keys, rng = {}, np.random.default_rng(seed)
    for index, (source, record) in enumerate(dataset.entries):
        if source.is_fully_annotated or len(record.boxes):
            is_precise = record.name in source.precise_landmarks
            weight = source.weight * (config.precise_landmark_weight if is_precise else 1)
            keys[index] = rng.exponential() / weight
    return sorted(keys, key=keys.__getitem__)


def _sample_variant(
    image: TrainingImage, config: ExtractionConfig, rng: np.random.Generator
) -> tuple[TrainingImage, ScalePlan | None]:
    """Return an augmented image, and its plan unless that is the pipeline's default."""
    draw = rng.random()
    if draw < config.level_one_probability:
        return image.augment(rng, config.level_one_scale), ScalePlan(1, is_large_image=True)
    is_upscaled = draw < config.level_one_probability + config.upscale_probability
    return image.augment(rng, config.upscale if is_upscaled else config.downscale), None
