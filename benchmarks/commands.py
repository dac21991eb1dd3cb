"""Timing whole commands, with their peak memory. Unix only."""

import statistics
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from fuseface.evaluation.markdown_table import MarkdownTable

FUSEFACE = Path(sys.executable).with_name("fuseface")
Command = list[str | Path]

# A child's peak counts its parent's size at the fork, so a bare interpreter starts each command.
_LAUNCHER = """
import os, sys, time
redirect_stdout = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
start = time.perf_counter()
child = os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=redirect_stdout)
_, status, usage = os.wait4(child, 0)
print(time.perf_counter() - start, usage.ru_maxrss)
sys.exit(os.waitstatus_to_exitcode(status))
"""


class Cost(NamedTuple):
    seconds: float
    megabytes: int


def measure_command(command: Command) -> Cost:
    launch = [sys.executable, "-S", "-c", _LAUNCHER, *command]
    process = subprocess.run(launch, capture_output=True, text=True, check=False)
    if process.returncode:
        raise RuntimeError(f"{command} failed: {process.stderr[-2000:]}")
    seconds, peak = process.stdout.split()
    return Cost(float(seconds), round(int(peak) * (1 if sys.platform == "darwin" else 1024) / 1e6))


def compare_commands(commands: dict[str, Command], rounds: int) -> dict[str, Cost]:
    """Each command's median time and highest peak, over runs that alternate."""
    runs = [[measure_command(command) for command in commands.values()] for _ in range(rounds)]
    return {
        name: Cost(statistics.median(c.seconds for c in costs), max(c.megabytes for c in costs))
        for name, costs in zip(commands, zip(*runs, strict=True), strict=True)
    }


def print_costs(title: str, costs: dict[str, Cost]) -> None:
    table = MarkdownTable(title, decimals=2)
    for row, cost in costs.items():
        table[row, "seconds"], table[row, "peak MB"] = cost
    table.show()


def make_workload_command(function: Callable[..., object], *arguments: object) -> Command:
    """A command that runs one of the functions of `workloads`, with string arguments."""
    code = f"import sys, {function.__module__} as m; m.{function.__name__}(*sys.argv[1:])"
    return [sys.executable, "-c", code, *map(str, arguments)]
