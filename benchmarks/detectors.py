"""The comparison of detectors: accuracy, latency and memory, and a plot of the first two."""

from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated

from matplotlib.figure import Figure
from typer import BadParameter, Option

from benchmarks import accuracy
from benchmarks.options import BaselineDirectory, DataDirectory
from benchmarks.registry import BenchmarkedDetector, list_detectors
from benchmarks.speed import measure_memory, measure_speed
from fuseface.evaluation.markdown_table import MarkdownTable
from fuseface.parallel import get_core_count

Part = StrEnum("Part", "speed memory public stress landmarks groups")
Dataset = StrEnum("Dataset", "wider fddb afw")


def detectors(
    data: DataDirectory,
    baselines: BaselineDirectory,
    model: Annotated[
        list[str] | None, Option(help="Repeatable.", show_default="fast, accurate")
    ] = None,
    part: Annotated[list[Part] | None, Option(help="Repeatable.", show_default="all")] = None,
    dataset: Annotated[
        list[Dataset] | None, Option(help="For the public part. Repeatable.", show_default="all")
    ] = None,
    only: Annotated[
        list[str] | None,
        Option(help="A detector's name, or else part of several names. Repeatable."),
    ] = None,
    threads: Annotated[int, Option(min=1, help="For speed and memory.")] = get_core_count(),
    rounds: Annotated[int, Option(min=1, help="For speed.")] = 5,
    plot: Annotated[Path, Option(help="AP against latency.")] = Path("accuracy-time.png"),
) -> None:
    """Compare fuseface's models with YuNet and SCRFD."""
    available = list_detectors(model or ["fast", "accurate"], baselines)
    selected = _select_detectors(available, only) if only else available
    general = [d for d in selected if not d.is_stress_only or d.name in (only or ())]
    measurements = {
        "speed": partial(measure_speed, general, data, threads, rounds),
        "memory": partial(measure_memory, general, data, threads),
        "public": partial(accuracy.measure_public_benchmarks, general, data, dataset or Dataset),
        "stress": partial(accuracy.measure_stress_cases, selected, data),
        "landmarks": partial(accuracy.measure_landmarks, general, data),
        "groups": partial(accuracy.measure_groups, general, data),
    }
    parts = [name for name in part or Part if general or name == "stress"]
    tables = {name: measurements[name]().show() for name in parts}
    if "speed" in tables and "public" in tables and "wider" in (dataset or Dataset):
        _plot_accuracy_by_latency(tables["speed"], tables["public"], plot)


def _select_detectors(
    available: list[BenchmarkedDetector], patterns: list[str]
) -> list[BenchmarkedDetector]:
    names, selected_names = [detector.name for detector in available], set()
    for pattern in patterns:
        matches = [pattern] if pattern in names else [name for name in names if pattern in name]
        if not matches:
            raise BadParameter(f"expected a part of one of {names}, got {pattern!r}")
        selected_names.update(matches)
    return [detector for detector in available if detector.name in selected_names]


def _plot_accuracy_by_latency(latencies: MarkdownTable, scores: MarkdownTable, path: Path) -> None:
    figure = Figure(figsize=(11, 4.2), layout="constrained")
    for panel, level in zip(figure.subplots(1, 3), ("easy", "medium", "hard"), strict=True):
        for name in latencies.rows:
            marker, size = ("*", 260) if name.startswith("fuseface") else ("o", 60)
            point = latencies[name, "WIDER dev"], scores[name, f"WIDER {level}"]
            panel.scatter(*point, size, marker=marker, label=name if level == "easy" else None)
        panel.set(title=f"WIDER dev, {level}", xlabel="Milliseconds per image", ylabel="AP, %")
        panel.margins(0.12)
        panel.set_xlim(left=0)
        panel.grid(alpha=0.3)
    figure.legend(loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(path, dpi=100)
