"""Measures a model on the validation and background images, before and after training."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from rich.progress import Progress

from fuseface.detection.detector import DEFAULT_THRESHOLD, Detector
from fuseface.detection.model_file import Model
from fuseface.errors import MediaError
from fuseface.evaluation.benchmark import CURVE_THRESHOLD, Benchmark
from fuseface.evaluation.metrics import score_custom
from fuseface.evaluation.plots import plot_curves
from fuseface.formats.annotations import ImageAnnotation
from fuseface.formats.detections import Detections
from fuseface.parallel import map_ordered
from fuseface.training.data.sources import DataSource


@dataclass
class ValidationReport:
    validation_image_count: int
    background_image_count: int
    """The background images were also trained on."""
    average_precisions: dict[str, float] = field(default_factory=dict)
    false_positive_counts: dict[str, int] = field(default_factory=dict)
    """Both are keyed by the model's label."""
    plot_path: Path | None = None


def validate_model(
    sources: Sequence[DataSource],
    models: dict[str, Model],
    max_count: int,
    plot_path: Path,
    progress: Progress,
) -> ValidationReport:
    """Measure AP on validation images, and false positives in background images.

    Args:
        sources: They give both kinds of image.
        models: By label, such as "before" and "after".
        max_count: Of each kind of image.
        plot_path: Where to write the precision-recall curves, if there are validation faces.
        progress: It receives the progress bars.
    """
    records = [record for source in sources for record in source.validation_records]
    benchmark = Benchmark("validation", records, score_custom, len(records)).subsample(max_count)
    background = [record for s in sources if s.is_background for record in s.records][:max_count]
    report, curves = ValidationReport(len(benchmark.records), len(background)), {}
    for label, model in models.items():
        detector = Detector(model, CURVE_THRESHOLD, threads=1)
        if any(len(record.boxes) for record in benchmark.records):
            result = benchmark.score_detections(_detect_all(detector, benchmark.records, progress))
            report.average_precisions[label] = result.metrics["ap"]
            curves[f"{label}: AP {result.metrics['ap']:.1%}"] = result.curves
        if background:
            results = _detect_all(detector.with_threshold(DEFAULT_THRESHOLD), background, progress)
            report.false_positive_counts[label] = sum(len(each.scores) for each in results)
    if curves:
        plot_curves(benchmark, result, curves, plot_path)
        report.plot_path = plot_path
    return report


def _detect_all(
    detector: Detector, records: list[ImageAnnotation], progress: Progress
) -> list[Detections]:
    def detect_record(record: ImageAnnotation) -> Detections:
        try:
            faces = detector.detect(record.path)
        except MediaError:  # Truncated after its header, which training has reported.
            return Detections()
        return Detections.from_arrays(faces.boxes, faces.scores)

    results = map_ordered(detect_record, records)
    return list(progress.track(results, len(records), description="Validating"))
