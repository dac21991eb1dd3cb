"""Trains a small network for two steps, and saves each rank's parameters in the given directory."""

import sys
from pathlib import Path

import torch
from rich.progress import Progress
from torch import nn

from fuseface.training import distributed, loop
from fuseface.training.recipes import OptimizerConfig
from fuseface.training.run import TrainingRun


def train_and_save(directory):
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(2, 4), nn.BatchNorm1d(4), nn.Linear(4, 1))
    run = TrainingRun(1, 0, directory, Progress(disable=True), steps=2)
    with distributed.init_process_group():
        loop.train_network(
            network,
            lambda count, rng: torch.tensor(rng.normal(size=(count, 2)), dtype=torch.float32),
            lambda network, points: (network(points).float() - points[:, :1]).square().mean(),
            run.get_stage_options("line", "Training", 1),
            batch_size=8,
            optimizer_config=OptimizerConfig(0.1, momentum=0.9),
            output_layers=network[2],
        )
        torch.save(list(network.parameters()), directory / f"rank-{distributed.get_rank()}")


if __name__ == "__main__":
    train_and_save(Path(sys.argv[1]))
