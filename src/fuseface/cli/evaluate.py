"""The `evaluate` command."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from fuseface.cli import options
from fuseface.detection.detector import Detector, get_pipeline_type
from fuseface.errors import UsageError

_CUSTOM_PANEL = "Custom datasets"


def evaluate(
    name: Annotated[
        Literal["fddb", "afw", "wider", "lfw", "custom"],
        Argument(metavar="fddb|afw|wider|lfw|custom", help="The benchmark."),
    ],
    root: Annotated[Path, Argument(exists=True, file_okay=False, help="The dataset's directory.")],
    model: Annotated[
        str | None,
        Option(metavar="MODEL", help="fast, accurate, paper, or a file.", show_default="fast"),
    ] = None,
    detections: Annotated[
        Path | None,
        Option(exists=True, help="Score results: in the benchmark's format, JSON Lines or CSV."),
    ] = None,
    subset: Annotated[
        Path | None, Option(exists=True, dir_okay=False, help="Score only the images listed here.")
    ] = None,
    labels: Annotated[
        Path | None,
        Option(exists=True, help="The label file or directory.", rich_help_panel=_CUSTOM_PANEL),
    ] = None,
    classes: Annotated[
        list[str] | None,
        Option(
            metavar="NAME...",
            help="The label classes that are faces.",
            rich_help_panel=_CUSTOM_PANEL,
        ),
    ] = None,
    split: Annotated[
        Literal["train", "val", "test", "all"] | None,
        Option(
            help="The split to score.",
            show_default="val, else test, else all",
            rich_help_panel=_CUSTOM_PANEL,
        ),
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON, with fractions.")] = False,
    plot: Annotated[
        Path | None, Option(dir_okay=False, help="Plot the curves to a PNG, SVG or PDF file.")
    ] = None,
    overlay: Annotated[
        list[Path] | None,
        Option(exists=True, help="Also plot other results, or an FDDB ROC file. Repeatable."),
    ] = None,
    min_face: options.MinFace = None,
    scan: options.Scan = "guided",
    device: options.Device = None,
) -> None:
    """Score a model, or any detector's results, on a benchmark or on your own labels.

    Example: fuseface evaluate fddb data/fddb --plot roc.png
    """
    from fuseface.cli.progress import progress_bars
    from fuseface.evaluation.benchmark import load_benchmark
    from fuseface.formats.detections import read_detections

    if model and detections:
        raise UsageError("give --model or --detections, not both")
    if overlay and not plot:
        raise UsageError("--overlay needs --plot")
    if (labels or classes or split) and name != "custom":
        raise UsageError(f"--labels, --classes and --split are for custom, not {name}")
    if plot and (name == "lfw" or plot.suffix.lower() not in (".png", ".svg", ".pdf")):
        raise UsageError("--plot writes .png, .svg or .pdf, for any benchmark but lfw")
    # A subset is itself a selection, from any split.
    split = split or ("all" if subset else None)
    benchmark = load_benchmark(name, root, labels, classes=classes or (), split=split)
    benchmark = benchmark.select_subset(subset) if subset else benchmark
    if plot:
        from fuseface.evaluation.plots import plot_curves, read_overlay

        if plot.exists() and any(
            r.path.is_file() and plot.samefile(r.path) for r in benchmark.records
        ):
            raise UsageError(f"--plot {plot} is one of the dataset's images")
        overlays = {
            "/".join(path.parts[-2:]): read_overlay(path, benchmark) for path in overlay or ()
        }
    image_count = len(benchmark.records)
    if detections:
        predictions = read_detections(detections, benchmark.records)
    else:
        detector = Detector(
            model or "fast",
            benchmark.threshold,
            min_face=min_face,
            threads=None if get_pipeline_type(scan).is_sequential else 1,
            device=device,
            scan=scan,
        )
        with progress_bars() as progress:
            pending = benchmark.run_detector(detector)
            predictions = list(progress.track(pending, image_count, description="Detecting"))
    result = benchmark.score_detections(predictions)
    counts = {
        "benchmark": name,
        "images": image_count,
        "images_in_set": benchmark.total_image_count,
        "faces": result.face_count,
    }
    print(json.dumps(counts | result.metrics) if as_json else _format_table(counts, result.metrics))
    if plot:
        label = detections.name if detections else f"fuseface {Path(model or 'fast').stem}"
        plot_curves(benchmark, result, {label: result.curves, **overlays}, plot)


def _format_table(counts: dict[str, Any], metrics: dict[str, Any]) -> str:
    title = "{benchmark}: {images:,} of {images_in_set:,} images, {faces:,} faces"
    lines = [title.format(**counts)]
    if "recall" in metrics:
        lines.append("false positives" + "".join(f"{count:>9}" for count in metrics["recall"]))
    for name, value in metrics.items():
        values = value.values() if isinstance(value, dict) else [value]
        lines.append(f"{name:15}" + "".join(f"{fraction:9.2%}" for fraction in values))
    return "\n".join(lines)
