"""The `paper` model's time and memory."""

import math
import time
from typing import Annotated

from typer import Option

from benchmarks.commands import FUSEFACE, measure_command, print_costs
from benchmarks.options import DataDirectory
from fuseface import Detector
from fuseface.evaluation.benchmark import load_benchmark
from fuseface.media.image_reader import read_displayed_size


def paper(
    data: DataDirectory,
    sliding_window: Annotated[
        bool, Option(help="Also time the sliding window, for minutes.")
    ] = True,
) -> None:
    """Time proposal-based detection on FDDB, and the whole command with either pipeline."""
    paths = [record.path for record in load_benchmark("fddb", data / "fddb").subsample(100).records]
    detector, start_time = Detector("paper"), time.perf_counter()
    for path in paths:
        detector.detect(path)
    seconds = (time.perf_counter() - start_time) / len(paths)
    print(f"Proposal-based, on {len(paths)} images one at a time: {seconds:.2f} s for each")
    del detector
    smallest_path = min(paths, key=lambda path: math.prod(read_displayed_size(path)))
    command = [FUSEFACE, "detect", smallest_path, "--model", "paper"]
    costs = {"Proposal-based": measure_command(command)}
    if sliding_window:
        costs["Sliding window"] = measure_command([*command, "--scan", "dense"])
    print_costs(
        "`fuseface detect --model paper` on an image of {}×{}".format(
            *read_displayed_size(smallest_path)
        ),
        costs,
    )
