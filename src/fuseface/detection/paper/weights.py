"""The backbones' weights: the pretrained VGG-16, and a model file's updates to it.

For a layer such as `vgg16.fc6`, a model may hold its `.weight`, its `.bias`, and two factors whose
product `.up @ .down` is added to the weight.
"""

import logging
import os
import zlib
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from torch import nn

from fuseface.detection.paper.backbones import (
    VGG16,
    Architecture,
    Backbone,
    ConvOrLinear,
    LayerSpec,
    build_factored_layer,
)
from fuseface.detection.torch_runtime import Weights
from fuseface.errors import ModelError, format_error

_REPOSITORY, _FILE = "timm/vgg16.tv_in1k", "model.safetensors"
_REVISION = "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f"
_PATH_VARIABLE = "FUSEFACE_VGG16"
_PRETRAINED_LAYER_NAMES = [
    *(f"features.{index}" for index in (0, 2, 5, 7, 10, 12, 14, 17, 19, 21, 24, 26, 28)),
    "pre_logits.fc1",
]
_BIASES_CRC32 = 0x4AF73812

_logger = logging.getLogger(__name__)


def load_pretrained_vgg16() -> Weights:
    """Read the file that `FUSEFACE_VGG16` names, or else the hub's, which is downloaded once."""
    path = Path(os.environ.get(_PATH_VARIABLE) or download_vgg16())
    weights = read_layers(path, VGG16, _PRETRAINED_LAYER_NAMES)
    biases = torch.cat([tensor for name, tensor in weights.items() if name.endswith("bias")])
    if zlib.crc32(biases.numpy().tobytes()) != _BIASES_CRC32:
        raise ModelError(f"{path}: these are not the weights of {_REPOSITORY}")
    return weights


def read_layers(path: Path, architecture: Architecture, names: list[str]) -> Weights:
    """Read a network from a safetensors file, in which its layers have the given names."""
    weights = {}
    try:
        with safe_open(path, "pt") as file:
            for layer, name in zip(architecture.layers, names, strict=True):
                for part, shape in (("weight", layer.shape), ("bias", layer.shape[:1])):
                    tensor = file.get_tensor(f"{name}.{part}").float().reshape(shape)
                    # A view would keep the whole file in memory. That of fc6 is soon replaced.
                    tensor = tensor if tensor.ndim == 2 else tensor.clone()
                    weights[f"{architecture.name}.{layer.name}.{part}"] = tensor
    except (OSError, RuntimeError, SafetensorError) as error:
        raise ModelError(
            f"{path}: cannot read {architecture.name}'s weights from it ({format_error(error)})"
        ) from None
    return weights


def download_vgg16() -> str:
    """Return the path of the pretrained VGG-16 in the Hugging Face cache, downloading it once."""
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # It is read once, on import.
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached_path = try_to_load_from_cache(_REPOSITORY, _FILE, revision=_REVISION)
    if isinstance(cached_path, str):
        return cached_path
    _logger.info("Downloading VGG-16 (553 MB) from Hugging Face, once")
    try:
        return hf_hub_download(_REPOSITORY, _FILE, revision=_REVISION)
    except Exception as error:  # Its HTTP clients' errors share no base class.
        raise ModelError(
            f"cannot download {_FILE} of {_REPOSITORY} from Hugging Face ({format_error(error)}); "
            f"set {_PATH_VARIABLE} to the path of a copy"
        ) from None


def build_backbone(architecture: Architecture, weights: Weights) -> Backbone:
    """Build a frozen backbone. A purely low-rank layer stays factored, which is faster."""
    layers: dict[str, nn.Module] = {}
    for layer in architecture.layers:
        name = f"{architecture.name}.{layer.name}"
        if f"{name}.weight" in weights:
            layers[layer.name] = build_merged_layer(name, layer, weights)
        else:
            parameters = (weights[f"{name}.{part}"].float() for part in ("down", "up", "bias"))
            layers[layer.name] = build_factored_layer(layer, *parameters)
    return Backbone(architecture, layers)


def build_merged_layer(name: str, layer: LayerSpec, weights: Weights) -> ConvOrLinear:
    """Build one layer, with its low-rank update merged into the weight."""
    weight = weights.get(f"{name}.weight", torch.zeros(1).expand(layer.shape)).float()
    if f"{name}.up" in weights:
        up, down = weights[f"{name}.up"].float(), weights[f"{name}.down"].float()
        weight = torch.addmm(weight.flatten(1), up, down.flatten(1))
    bias = weights[f"{name}.bias"].float().reshape(layer.out_channels)
    return ConvOrLinear(weight.reshape(layer.shape), bias, layer.stride, layer.padding)
