"""Two processes under `torchrun`, on the loopback interface of a network namespace."""

import runpy
import subprocess
import sys
from pathlib import Path

import torch
from support import get_netns_prefix


def test_two_processes_train_as_one_does(tmp_path):
    script = Path(__file__).with_name("two_steps.py")
    runpy.run_path(script)["train_and_save"](tmp_path / "one")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--master-addr", "127.0.0.1"]
    command = [*get_netns_prefix(), *torchrun, "--nproc-per-node", "2", script, tmp_path / "two"]
    process = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert process.returncode == 0, process.stderr
    expected = torch.load(tmp_path / "one/rank-0")
    for rank in range(2):
        torch.testing.assert_close(torch.load(tmp_path / f"two/rank-{rank}"), expected)
