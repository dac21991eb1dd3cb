"""The training of one network, on an atlas whose images change from round to round."""

import math
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from torch import Tensor, nn

from fuseface.detection.torch_runtime import get_torch_device
from fuseface.training.compact.atlas import Atlas, AtlasLoader
from fuseface.training.compact.layers import FeaturePyramidDetector
from fuseface.training.compact.losses import compute_feature_loss, compute_proposal_loss
from fuseface.training.compact.mining import mine_atlas_proposals
from fuseface.training.compact.mobilenet import MobileNetProposalNetwork
from fuseface.training.compact.mosaic_sampler import MosaicBatch, MosaicSampler
from fuseface.training.compact.networks import CompactNetworks, FeatureExtractor
from fuseface.training.compact.render import to_network_input
from fuseface.training.compact.resnet import ResNetGlobalNet, Teacher
from fuseface.training.compact.roi_sampler import RoiBatch, RoiSampler
from fuseface.training.loop import train_network
from fuseface.training.recipes import CompactRecipe, StageConfig
from fuseface.training.run import TrainingRun


class _Sampler(Protocol):
    def sample_batch(self, count: int, rng: np.random.Generator) -> Any: ...


def train_detector(
    run: TrainingRun, recipe: CompactRecipe, loader: AtlasLoader, network: FeaturePyramidDetector
) -> int:
    """Train the proposal network or the teacher on mosaics, and return the step count."""

    def compute_loss(network: nn.Module, batch: MosaicBatch) -> Tensor:
        output_maps = network(to_network_input(batch.crops))
        return compute_proposal_loss(output_maps, batch.targets, recipe.proposal_loss)

    def create_sampler(atlas: Atlas, round_index: int) -> MosaicSampler:
        return MosaicSampler(atlas, recipe.mosaics)

    name, config = "proposal_network", recipe.proposal_stage
    pretrained_layers: nn.Module | None = None
    if isinstance(network, Teacher):
        name, config, pretrained_layers = "teacher", recipe.teacher_stage, network.backbone
    elif isinstance(network, MobileNetProposalNetwork):
        pretrained_layers = network.backbone
    return _train_in_rounds(
        run, name, config, loader, network, pretrained_layers, create_sampler, compute_loss
    )


def train_feature_extractor(
    run: TrainingRun, recipe: CompactRecipe, loader: AtlasLoader, networks: CompactNetworks
) -> int:
    """Train on proposals that are mined anew in each round, and return the step count."""

    def compute_loss(extractor: FeatureExtractor, batch: RoiBatch) -> Tensor:
        predictions = extractor.predict(*map(to_network_input, batch.crops))
        return compute_feature_loss(predictions, batch.targets, recipe.feature_loss)

    def create_sampler(atlas: Atlas, round_index: int) -> RoiSampler:
        network = networks.proposal_network.to(atlas.pixels.device).eval()
        crop_count = recipe.mined_crops_per_image * len(atlas.image_weights)
        proposals = mine_atlas_proposals(
            network, atlas, recipe, crop_count, [run.seed, round_index]
        )
        return RoiSampler(atlas, proposals, recipe.rois, recipe.config.crop_specs)

    extractor, pretrained_layers = networks.feature_extractor, None
    if isinstance(extractor.global_net, ResNetGlobalNet):
        pretrained_layers = extractor.global_net.get_pretrained_layers()
    name, config = "feature_extractor", recipe.feature_stage
    return _train_in_rounds(
        run, name, config, loader, extractor, pretrained_layers, create_sampler, compute_loss
    )


def _train_in_rounds(
    run: TrainingRun,
    name: str,
    config: StageConfig,
    loader: AtlasLoader,
    network: FeaturePyramidDetector | FeatureExtractor,
    pretrained_layers: nn.Module | None,
    create_sampler: Callable[[Atlas, int], _Sampler],
    compute_loss: Callable[[Any, Any], Tensor],
) -> int:
    """The round depends only on the step, so a resumed run loads the same images."""
    is_cuda = get_torch_device().type == "cuda"
    batch_size = config.cuda_batch_size if is_cuda else config.cpu_batch_size
    steps_per_round = math.ceil(config.samples_per_image * loader.images_per_partition / batch_size)
    sampler_by_round: dict[int, _Sampler] = {}

    def prepare_step(step: int) -> None:
        if (round_index := step // steps_per_round) not in sampler_by_round:
            sampler_by_round.clear()  # This releases the previous atlas.
            sampler_by_round[round_index] = create_sampler(
                loader.load_atlas(round_index), round_index
            )

    def sample_batch(count: int, rng: np.random.Generator) -> Any:
        (sampler,) = sampler_by_round.values()
        return sampler.sample_batch(count, rng)

    title = f"Training the {name.replace('_', ' ')}"
    return train_network(
        network,
        sample_batch,
        compute_loss,
        run.get_stage_options(name, title, config.time_fraction, config.step_ratio),
        batch_size=batch_size,
        optimizer_config=config.optimizer,
        output_layers=network.outputs,
        pretrained_layers=pretrained_layers,
        prepare_step=prepare_step,
    )
