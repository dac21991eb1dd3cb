"""ROC and precision-recall plots, with other detectors' curves as overlays."""

import re
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from fuseface.atomic_write import atomic_path
from fuseface.evaluation.benchmark import Benchmark
from fuseface.evaluation.metrics import Curve, EvaluationResult
from fuseface.formats.detections import read_detections
from fuseface.formats.parsing import read_first_lines, read_lines


def read_overlay(path: Path, benchmark: Benchmark) -> dict[str, Curve]:
    """Read a ROC file as FDDB's program writes it, or else score a result file."""
    is_roc = benchmark.max_false_positives is not None
    if is_roc and path.is_file() and re.match(r"[\d.]+\s", read_first_lines(path)[0]):
        y, x = np.array(sorted(line.parse_numbers(2, 3)[:2] for line in read_lines(path))).T
        return {"Continuous" if "cont" in path.name.lower() else "Discrete": Curve(x, y)}
    return benchmark.score_detections(read_detections(path, benchmark.records)).curves


def plot_curves(
    benchmark: Benchmark,
    result: EvaluationResult,
    curves_by_label: dict[str, dict[str, Curve]],
    path: Path,
) -> None:
    """Plot curves to a file.

    Args:
        benchmark: It gives the title and the x range.
        result: Each of its curves gets a panel.
        curves_by_label: By legend label and then by panel title, every curve to draw.
        path: A PNG, SVG or PDF file.
    """
    figure = Figure(figsize=(5.5 * len(result.curves), 4.8), layout="constrained")
    figure.suptitle(f"{benchmark.name.upper()}, {len(benchmark.records):,} images")
    panels = figure.subplots(1, len(result.curves), squeeze=False)[0]
    (x_label, y_label), x_max = result.axis_labels, benchmark.max_false_positives or 1
    for title, panel in zip(result.curves, panels, strict=True):
        for index, (label, curves) in enumerate(curves_by_label.items()):
            if title in curves:
                panel.plot(*curves[title], label=label.replace("$", r"\$"), color=f"C{index}")
        panel.set(title=title, xlabel=x_label, ylabel=y_label, xlim=(0, x_max), ylim=(0, 1.01))
        panel.grid(alpha=0.3)
        panel.legend(loc="lower right" if benchmark.max_false_positives else "lower left")
    with atomic_path(path) as temporary_path:
        figure.savefig(temporary_path, format=path.suffix[1:].lower(), dpi=130)
