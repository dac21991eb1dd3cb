"""The Clarifai net (ZFNet) and VGG-16, as far as fc6, on single windows and on whole images."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from fuseface.detection.paper.sliding_window import WINDOW_STRIDE

FEATURE_COUNT = 4096

_PIXEL_MEAN = (123.675, 116.28, 103.53)
_PIXEL_STD = (58.395, 57.12, 57.375)
_STRIP_LAYERS, _STRIP_HALO, _STRIP_PIXELS = 4, 8, 500_000


class LayerSpec(NamedTuple):
    name: str
    in_channels: int
    out_channels: int
    kernel_size: int = 3
    stride: int = 1
    padding: int = 1
    has_pooling: bool = False
    has_lrn: bool = False
    """Whether local response normalization follows."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of its weight tensor, which for fc6 is a matrix."""
        if self.name == "fc6":
            return self.out_channels, self.in_channels * self.kernel_size**2
        return self.out_channels, self.in_channels, self.kernel_size, self.kernel_size


class Architecture(NamedTuple):
    name: str
    pool_size: int
    """The kernel size of each max pooling, whose stride is 2."""
    layers: tuple[LayerSpec, ...]
    """The convolutions, then fc6."""


CLARIFAI = Architecture(
    "clarifai",
    3,
    (
        LayerSpec("conv1", 3, 96, kernel_size=7, stride=2, has_pooling=True, has_lrn=True),
        LayerSpec(
            "conv2", 96, 256, kernel_size=5, stride=2, padding=0, has_pooling=True, has_lrn=True
        ),
        LayerSpec("conv3", 256, 384),
        LayerSpec("conv4", 384, 384),
        LayerSpec("conv5", 384, 256),
        LayerSpec("fc6", 256, FEATURE_COUNT, kernel_size=6),
    ),
)
VGG16 = Architecture(
    "vgg16",
    2,
    (
        LayerSpec("conv1_1", 3, 64),
        LayerSpec("conv1_2", 64, 64, has_pooling=True),
        LayerSpec("conv2_1", 64, 128),
        LayerSpec("conv2_2", 128, 128, has_pooling=True),
        LayerSpec("conv3_1", 128, 256),
        LayerSpec("conv3_2", 256, 256),
        LayerSpec("conv3_3", 256, 256, has_pooling=True),
        LayerSpec("conv4_1", 256, 512),
        LayerSpec("conv4_2", 512, 512),
        LayerSpec("conv4_3", 512, 512, has_pooling=True),
        LayerSpec("conv5_1", 512, 512),
        LayerSpec("conv5_2", 512, 512),
        LayerSpec("conv5_3", 512, 512),
        LayerSpec("fc6", 512, FEATURE_COUNT, kernel_size=7),
    ),
)


class ConvOrLinear(nn.Module):
    """A convolution, or with a matrix of weights a fully connected layer. It starts frozen."""

    def __init__(
        self, weight: Tensor, bias: Tensor | None = None, stride: int = 1, padding: int = 0
    ) -> None:
        super().__init__()
        self.weight = nn.Parameter(weight, requires_grad=False)
        self.bias = None if bias is None else nn.Parameter(bias, requires_grad=False)
        self.stride, self.padding = stride, padding

    def forward(self, inputs: Tensor) -> Tensor:
        if self.weight.ndim == 2:
            return functional.linear(inputs, self.weight, self.bias)
        return functional.conv2d(inputs, self.weight, self.bias, self.stride, self.padding)


def build_factored_layer(layer: LayerSpec, down: Tensor, up: Tensor, bias: Tensor) -> nn.Sequential:
    """Build the low-rank layer with the weight `up @ down`, as two consecutive layers."""
    up = up if down.ndim == 2 else up[..., None, None]
    return nn.Sequential(
        ConvOrLinear(down, None, layer.stride, layer.padding), ConvOrLinear(up, bias)
    )


def normalize_pixels(pixels: Tensor) -> Tensor:
    """Convert (B, H, W, 3) uint8 to (B, 3, H, W), standardized with ImageNet's statistics."""
    mean, std = torch.tensor([_PIXEL_MEAN, _PIXEL_STD], device=pixels.device)
    return pixels.float().sub_(mean).div_(std).permute(0, 3, 1, 2)


def apply_offset_pooling(feature_maps: Tensor, pool_size: int) -> Tensor:
    """Pool with stride 2 at all four offsets, interleaved: `[y::2, x::2]` has offset (y, x)."""
    return functional.max_pool2d(feature_maps, pool_size, stride=1)


class Backbone(nn.Module):
    """One of the two networks. `layers` holds each layer's weights as a module, by its name."""

    def __init__(self, architecture: Architecture, layers: Mapping[str, nn.Module]) -> None:
        super().__init__()
        self.architecture, self.layers = architecture, nn.ModuleDict(layers)

    def convolve(self, feature_maps: Tensor, start: int = 0, stop: int = -1) -> Tensor:
        """Run the convolutions, or those from `start` to `stop`. The last pooling is omitted."""
        for layer in self.architecture.layers[start:stop]:
            feature_maps = self.layers[layer.name](feature_maps)
            if layer.has_pooling:  # Before the ReLU, which is equivalent and cheaper.
                feature_maps = functional.max_pool2d(
                    feature_maps, self.architecture.pool_size, 2, ceil_mode=True
                )
            feature_maps = feature_maps.relu_()
            if layer.has_lrn:
                feature_maps = _apply_lrn(feature_maps)
        return feature_maps

    def forward(self, windows: Tensor, start: int = 0) -> Tensor:
        """Map (B, 3, 224, 224) windows, or their activations before layer `start`, to (B, 4096)."""
        pooled = functional.max_pool2d(
            self.convolve(windows, start), self.architecture.pool_size, 2
        )
        return self.layers["fc6"](pooled.flatten(1)).relu_()

    def compute_pooled_maps(self, image: Tensor) -> Tensor:
        """Map a (1, 3, H, W) image, with sides that are multiples of 16, to offset-pooled maps."""
        if self.architecture.pool_size == VGG16.pool_size:
            feature_maps = self.convolve(self._convolve_in_strips(image), _STRIP_LAYERS)
        else:
            feature_maps = self.convolve(image)
        return apply_offset_pooling(feature_maps, self.architecture.pool_size)[0].contiguous()

    def _convolve_in_strips(self, image: Tensor) -> Tensor:
        """Bound memory: VGG-16's first maps take 256 bytes a pixel, and 32 after two blocks."""
        height, strips = (
            max(_STRIP_PIXELS // image.shape[3] // WINDOW_STRIDE, 1) * WINDOW_STRIDE,
            [],
        )
        for top in range(0, image.shape[2], height):
            top_halo = min(top, _STRIP_HALO)
            rows = image[:, :, top - top_halo : top + height + _STRIP_HALO]
            feature_maps = self.convolve(rows, 0, _STRIP_LAYERS)
            strips.append(feature_maps[:, :, top_halo // 4 : (top_halo + height) // 4])
        return torch.cat(strips, 2)

    def apply_dense_fc6(self, pooled: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
        """Return (N, 4096) for N windows of `pooled`: fc6 as a convolution with a dilation of 2.

        It is one matrix product, because `conv2d` would repack 400 MB of weights on each call.
        """
        field_size = 2 * self.architecture.layers[-1].kernel_size - 1
        fields = pooled.unfold(1, field_size, 1).unfold(2, field_size, 1)[..., ::2, ::2]
        return self.layers["fc6"](fields.permute(1, 2, 0, 3, 4)[rows, columns].flatten(1)).relu_()


def _apply_lrn(feature_maps: Tensor) -> Tensor:
    """`local_response_norm` over 5 channels, with alpha 5e-4 and k 2, as a convolution."""
    channels = torch.arange(feature_maps.shape[1], device=feature_maps.device)
    band_matrix = ((channels[:, None] - channels).abs() <= 2).to(feature_maps.dtype)[
        ..., None, None
    ]
    with torch.no_grad():  # The divisor hardly varies, and its gradient is costly.
        multiplier = functional.conv2d(
            feature_maps * feature_maps,
            band_matrix * 1e-4,
            feature_maps.new_full(channels.shape, 2),
        )
        multiplier = multiplier.rsqrt_().mul_(multiplier.sqrt())
    return feature_maps * multiplier
