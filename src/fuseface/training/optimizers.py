"""Parameter groups, the learning rate schedule, and Muon."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from fuseface.training.recipes import OptimizerConfig

_MUON_INSTANCE_COUNT = 2  # So that two threads can share the update.


def build_optimizers(
    network: nn.Module,
    config: OptimizerConfig,
    dtype: torch.dtype,
    output_layers: nn.Module,
    pretrained_layers: nn.Module | None = None,
) -> list[Optimizer]:
    """SGD; or Muon for the hidden layers' weights, and AdamW for outputs, biases and norms.

    Args:
        network: Its parameters that require gradients are optimized.
        config: Selects the optimizers and their learning rate multipliers.
        dtype: The precision of Muon's orthogonalization.
        output_layers: The part of `network` that takes `config.output_lr_multiplier`.
        pretrained_layers: The part of `network` that takes `config.pretrained_lr_multiplier`.
    """
    parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
    if config.momentum is not None:
        return [torch.optim.SGD(parameters, momentum=config.momentum)]
    outputs = set(output_layers.parameters())
    pretrained = pretrained_layers.parameters() if pretrained_layers is not None else ()
    multipliers = dict.fromkeys(pretrained, config.pretrained_lr_multiplier)
    multipliers |= dict.fromkeys(outputs, config.output_lr_multiplier)

    def group_parameters(members: list[nn.Parameter]) -> list[dict[str, Any]]:
        groups: dict[float, list[nn.Parameter]] = {}
        for parameter in members:
            groups.setdefault(multipliers.get(parameter, 1.0), []).append(parameter)
        return [{"params": group, "lr_multiplier": key} for key, group in groups.items()]

    hidden = [p for p in parameters if p.ndim > 1 and p not in outputs]
    others = [p for p in parameters if p.ndim <= 1 or p in outputs]
    muons = [
        Muon(group_parameters(hidden[index::_MUON_INSTANCE_COUNT]), config, dtype)
        for index in range(min(_MUON_INSTANCE_COUNT, len(hidden)))
    ]
    adam = torch.optim.AdamW(
        group_parameters(others), betas=(0.9, 0.98), weight_decay=0.0, fused=True
    )
    return [*muons, adam]


def get_learning_rate(config: OptimizerConfig, step: int, completed_fraction: float) -> float:
    """Warm up, hold, then decay linearly to 0 at a `completed_fraction` of 1. Constant for SGD."""
    if config.momentum is not None:
        return config.learning_rate
    warmup, decay = step / config.warmup_steps, (1 - completed_fraction) / config.decay_fraction
    return config.learning_rate * min(warmup, 1, decay)


def step_optimizer(optimizer: Optimizer, learning_rate: float) -> None:
    for group in optimizer.param_groups:
        group["lr"] = learning_rate * group.get("lr_multiplier", 1)
    optimizer.step()
    optimizer.zero_grad()


class Muon(Optimizer):
    """Muon (Jordan et al. 2024) for convolutions, which `torch.optim.Muon` rejects.

    The update is orthogonalized Nesterov momentum, scaled to share AdamW's learning rate.
    """

    def __init__(
        self, groups: Iterable[dict[str, Any]], config: OptimizerConfig, dtype: torch.dtype
    ) -> None:
        super().__init__(groups, {"lr": 0.0})
        self._config, self._dtype = config, dtype

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        beta, weight_decay = self._config.muon_momentum, self._config.weight_decay
        for group in self.param_groups:
            for weight in group["params"]:
                state = self.state[weight]
                if not state:
                    state["momentum"] = torch.zeros_like(weight)
                momentum = state["momentum"].lerp_(weight.grad, 1 - beta)
                matrix = weight.grad.lerp(momentum, beta).reshape(len(weight), -1)
                update = _orthogonalize(matrix.to(self._dtype)).reshape(weight.shape)
                weight.mul_(1 - group["lr"] * weight_decay)
                weight.add_(update, alpha=-group["lr"] * 0.2 * max(matrix.shape) ** 0.5)


def _orthogonalize(matrix: Tensor) -> Tensor:
    """Bring every singular value near 1, by five Newton-Schulz iterations."""
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalize(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(5):
        gram = matrix @ matrix.T
        polynomial = torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        matrix = torch.addmm(matrix, polynomial, matrix, beta=3.4445)
    return matrix
