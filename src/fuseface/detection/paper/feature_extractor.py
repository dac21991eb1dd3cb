"""The fc6 features of both backbones, on their device and in its fastest dtype."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from numpy import ndarray
from torch import Tensor

from fuseface.detection.paper.backbones import (
    CLARIFAI,
    VGG16,
    Backbone,
    ConvOrLinear,
    normalize_pixels,
)
from fuseface.detection.paper.weights import build_backbone, load_pretrained_vgg16
from fuseface.detection.paper.winograd import WinogradConv
from fuseface.detection.torch_runtime import (
    Weights,
    deserialize_weights,
    get_fastest_dtype,
    get_torch_device,
    limit_torch_threads,
)
from fuseface.errors import ModelError, format_error

_CROP_BATCH_SIZE = 8
_WINDOW_BATCH_SIZE = 1024
_WINOGRAD_MIN_CHANNELS = 64


class PaperFeatureExtractor:
    """Computes global features with the Clarifai net, and local features with VGG-16."""

    def __init__(
        self, backbones: list[Backbone], threads: int | None = None, device: str | None = None
    ) -> None:
        self._threads, self._device = threads, get_torch_device(device)
        self._dtype = get_fastest_dtype(self._device)
        self.backbones = [self._prepare_backbone(backbone) for backbone in backbones]

    @classmethod
    def from_weights(
        cls, weights: Weights | bytes, threads: int | None = None, device: str | None = None
    ) -> PaperFeatureExtractor:
        """Build both backbones from a model's weights, applied over the pretrained VGG-16."""
        get_torch_device(device)  # Reject an unavailable device before any download.
        pretrained_weights = load_pretrained_vgg16()
        try:
            weights = deserialize_weights(weights) if isinstance(weights, bytes) else weights
            weights = pretrained_weights | weights
            backbones = [build_backbone(CLARIFAI, weights), build_backbone(VGG16, weights)]
        except Exception as error:  # ZIP, NumPy and the arrays' shapes each fail in many ways.
            raise ModelError(f"cannot load the model's networks: {format_error(error)}") from None
        return cls(backbones, threads, device)

    def with_threads(self, threads: int | None) -> PaperFeatureExtractor:
        """Return an extractor that shares these backbones, with another thread count."""
        extractor = copy.copy(self)
        extractor._threads = threads
        return extractor

    def __call__(self, crops: ndarray) -> list[ndarray]:
        """Return each backbone's (N, 4096) features for (N, 224, 224, 3) uint8 crops."""
        return [self.extract_features(backbone, crops) for backbone in self.backbones]

    def extract_features(self, backbone: Backbone, inputs: ndarray, start: int = 0) -> ndarray:
        """Return one backbone's features for crops, or for the activations before layer `start`."""
        with self._enter_inference_mode():
            batches = map(self._prepare_input, torch.from_numpy(inputs).split(_CROP_BATCH_SIZE))
            return _to_array(torch.cat([backbone(batch, start) for batch in batches]))

    def extract_frozen_activations(self, backbone: Backbone, crops: ndarray, stop: int) -> ndarray:
        """Return the (N, H, W, C) float16 activations before layer `stop`, for a few crops."""
        with self._enter_inference_mode():
            feature_maps = backbone.convolve(self._prepare_input(torch.from_numpy(crops)), 0, stop)
            return feature_maps.permute(0, 2, 3, 1).half().cpu().numpy()

    def iter_dense_features(
        self, image: ndarray, rows: ndarray, columns: ndarray
    ) -> Iterator[tuple[slice, list[ndarray]]]:
        """Convolve an image once, and yield each batch of windows with both backbones' features.

        Args:
            image: (H, W, 3) uint8, with sides that are multiples of 16.
            rows: (N,) window rows. A window starts at 16 times its row and column.
            columns: (N,) window columns.
        """
        with self._enter_inference_mode():
            inputs = self._prepare_input(torch.from_numpy(image[None]))
            pooled_maps = [backbone.compute_pooled_maps(inputs) for backbone in self.backbones]
        for start in range(0, len(rows), _WINDOW_BATCH_SIZE):
            batch = slice(start, start + _WINDOW_BATCH_SIZE)
            positions = torch.from_numpy(rows[batch]), torch.from_numpy(columns[batch])
            with self._enter_inference_mode():
                features = [
                    _to_array(backbone.apply_dense_fc6(feature_maps, *positions))
                    for backbone, feature_maps in zip(self.backbones, pooled_maps, strict=True)
                ]
            yield batch, features

    def _prepare_input(self, batch: Tensor) -> Tensor:
        return to_backbone_input(batch, self._device).to(self._dtype)

    @contextmanager
    def _enter_inference_mode(self) -> Iterator[None]:
        with torch.inference_mode(), limit_torch_threads(self._threads):
            yield

    def _prepare_backbone(self, backbone: Backbone) -> Backbone:
        if self._device.type == "cpu" and self._dtype == torch.float32:
            for name, layer in backbone.layers.items():
                if isinstance(layer, ConvOrLinear) and _is_winograd_faster(layer):
                    backbone.layers[name] = WinogradConv(layer.weight, layer.get_parameter("bias"))
        return backbone.to(self._device, self._dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]


def to_backbone_input(batch: Tensor, device: torch.device) -> Tensor:
    """Convert channels-last uint8 pixels, or activations, to a (B, C, H, W) float32 input."""
    batch = batch.to(device)
    if batch.dtype == torch.uint8:
        return normalize_pixels(batch)
    return batch.permute(0, 3, 1, 2).float()


def _is_winograd_faster(layer: ConvOrLinear) -> bool:
    return layer.weight.shape[2:] == (3, 3) and layer.weight.shape[1] >= _WINOGRAD_MIN_CHANNELS


def _to_array(features: Tensor) -> ndarray:
    return features.float().cpu().numpy()
