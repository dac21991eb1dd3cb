"""ResNets (He et al. 2016) that start from ImageNet weights: a global network, and the teacher."""

from pathlib import Path

from torch import Tensor, nn
from torch.nn import functional

from fuseface.training.compact.layers import (
    FeaturePyramidDetector,
    load_pretrained_weights,
    make_conv_bn,
    make_feature_layers,
)


class _BasicBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1, self.bn1 = make_conv_bn(inputs, outputs, stride=stride)
        self.conv2, self.bn2 = make_conv_bn(outputs, outputs)
        self.downsample = make_conv_bn(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, maps: Tensor) -> Tensor:
        branch = self.bn2(self.conv2(self.bn1(self.conv1(maps)).relu_()))
        return functional.relu(self.downsample(maps) + branch)


class ResNetBackbone(nn.Module):
    """The stem and the first stages, under their published parameter names."""

    def __init__(self, title: str, depths: tuple[int, ...]) -> None:
        super().__init__()
        self.conv1, self.bn1 = make_conv_bn(3, 64, kernel=7, stride=2)
        self._title, self._stage_names = title, [f"layer{n + 1}" for n in range(len(depths))]
        for index, (name, depth) in enumerate(zip(self._stage_names, depths, strict=True)):
            width = 64 << index
            inputs = [max(width // 2, 64), *[width] * (depth - 1)]
            self.add_module(name, nn.Sequential(*(_BasicBlock(n, width) for n in inputs)))

    def extract_maps(self, images: Tensor) -> list[Tensor]:
        """Return each stage's features, from stride 4, for (B, 3, H, W) images in 0..1."""
        maps = [functional.max_pool2d(self.bn1(self.conv1(images)).relu_(), 3, 2, 1)]
        for name in self._stage_names:
            maps.append(self.get_submodule(name)(maps[-1]))
        return maps[1:]

    def get_pretrained_layers(self) -> nn.ModuleDict:
        names = ["conv1", "bn1", *self._stage_names]
        return nn.ModuleDict({name: self.get_submodule(name) for name in names})

    def load_pretrained(self, path: Path) -> None:
        load_pretrained_weights(self.get_pretrained_layers(), path, self._title)


class ResNetGlobalNet(ResNetBackbone):
    """Three stages of ResNet-18, and a feature layer."""

    def __init__(self, input_size: int, feature_count: int) -> None:
        super().__init__("ResNet-18", (2, 2, 2))
        inputs = 256 * (input_size // 16) ** 2
        self.features = nn.Sequential(*make_feature_layers(inputs, feature_count))

    def forward(self, images: Tensor) -> Tensor:
        return self.features(self.extract_maps(images)[-1])

    def freeze_stem(self) -> None:
        """The first layers need no fine-tuning, and their large maps cost the most."""
        for name in ("conv1", "bn1", "layer1.0"):
            self.get_submodule(name).requires_grad_(False)


class Teacher(FeaturePyramidDetector):
    """ResNet-34 with the outputs of a proposal network."""

    def __init__(self, depths: tuple[int, ...] = (3, 4, 6, 3), neck_width: int = 128) -> None:
        super().__init__((128, 256, 512), neck_width, residual_count=1)
        self.backbone = ResNetBackbone("ResNet-34", depths)

    def forward(self, images: Tensor) -> list[Tensor]:
        return self.predict_maps(self.backbone.extract_maps(images)[1:])
