"""The paper's two backbones, narrow and random, so that tests need no download."""

import numpy as np
import torch

from fuseface.detection.paper.backbones import CLARIFAI, VGG16
from fuseface.detection.paper.weights import build_backbone

SMALL_FEATURE_COUNT = 32


def make_small_architecture(architecture, feature_count=SMALL_FEATURE_COUNT):
    """The same layers, with eight channels each."""
    layers = (
        layer._replace(
            in_channels=min(layer.in_channels, 8),
            out_channels=feature_count if layer.name == "fc6" else 8,
        )
        for layer in architecture.layers
    )
    return architecture._replace(layers=tuple(layers))


def make_small_weights(architecture, feature_count=SMALL_FEATURE_COUNT, bias=True):
    """Return a small architecture, and random weights for it."""
    architecture = make_small_architecture(architecture, feature_count)
    generator, weights = torch.Generator().manual_seed(0), {}
    for layer in architecture.layers:
        name, std = f"{architecture.name}.{layer.name}", (2 / np.prod(layer.shape[1:])) ** 0.5
        weights[f"{name}.weight"] = torch.randn(layer.shape, generator=generator) * std
        weights[f"{name}.bias"] = torch.randn(layer.out_channels, generator=generator) * 0.1 * bias
    return architecture, weights


def make_small_networks(bias=True):
    return [build_backbone(*make_small_weights(each, bias=bias)) for each in (CLARIFAI, VGG16)]


def use_small_backbones(monkeypatch):
    """Make the paper's feature extractor expect small backbones, in float32."""
    module = "fuseface.detection.paper.feature_extractor"
    vgg16, vgg16_weights = make_small_weights(VGG16)
    monkeypatch.setattr(f"{module}.CLARIFAI", make_small_architecture(CLARIFAI))
    monkeypatch.setattr(f"{module}.VGG16", vgg16)
    monkeypatch.setattr(f"{module}.load_pretrained_vgg16", lambda: vgg16_weights)
    monkeypatch.setattr(f"{module}.get_fastest_dtype", lambda device: torch.float32)
