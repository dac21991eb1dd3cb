"""A benchmark: a dataset's annotations with the protocol that scores them."""

import logging
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal

from fuseface.detection.detector import DEFAULT_THRESHOLD, Detector
from fuseface.errors import DataError
from fuseface.evaluation import lfw
from fuseface.evaluation.afw import score_afw
from fuseface.evaluation.fddb import FALSE_POSITIVE_COUNTS, score_fddb
from fuseface.evaluation.metrics import EvaluationResult, score_custom
from fuseface.evaluation.wider import score_wider
from fuseface.formats.annotations import ImageAnnotation, Split, require_images
from fuseface.formats.classes import validate_classes
from fuseface.formats.detections import Detections, RecordLookup
from fuseface.formats.discovery import read_annotated_dataset
from fuseface.formats.fddb import read_fddb
from fuseface.formats.image_index import ImageIndex
from fuseface.formats.matlab import read_afw, read_wider_val
from fuseface.formats.parsing import read_lines
from fuseface.parallel import map_ordered

CURVE_THRESHOLD = 0.01
"""A score threshold that is low enough to trace a whole curve."""

ScoringProtocol = Callable[[list[ImageAnnotation], Sequence[Detections]], EvaluationResult]

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Benchmark:
    name: str
    records: list[ImageAnnotation]
    protocol: ScoringProtocol
    total_image_count: int
    """The size of the complete dataset or split, of which `records` may be a subset."""
    threshold: float = CURVE_THRESHOLD
    """The score threshold at which to run a detector."""
    max_false_positives: int | None = None
    """The end of the x axis, if the curves are ROC curves and not precision-recall curves."""

    def select_subset(self, subset: Path) -> Benchmark:
        """Keep the images that the text file `subset` lists, one per line."""
        lookup, selected = RecordLookup(self.records), {}
        for line in read_lines(subset):
            index = lookup.find_index(line.text, subset)
            if index is None:
                raise line.error(f"{line.text[:80]!r} is not an image of {self.name}")
            selected[index] = self.records[index]
        if not selected:
            raise DataError(f"{subset}: lists no images")
        return replace(self, records=list(selected.values()))

    def subsample(self, max_count: int | None) -> Benchmark:
        """Keep at most `max_count` evenly spaced images; None keeps all."""
        total = len(self.records)
        count = min(max_count or total, total)
        return replace(self, records=[self.records[n * total // count] for n in range(count)])

    def run_detector(self, detector: Detector) -> Iterator[Detections]:
        """Detect in each image, in order, on all cores."""
        require_images(self.records, "; to score a part of the dataset, give `subset`")
        workers = 1 if detector.pipeline.is_sequential else None
        results = map_ordered(lambda record: detector.detect(record.path), self.records, workers)
        return (Detections.from_arrays(faces.boxes, faces.scores) for faces in results)

    def score_detections(self, detections: Sequence[Detections]) -> EvaluationResult:
        """Apply the protocol to one entry of `detections` for each of `records`."""
        return self.protocol(self.records, detections)


def load_benchmark(
    name: str,
    root: Path,
    labels: Path | None = None,
    *,
    classes: Collection[str] = (),
    split: Split | Literal["all"] | None = None,
) -> Benchmark:
    """Read a dataset's annotations.

    Args:
        name: "fddb", "afw", "wider", "lfw" or "custom". The other options are for "custom".
        root: The dataset's directory.
        labels: The label file or directory, if `root` has several or none.
        classes: The names of the classes that are faces.
        split: By default val if it is labelled, or else test, or else every image.
    """
    if not root.is_dir():
        raise DataError(f"{root}: no such directory")
    match name:
        case "fddb":
            records = read_fddb(root)
            benchmark = Benchmark(name, records, score_fddb, len(records))
            benchmark = replace(benchmark, max_false_positives=FALSE_POSITIVE_COUNTS[-1])
        case "afw":
            records = read_afw(root)
            benchmark = Benchmark(name, records, score_afw, len(records))
        case "wider":
            records, levels = read_wider_val(root)
            benchmark = Benchmark(name, records, partial(score_wider, levels=levels), len(records))
        case "lfw":
            images = ImageIndex(root)
            records = [ImageAnnotation.from_arrays(images.get_name(p), p) for p in images.paths]
            image_count = max(lfw.IMAGE_COUNT, len(records))
            benchmark = Benchmark(name, records, lfw.score_lfw, image_count, DEFAULT_THRESHOLD)
        case "custom":
            benchmark = _load_custom(root, labels, classes, split)
        case _:
            raise ValueError(f"expected a `name` of fddb, afw, wider, lfw or custom, got {name!r}")
    if not benchmark.records:
        raise DataError(f"{root}: found no images of {name}")
    return benchmark


def _load_custom(
    root: Path, labels: Path | None, classes: Collection[str], split: str | None
) -> Benchmark:
    dataset = read_annotated_dataset(root, labels, classes)
    validate_classes(classes, dataset.class_counts)
    labelled_splits = {record.split or "train" for record in dataset.records}
    if split is None:
        split = next((name for name in ("val", "test") if name in labelled_splits), "all")
        if len(labelled_splits) > 1:
            _log.info(f"Scoring the {split} split; `split` selects another")
    elif split not in {*labelled_splits, "all"}:
        expected = ", ".join(sorted(labelled_splits))
        raise DataError(f"{root}: expected a labelled `split` ({expected}), got {split!r}")
    records, unlabelled = (
        [record for record in part if split in ("all", record.split or "train")]
        for part in (dataset.records, dataset.unlabelled)
    )
    return Benchmark("custom", records, score_custom, len(records) + len(unlabelled))
