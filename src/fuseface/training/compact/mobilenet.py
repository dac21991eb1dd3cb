"""A proposal network on MobileNetV4-Conv-Small (Qin et al. 2024), from ImageNet weights."""

from pathlib import Path

from torch import Tensor, nn

from fuseface.training.compact.layers import FeaturePyramidDetector, load_pretrained_weights

NECK_WIDTH = 48
# For each block: its first depthwise kernel, its second (0 for none), and its expansion ratio.
_STRIDE_16_BLOCKS = ((5, 5, 3), *[(0, 3, 2)] * 4, (3, 0, 4))
_STRIDE_32_BLOCKS = ((3, 3, 6), (5, 5, 4), (0, 5, 4), (0, 5, 3), (0, 3, 4), (0, 3, 4))


def _make_layer(
    inputs: int,
    outputs: int,
    kernel: int,
    stride: int = 1,
    *,
    groups: int = 1,
    has_relu: bool = True,
    norm_name: str = "bn",
) -> nn.Sequential:
    layer = nn.Sequential()
    if kernel:
        convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, 1, groups, False)
        layer.add_module("conv", convolution)
        layer.add_module(norm_name, nn.BatchNorm2d(outputs))
        layer.add_module("act", nn.ReLU(inplace=True) if has_relu else nn.Identity())
    return layer


class _InvertedBottleneck(nn.Module):
    """It halves the resolution if it changes the width."""

    def __init__(self, inputs: int, outputs: int, first: int, second: int, ratio: int) -> None:
        super().__init__()
        hidden, self._has_skip = inputs * ratio, inputs == outputs
        self.dw_start = _make_layer(inputs, inputs, first, groups=inputs, has_relu=False)
        self.pw_exp = _make_layer(inputs, hidden, 1)
        self.dw_mid = _make_layer(hidden, hidden, second, 2 - self._has_skip, groups=hidden)
        self.pw_proj = _make_layer(hidden, outputs, 1, has_relu=False)

    def forward(self, maps: Tensor) -> Tensor:
        branch = self.pw_proj(self.dw_mid(self.pw_exp(self.dw_start(maps))))
        return maps + branch if self._has_skip else branch


class _Backbone(nn.Module):
    """The stages to stride 32, under timm's parameter names."""

    def __init__(self) -> None:
        super().__init__()
        self.conv_stem, self.bn1 = nn.Conv2d(3, 32, 3, 2, 1, bias=False), nn.BatchNorm2d(32)
        self.blocks = nn.ModuleList(
            nn.Sequential(
                _make_layer(32, hidden, 3, 2, norm_name="bn1"),
                _make_layer(hidden, outputs, 1, norm_name="bn1"),
            )
            for hidden, outputs in ((32, 32), (96, 64))
        )
        for inputs, outputs, blocks in ((64, 96, _STRIDE_16_BLOCKS), (96, 128, _STRIDE_32_BLOCKS)):
            stage = (
                _InvertedBottleneck(outputs if index else inputs, outputs, *block)
                for index, block in enumerate(blocks)
            )
            self.blocks.append(nn.Sequential(*stage))


class MobileNetProposalNetwork(FeaturePyramidDetector):
    """It has the outputs of `ProposalNetwork`. The layers to stride 4 cost most, and are frozen."""

    def __init__(self, neck_width: int) -> None:
        super().__init__((64, 96, 128), neck_width, residual_count=0)
        self.backbone = _Backbone()
        for name in ("conv_stem", "bn1", "blocks.0"):
            self.backbone.get_submodule(name).requires_grad_(False)

    def load_pretrained(self, path: Path) -> None:
        load_pretrained_weights(self.backbone, path, "MobileNetV4-Conv-Small")

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = [self.backbone.bn1(self.backbone.conv_stem(images)).relu_()]
        for stage in self.backbone.blocks:
            maps.append(stage(maps[-1]))
        return self.predict_maps(maps[2:])
