"""Building blocks of the compact networks. Model files store their parameters by these names."""

from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

from fuseface.detection.proposals import STRIDES
from fuseface.errors import ModelError, format_error

OBJECTNESS_PRIOR = -4.5
"""The initial logit, since nearly every location is background."""
OUTPUT_INIT_SCALE = 0.1


def make_conv_bn(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    padding = (kernel - stride + 1) // 2
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, padding, bias=False), nn.BatchNorm2d(outputs)
    )


def make_conv_relu(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(*make_conv_bn(inputs, outputs, kernel, stride), nn.ReLU(inplace=True))


def make_feature_layers(inputs: int, feature_count: int) -> list[nn.Module]:
    """The counterpart of fc6 in the paper's networks."""
    linear = nn.Linear(inputs, feature_count, bias=False)
    return [nn.Flatten(), linear, nn.BatchNorm1d(feature_count), nn.ReLU()]


def load_pretrained_weights(layers: nn.Module, path: Path, title: str) -> None:
    """The input stays in 0..1: the first batch normalization absorbs ImageNet's statistics."""
    names = [name for name in layers.state_dict() if not name.endswith("num_batches_tracked")]
    try:
        weights = load_file(path)
        layers.load_state_dict({name: weights[name] for name in names}, strict=False)
    except (SafetensorError, KeyError, RuntimeError) as error:
        raise ModelError(f"{path}: not {title} as safetensors ({format_error(error)})") from None


class Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(make_conv_relu(width, width), make_conv_bn(width, width))

    def forward(self, maps: Tensor) -> Tensor:
        return functional.relu(maps + self.branch(maps))


class FeaturePyramidDetector(nn.Module):
    """A top-down feature pyramid, with the seven outputs of `detection.proposals` per location."""

    def __init__(self, stage_widths: tuple[int, ...], neck_width: int, residual_count: int) -> None:
        super().__init__()
        self.laterals = nn.ModuleList(make_conv_bn(width, neck_width, 1) for width in stage_widths)
        self.towers = nn.ModuleList(make_conv_relu(neck_width, neck_width) for _ in STRIDES)
        for tower in self.towers:
            tower.extend(Residual(neck_width) for _ in range(residual_count))  # type: ignore[operator]
        outputs = [nn.Conv2d(neck_width, 7, 1) for _ in STRIDES]
        for output in outputs:
            weight, bias = output.parameters()
            weight.data *= OUTPUT_INIT_SCALE
            bias.data *= OUTPUT_INIT_SCALE
            bias.data[0] = OBJECTNESS_PRIOR
        self.outputs = nn.ModuleList(outputs)

    def predict_maps(self, stage_maps: list[Tensor]) -> list[Tensor]:
        """Map the backbone's features at each stride to a (B, 7, H / stride, W / stride) map."""
        output_maps: list[Tensor] = []
        maps = None
        for level in reversed(range(len(STRIDES))):
            merged = self.laterals[level](stage_maps[level])
            if maps is not None:
                merged = merged + functional.interpolate(maps, scale_factor=2.0)
            maps = functional.relu(merged)
            output_maps.insert(0, self.outputs[level](self.towers[level](maps)))
        return output_maps
