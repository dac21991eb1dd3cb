"""From PyTorch networks to int8 ONNX graphs that read uint8 pixels."""

import copy
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
import torch
from numpy import ndarray
from torch import Tensor, nn

import fuseface.detection.onnx_runtime  # noqa: F401  It turns telemetry off before the next import.
from fuseface.detection.proposals import OUTPUT_GAINS
from fuseface.training.compact.graph_rewrites import (
    fold_input_convolutions,
    replace_upsampling,
    unshare_constants,
)
from fuseface.training.compact.layers import FeaturePyramidDetector
from fuseface.training.compact.networks import FeatureExtractor
from fuseface.training.export import export_graph, suppress_warnings

# isort: split
from onnxruntime import quantization

MAX_QUANTIZED_WEIGHT = 64
"""The reduced range: full 8-bit weights overflow on x86 processors without VNNI."""


class _ChannelsLast(nn.Module):
    """Takes and returns maps with the channels last, as images are stored."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, *images: Tensor) -> list[Tensor]:
        outputs = self.network(*(image.permute(0, 3, 1, 2) for image in images))
        return [output.permute(0, 2, 3, 1) if output.ndim == 4 else output for output in outputs]


def quantize_proposal_network(network: FeaturePyramidDetector, batches: Sequence[ndarray]) -> bytes:
    """Return the int8 graph. The (B, H, W, 3) uint8 `batches` calibrate the activation ranges."""
    network = copy.deepcopy(network)
    for parameter in network.outputs.parameters():
        parameter.data *= torch.tensor(OUTPUT_GAINS).reshape(-1, *[1] * (parameter.ndim - 1))
    model = _quantize_network(network, ["image"], [[batch] for batch in batches], "bhw")
    replace_upsampling(model.graph)
    return model.SerializeToString()


def quantize_feature_extractor(
    extractor: FeatureExtractor, batches: Sequence[Sequence[ndarray]]
) -> bytes:
    """Return the int8 graph. Each calibration batch holds uint8 global and local crops."""
    names = ["global_crops", "local_crops"]
    return _quantize_network(extractor, names, batches, "b").SerializeToString()


def round_with_error_diffusion(weight: Tensor) -> Tensor:
    """Round a convolution's weights to the quantizer's levels, carrying each error to the next.

    Neighboring pixels are correlated, so an error in a kernel's sum does the most harm.
    """
    taps = weight.flatten(2)
    maxima = taps.abs().amax((1, 2), keepdim=True).clamp(1e-12)
    quantization_scales = maxima / MAX_QUANTIZED_WEIGHT
    sums = (taps / quantization_scales).cumsum(2).round()
    levels = sums.diff(dim=2, prepend=torch.zeros_like(sums[..., :1]))
    rounded = levels.clamp(-MAX_QUANTIZED_WEIGHT, MAX_QUANTIZED_WEIGHT) * quantization_scales
    # The quantizer derives its scale from the largest weight, which must therefore not change.
    return torch.where(taps.abs() == maxima, taps, rounded).reshape(weight.shape)


class _CalibrationReader(quantization.CalibrationDataReader):
    def __init__(self, names: list[str], batches: Sequence[Sequence[ndarray]]) -> None:
        self._feeds = (
            {name: pixels / np.float32(255) for name, pixels in zip(names, batch, strict=True)}
            for batch in batches
        )

    def get_next(self) -> dict[str, ndarray] | None:
        return next(self._feeds, None)


def _quantize_network(
    network: nn.Module, names: list[str], batches: Sequence[Sequence[ndarray]], dynamic_axes: str
) -> onnx.ModelProto:
    network = copy.deepcopy(network)
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d):
            layer.weight.data = round_with_error_diffusion(layer.weight.data)
    inputs = {name: torch.tensor(batches[0][n][:2]) / 255 for n, name in enumerate(names)}
    model = onnx.load_from_string(export_graph(_ChannelsLast(network), inputs, dynamic_axes))
    unshare_constants(model.graph)
    pixel_names = [node.output[0] for node in model.graph.node if set(node.input) & set(names)]
    uint8_range = [{"scale": np.array(1 / 255, np.float32), "zero_point": np.array(0, np.uint8)}]
    with tempfile.TemporaryDirectory() as directory, suppress_warnings():
        path = Path(directory, "int8.onnx")
        quantization.quantize_static(
            model,
            path,
            _CalibrationReader(names, batches),
            op_types_to_quantize=["Conv", "Add", "Relu", "Resize", "MaxPool"],
            per_channel=True,
            reduce_range=True,
            activation_type=quantization.QuantType.QUInt8,
            extra_options={
                "CalibMovingAverage": True,
                "TensorQuantOverrides": dict.fromkeys(pixel_names, uint8_range),
            },
        )
        model = onnx.load(path)
    _use_uint8_input(model.graph, pixel_names)
    fold_input_convolutions(model.graph)
    return model


def _use_uint8_input(graph: onnx.GraphProto, pixel_names: list[str]) -> None:
    """The quantized input equals the image's bytes, so remove the conversion."""
    for node in graph.node:
        if node.op_type == "QuantizeLinear" and node.input[0] in pixel_names:
            node.op_type = "Identity"
            del node.input[1:], node.attribute[:]
    for tensor in graph.input:
        tensor.type.tensor_type.elem_type = onnx.TensorProto.UINT8
    del graph.value_info[:]
