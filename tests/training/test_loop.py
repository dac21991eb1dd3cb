import pytest
import torch
from rich.progress import Progress
from torch import nn

from fuseface.training import loop
from fuseface.training.optimizers import build_optimizers, get_learning_rate
from fuseface.training.recipes import OptimizerConfig
from fuseface.training.run import TrainingRun


def train_small_network(directory, steps=8, minutes=1, interrupted_step=None):
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(2, 4), nn.BatchNorm1d(4), nn.Linear(4, 1))

    def prepare_step(step):
        if step == interrupted_step:
            raise InterruptedError

    run = TrainingRun(minutes, 0, directory, Progress(disable=True), steps)
    step_count = loop.train_network(
        network,
        lambda count, rng: torch.tensor(rng.normal(size=(count, 2)), dtype=torch.float32),
        lambda network, points: (network(points).float() - points[:, :1]).square().mean(),
        run.get_stage_options("line", "Training", 1),
        batch_size=8,
        optimizer_config=OptimizerConfig(warmup_steps=2),
        output_layers=network[2],
        prepare_step=prepare_step,
    )
    return step_count, network.state_dict()


def test_a_resumed_run_equals_an_uninterrupted_one(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "CHECKPOINT_INTERVAL_SECONDS", 0)
    expected = train_small_network(tmp_path / "uninterrupted")
    with pytest.raises(InterruptedError):
        train_small_network(tmp_path / "resumed", interrupted_step=3)
    actual = train_small_network(tmp_path / "resumed", interrupted_step=0)
    torch.testing.assert_close(actual, expected, atol=0, rtol=0)
    assert actual[0] == 8


def test_a_spent_time_budget_is_not_spent_again(tmp_path):
    expected = train_small_network(tmp_path, steps=None, minutes=0.001)
    torch.testing.assert_close(train_small_network(tmp_path, steps=None, minutes=0.001), expected)
    assert expected[0] >= 1


def test_the_learning_rate_warms_up_holds_and_decays():
    config = OptimizerConfig(0.01, warmup_steps=10, decay_fraction=0.8)
    rates = [get_learning_rate(config, *point) for point in ((5, 0), (20, 0.2), (60, 0.6))]
    assert rates == pytest.approx([0.005, 0.01, 0.005])


def test_output_and_pretrained_layers_get_their_multipliers():
    network = nn.Sequential(*(nn.Linear(2, 2, bias=False) for _ in range(3)))
    config = OptimizerConfig(output_lr_multiplier=0.1, pretrained_lr_multiplier=0.3)
    groups = {
        parameter: (type(optimizer).__name__, group["lr_multiplier"])
        for optimizer in build_optimizers(network, config, torch.float32, network[2], network[0])
        for group in optimizer.param_groups
        for parameter in group["params"]
    }
    expected = [("Muon", 0.3), ("Muon", 1), ("AdamW", 0.1)]
    assert [groups[layer.weight] for layer in network] == expected
