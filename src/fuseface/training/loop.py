"""The training loop, for every network and device: it resumes from its checkpoint."""

import copy
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import repeat
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer

from fuseface.atomic_write import atomic_path
from fuseface.detection.torch_runtime import (
    get_fastest_dtype,
    get_torch_device,
    limit_torch_threads,
)
from fuseface.parallel import disable_opencv_threads
from fuseface.training import distributed
from fuseface.training.optimizers import build_optimizers, get_learning_rate, step_optimizer
from fuseface.training.recipes import OptimizerConfig
from fuseface.training.run import StageOptions

CHECKPOINT_INTERVAL_SECONDS = 60
_CPU_SHARD_COUNT = 2  # The sum of two gradients does not depend on which thread finishes first.
_MIN_SHARD_SIZE = 2  # Batch normalization needs two samples.
_LOSS_SMOOTHING = 0.01


class _Objective[Network: nn.Module, Batch](nn.Module):
    """A network's loss as a module, since DistributedDataParallel must see the forward pass."""

    def __init__(self, network: Network, compute_loss: Callable[[Network, Batch], Tensor]) -> None:
        super().__init__()
        self.network, self._compute_loss = network, compute_loss

    def forward(self, batch: Batch) -> Tensor:
        return self._compute_loss(self.network, batch)


def autocast(device: torch.device) -> torch.autocast:
    """Compute in bfloat16 where `device` does so natively."""
    enabled = get_fastest_dtype(device) == torch.bfloat16
    return torch.autocast(device.type, torch.bfloat16, enabled=enabled)


def train_network[Network: nn.Module, Batch](
    network: Network,
    sample_batch: Callable[[int, np.random.Generator], Batch],
    compute_loss: Callable[[Network, Batch], Tensor],
    stage: StageOptions,
    *,
    batch_size: int,
    optimizer_config: OptimizerConfig,
    output_layers: nn.Module,
    pretrained_layers: nn.Module | None = None,
    prepare_step: Callable[[int], None] = lambda step: None,
) -> int:
    """Train until the stage's budget is spent, earlier runs included, and return the step count.

    A batch is split into shards: one for each `torchrun` process, or else two threads on a CPU.
    Each shard depends only on the seed and the step. The learning rate follows the budget, so a
    slower machine still finishes its schedule. `network` ends on the CPU, in evaluation mode.

    Args:
        network: It is trained in place.
        sample_batch: Returns a shard of the given size. Two threads may call it at once.
        compute_loss: It must use the network that it is passed, which may be a replica.
        stage: The budget, seed and checkpoint path.
        batch_size: The size of all shards together.
        optimizer_config: The optimizers and their schedule.
        output_layers: See `build_optimizers`.
        pretrained_layers: See `build_optimizers`.
        prepare_step: Called with the index of each step, before its shards are sampled.
    """
    device = get_torch_device()
    network.to(device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
    optimizers = build_optimizers(
        network, optimizer_config, get_fastest_dtype(device), output_layers, pretrained_layers
    )
    step, elapsed = _load_checkpoint(stage.checkpoint_path, network, optimizers)
    objectives: dict[int, nn.Module]
    if (shard_count := distributed.get_world_size()) > 1:
        objective = DistributedDataParallel(_Objective(network, compute_loss))
        objectives = {distributed.get_rank(): objective}
    else:
        shard_count = _CPU_SHARD_COUNT if device.type == "cpu" else 1
        objectives = {
            shard: _Objective(_replicate_network(network) if shard else network, compute_loss)
            for shard in range(shard_count)
        }

    def accumulate_gradients(shard: int) -> float:
        rng = np.random.default_rng([stage.seed, step, shard])
        batch = sample_batch(max(batch_size // shard_count, _MIN_SHARD_SIZE), rng)
        with autocast(device):
            loss = objectives[shard](batch) / len(objectives)
        loss.backward()
        return loss.item()

    completed = stage.get_completed_fraction(step, elapsed)
    task = stage.progress.add_task(stage.title, total=1)
    if completed < 1:
        prepare_step(step)  # Loading the first images is not part of the time budget.
    saved_at, mean_loss, first_step = elapsed, 0.0, step
    with _create_shard_pool(len(objectives)) as pool:
        while completed < 1:
            start_time = time.monotonic()
            prepare_step(step)
            loss = sum(pool.map(accumulate_gradients, objectives))
            nn.utils.clip_grad_norm_(network.parameters(), optimizer_config.max_gradient_norm)
            step += 1
            learning_rate = get_learning_rate(optimizer_config, step, completed)
            list(pool.map(step_optimizer, optimizers, repeat(learning_rate)))
            elapsed = distributed.broadcast_from_rank_zero(elapsed + time.monotonic() - start_time)
            completed = stage.get_completed_fraction(step, elapsed)
            mean_loss += (loss - mean_loss) * max(1 / (step - first_step), _LOSS_SMOOTHING)
            status = f"step {step}, loss {mean_loss:.3f}"
            stage.progress.update(task, completed=completed, note=status)
            if elapsed - saved_at >= CHECKPOINT_INTERVAL_SECONDS or completed >= 1:
                _save_checkpoint(stage.checkpoint_path, network, optimizers, step, elapsed)
                saved_at = elapsed
                stage.progress.log(f"{stage.title}: {status}, saved")
    stage.progress.update(task, completed=1)
    network.cpu().eval()
    return step


def _replicate_network[Network: nn.Module](network: Network) -> Network:
    """Share all but the running statistics, which two threads would update in a random order."""
    shared: list[Tensor] = list(network.parameters())
    for module in network.modules():
        if not isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d):
            shared += module.buffers(recurse=False)
    return copy.deepcopy(network, {id(tensor): tensor for tensor in shared})


def _save_checkpoint(
    path: Path, network: nn.Module, optimizers: list[Optimizer], step: int, elapsed: float
) -> None:
    if distributed.get_rank() == 0:
        frozen = {name for name, value in network.named_parameters() if not value.requires_grad}
        checkpoint = {
            "network": {k: v for k, v in network.state_dict().items() if k not in frozen},
            "optimizers": [optimizer.state_dict() for optimizer in optimizers],
            "step": step,
            "seconds": elapsed,
        }
        with atomic_path(path) as temporary_path:
            torch.save(checkpoint, temporary_path)


def _load_checkpoint(
    path: Path, network: nn.Module, optimizers: list[Optimizer]
) -> tuple[int, float]:
    """Load rank 0's checkpoint, if it has one. Return its step count and elapsed seconds."""
    exists = distributed.get_rank() == 0 and path.exists()
    checkpoint = distributed.broadcast_from_rank_zero(
        torch.load(path, "cpu", weights_only=True) if exists else None
    )
    if checkpoint is None:
        return 0, 0.0
    network.load_state_dict(network.state_dict() | checkpoint["network"])
    for optimizer, state in zip(optimizers, checkpoint["optimizers"], strict=True):
        optimizer.load_state_dict(state)
    return checkpoint["step"], checkpoint["seconds"]


@contextmanager
def _create_shard_pool(shard_count: int) -> Iterator[ThreadPoolExecutor]:
    """A thread for each shard. They synchronize once a step, where PyTorch's intra-op threads
    synchronize at every layer, and stall when another process takes a core."""
    threads_per_shard = max(torch.get_num_threads() // shard_count, 1)
    with (
        disable_opencv_threads(),
        limit_torch_threads(threads_per_shard),
        ThreadPoolExecutor(shard_count) as pool,
    ):
        yield pool
