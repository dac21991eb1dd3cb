"""A compact model's networks: the proposal network, and the global and local networks."""

import re
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from fuseface.detection.box_coder import DELTA_COUNT
from fuseface.detection.rois import CropSpec
from fuseface.detection.torch_runtime import Weights
from fuseface.training.compact.config import Architecture
from fuseface.training.compact.layers import (
    OUTPUT_INIT_SCALE,
    FeaturePyramidDetector,
    Residual,
    make_conv_relu,
    make_feature_layers,
)
from fuseface.training.compact.mobilenet import MobileNetProposalNetwork
from fuseface.training.compact.resnet import ResNetGlobalNet


class ProposalNetwork(FeaturePyramidDetector):
    """Predicts a face at every location of three maps, with strides 8, 16 and 32."""

    def __init__(self, widths: tuple[int, ...], depths: tuple[int, ...], neck_width: int) -> None:
        super().__init__(widths[1:], neck_width, residual_count=0)
        self.stem = make_conv_relu(3, widths[0], kernel=4, stride=4)
        self.stages = nn.ModuleList(
            nn.Sequential(
                make_conv_relu(inputs, width, stride=2), *(Residual(width) for _ in range(depth))
            )
            for (inputs, width), depth in zip(pairwise(widths), depths, strict=True)
        )

    def forward(self, images: Tensor) -> list[Tensor]:
        """Map (B, 3, H, W) images in 0..1 to a (B, 7, H / stride, W / stride) map per stride."""
        maps = [self.stem(images)]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        return self.predict_maps(maps[1:])


class GlobalNet(nn.Sequential):
    """Large kernels over a crop with context, as in the Clarifai net."""

    def __init__(self, widths: tuple[int, ...], input_size: int, feature_count: int) -> None:
        super().__init__(
            make_conv_relu(3, widths[0], kernel=7, stride=2),
            *(make_conv_relu(*pair, kernel=5, stride=2) for pair in pairwise(widths)),
            Residual(widths[-1]),
            *make_feature_layers(widths[-1] * (input_size >> len(widths)) ** 2, feature_count),
        )


class LocalNet(nn.Sequential):
    """Stacked 3×3 kernels over a tight crop, as in VGG-16."""

    def __init__(self, widths: tuple[int, ...], input_size: int, feature_count: int) -> None:
        layers: list[nn.Module] = [make_conv_relu(3, widths[0], stride=2)]
        for inputs, width in pairwise(widths):
            layers += [make_conv_relu(inputs, width, stride=2), Residual(width)]
        inputs = widths[-1] * (input_size >> len(widths)) ** 2
        super().__init__(*layers[:-1], *make_feature_layers(inputs, feature_count))


class FeatureExtractor(nn.Module):
    """The global and the local network, with linear outputs that serve only to train them."""

    def __init__(self, global_net: nn.Module, local_net: LocalNet, feature_count: int) -> None:
        super().__init__()
        self.global_net, self.local_net = global_net, local_net
        self.outputs = nn.ModuleList(
            nn.Linear(n * feature_count, 1 + DELTA_COUNT) for n in (1, 1, 2)
        )
        for parameter in self.outputs.parameters():
            parameter.data *= OUTPUT_INIT_SCALE

    def forward(self, global_crops: Tensor, local_crops: Tensor) -> list[Tensor]:
        """Map (B, 3, size, size) crops in 0..1 to each network's (B, feature_count) features."""
        return [self.global_net(global_crops), self.local_net(local_crops)]

    def predict(self, global_crops: Tensor, local_crops: Tensor) -> Tensor:
        """Return (3, B, 15) logits and deltas, from the global, local and fused features."""
        features = self(global_crops, local_crops)
        with torch.autocast(global_crops.device.type, enabled=False):  # Landmarks need float32.
            pairs = zip(self.outputs, [*features, torch.cat(features, 1)], strict=True)
            return torch.stack([output(inputs.float()) for output, inputs in pairs])


class CompactNetworks(nn.Module):
    """Its state dict is a model file's weights."""

    def __init__(
        self, architecture: Architecture, crop_specs: Sequence[CropSpec], seed: int = 0
    ) -> None:
        super().__init__()
        torch.manual_seed(seed)
        widths, neck_width = architecture.proposal_widths, architecture.neck_width
        self.proposal_network = (
            ProposalNetwork(widths, architecture.proposal_depths, neck_width)
            if widths
            else MobileNetProposalNetwork(neck_width)
        )
        (global_size, _), (local_size, _) = crop_specs
        feature_count = architecture.feature_count
        global_net = (
            GlobalNet(architecture.global_widths, global_size, feature_count)
            if architecture.global_widths
            else ResNetGlobalNet(global_size, feature_count)
        )
        local_net = LocalNet(architecture.local_widths, local_size, feature_count)
        self.feature_extractor = FeatureExtractor(global_net, local_net, feature_count)


def infer_architecture(weights: Weights) -> Architecture:
    """Read the architecture from the names and shapes of a `CompactNetworks` state dict."""

    def get_widths(pattern: str) -> tuple[int, ...]:
        matches = (re.fullmatch(rf"{pattern}\.0\.weight", name) for name in weights)
        ordered = sorted(filter(None, matches), key=lambda match: int(match[1]))
        return tuple(len(weights[match[0]]) for match in ordered)

    stage_widths = get_widths(r"proposal_network\.stages\.(\d+)\.0")
    stem = weights.get("proposal_network.stem.0.weight")
    return Architecture(
        proposal_widths=None if stem is None else (len(stem), *stage_widths),
        proposal_depths=tuple(
            len(get_widths(rf"proposal_network\.stages\.{stage}\.(\d+)\.branch\.0"))
            for stage in range(len(stage_widths))
        ),
        neck_width=len(weights["proposal_network.laterals.0.0.weight"]),
        global_widths=get_widths(r"feature_extractor\.global_net\.(\d+)") or None,
        local_widths=get_widths(r"feature_extractor\.local_net\.(\d+)"),
        feature_count=weights["feature_extractor.outputs.0.weight"].shape[1],
    )
