"""Pretraining the Clarifai net, and fine-tuning either backbone, on RoI crops."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from fuseface.detection.box_coder import DELTA_COUNT, encode_deltas
from fuseface.detection.paper.backbones import (
    CLARIFAI,
    VGG16,
    Architecture,
    Backbone,
    LayerSpec,
    build_factored_layer,
)
from fuseface.detection.paper.feature_extractor import to_backbone_input
from fuseface.detection.paper.weights import build_backbone, build_merged_layer
from fuseface.detection.torch_runtime import Weights
from fuseface.training.data.augmentation import apply_photometric_augmentation
from fuseface.training.loop import train_network
from fuseface.training.paper.sampling import NEGATIVE_IOU_THRESHOLD, Samples
from fuseface.training.recipes import OptimizerConfig, PaperRecipe
from fuseface.training.run import StageOptions

type BatchSampler = Callable[[int, int, np.random.Generator], Samples]
"""Returns a batch with the given numbers of positives and negatives."""

NEGATIVES_PER_POSITIVE = 5
"""In fine-tuning, as in the paper."""
CLARIFAI_RANKS = (16, 48, 64, 64, 64, 128)
"""Of each layer, when it is pretrained."""
PRETRAINING_BATCH_SIZE = 48
PRETRAINING_OPTIMIZER = OptimizerConfig(warmup_steps=30)
REGRESSION_LOSS_WEIGHT = 8
"""Of the deltas' L1 loss in pretraining, against the classification loss."""
VGG16_UPDATE_GAIN = 8.0
"""About the standard deviation of its layers' outputs, which an update must be able to change."""

_FEATURE_DIVISOR = 32  # Keeps the sum over 4,096 normalized features small.
_DELTA_DIVISOR = 8  # Deltas are far smaller than logits.


class LowRankAdapter(nn.Module):
    """Two trainable factors: a layer on their own, or an update to the frozen layer `base`."""

    def __init__(
        self, layer: LayerSpec, rank: int, base: nn.Module | None = None, gain: float = 1
    ) -> None:
        super().__init__()
        down = torch.randn(rank, *layer.shape[1:])
        up = torch.randn(layer.out_channels, rank) * (0 if base else rank**-0.5)
        bias = torch.zeros(layer.out_channels)
        factors = build_factored_layer(layer, down / down[0].numel() ** 0.5, up, bias)
        self.down, self.up = factors.requires_grad_()
        norm_type = nn.BatchNorm1d if down.ndim == 2 else nn.BatchNorm2d
        self.norm, self.base, self.gain = norm_type(rank, affine=False), base, gain

    def forward(self, inputs: Tensor) -> Tensor:
        update = self.up(self.norm(self.down(inputs)))
        return torch.add(self.base(inputs), update, alpha=self.gain) if self.base else update

    def fold_factors(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return `down`, `up` and the bias, with the batch normalization folded in."""
        state = self.state_dict()
        up = state["up.weight"].flatten(1) * (state["norm.running_var"] + self.norm.eps).rsqrt()
        bias = state["up.bias"] - up @ state["norm.running_mean"]
        return state["down.weight"], up * self.gain, bias * self.gain


class _Predictor(nn.Module):
    """A backbone with a linear layer that is used only in training: a logit, then any deltas."""

    def __init__(self, backbone: Backbone, output_count: int, start_layer: int = 0) -> None:
        super().__init__()
        feature_count = backbone.architecture.layers[-1].out_channels
        self.backbone, self.start_layer = backbone, start_layer
        self.norm = nn.BatchNorm1d(feature_count, eps=0.01, affine=False)
        self.output = nn.Linear(feature_count, output_count)
        self.output.weight.data *= 0.1

    def compute_loss(self, batch: Samples) -> Tensor:
        device, proposals = self.output.weight.device, batch.proposals
        is_local = self.backbone.architecture.name == VGG16.name
        inputs = torch.from_numpy(batch.local_inputs if is_local else batch.global_inputs)
        features = self.backbone(to_backbone_input(inputs, device), self.start_layer)
        outputs = self.output(self.norm(features) / _FEATURE_DIVISOR).float()
        is_positive = torch.as_tensor(proposals.ious >= NEGATIVE_IOU_THRESHOLD, device=device)
        loss = functional.binary_cross_entropy_with_logits(outputs[:, 0], is_positive.float())
        if outputs.shape[1] > 1:
            deltas = encode_deltas(proposals.rois, proposals.boxes, proposals.landmarks)
            targets = torch.as_tensor(deltas, device=device)
            errors = (outputs[:, 1:] / _DELTA_DIVISOR - targets.nan_to_num()).abs()
            mask = is_positive[:, None] & targets.isfinite()
            loss += REGRESSION_LOSS_WEIGHT * (errors * mask).mean()
        return loss


def pretrain_clarifai(sampler: BatchSampler, stage: StageOptions) -> tuple[Weights, int]:
    """Train the Clarifai net from scratch, on classification and on box and landmark regression.

    Each layer is two low-rank factors, which is four times cheaper to train and far smaller.
    Returns its weights and the step count.
    """

    def sample_batch(batch_size: int, rng: np.random.Generator) -> Samples:
        batch = sampler(batch_size // 2, batch_size - batch_size // 2, rng)
        crops = [apply_photometric_augmentation(crop, rng) for crop in batch.global_inputs]
        return batch._replace(global_inputs=np.stack(crops))

    torch.manual_seed(stage.seed)
    layers = {
        layer.name: LowRankAdapter(layer, rank)
        for layer, rank in zip(CLARIFAI.layers, CLARIFAI_RANKS, strict=True)
    }
    predictor = _Predictor(Backbone(CLARIFAI, layers), 1 + DELTA_COUNT)
    step_count = train_network(
        predictor,
        sample_batch,
        _Predictor.compute_loss,
        stage,
        batch_size=PRETRAINING_BATCH_SIZE,
        optimizer_config=PRETRAINING_OPTIMIZER,
        output_layers=predictor.output,
    )
    return extract_trained_weights(predictor.backbone, {}), step_count


def finetune_backbone(
    architecture: Architecture,
    weights: Weights,
    frozen_count: int,
    sampler: BatchSampler,
    recipe: PaperRecipe,
    stage: StageOptions,
) -> tuple[Weights, int]:
    """Fine-tune a backbone as a face classifier. Return the changed weights and the step count.

    Args:
        architecture: `CLARIFAI` or `VGG16`.
        weights: Its initial weights.
        frozen_count: The number of leading layers to skip; `sampler` must give their activations.
        sampler: The source of batches.
        recipe: The batch size, the optimizer, and the update's rank.
        stage: The budget, seed and checkpoint path.
    """

    def sample_batch(batch_size: int, rng: np.random.Generator) -> Samples:
        positive_count = max(round(batch_size / (1 + NEGATIVES_PER_POSITIVE)), 1)
        return sampler(positive_count, batch_size - positive_count, rng)

    torch.manual_seed(stage.seed)
    backbone = build_backbone(architecture, weights)
    gain = VGG16_UPDATE_GAIN if architecture.name == VGG16.name else 1
    for layer in architecture.layers[frozen_count:]:
        module: nn.Module
        if recipe.rank:
            module = LowRankAdapter(layer, recipe.rank, backbone.layers[layer.name], gain)
        else:
            module = build_merged_layer(f"{architecture.name}.{layer.name}", layer, weights)
            module.requires_grad_()
        backbone.layers[layer.name] = module
    predictor = _Predictor(backbone, 1, frozen_count)
    step_count = train_network(
        predictor,
        sample_batch,
        _Predictor.compute_loss,
        stage,
        batch_size=recipe.batch_size,
        optimizer_config=recipe.optimizer,
        output_layers=predictor.output,
    )
    return extract_trained_weights(backbone, weights), step_count


def extract_trained_weights(backbone: Backbone, initial_weights: Weights) -> Weights:
    """Return the trained layers as a model stores them. New factors are appended to old ones."""
    weights: Weights = {}
    for layer_name, layer in backbone.layers.items():
        name = f"{backbone.architecture.name}.{layer_name}"
        if isinstance(layer, LowRankAdapter):
            down, up, bias = layer.fold_factors()
            if f"{name}.up" in initial_weights:
                down = torch.cat([initial_weights[f"{name}.down"], down])
                up = torch.cat([initial_weights[f"{name}.up"], up], 1)
            bias = bias + initial_weights.get(f"{name}.bias", 0)
            tensors = {"down": down.half(), "up": up.half(), "bias": bias}
        elif next(layer.parameters()).requires_grad:
            weight, bias = (parameter.detach() for parameter in layer.parameters())
            empty_factors = {"down": weight[:0], "up": weight.flatten(1)[:, :0]}
            tensors = {"weight": weight.half(), "bias": bias, **empty_factors}
        else:
            continue
        weights |= {f"{name}.{suffix}": tensor for suffix, tensor in tensors.items()}
    return weights
