"""Accuracy: the public benchmarks, the stress cases, landmarks, and recall by group."""

import csv
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from itertools import chain, tee
from pathlib import Path

import cv2
import numpy as np
from numpy import ndarray

from benchmarks.datasets import list_background_images, load_wider_dev
from benchmarks.registry import BenchmarkedDetector, DetectFunction
from benchmarks.stress_cases import generate_portraits, generate_stress_cases
from fuseface import Faces, box_ops, read_image
from fuseface.evaluation.benchmark import CURVE_THRESHOLD, load_benchmark
from fuseface.evaluation.markdown_table import MarkdownTable
from fuseface.formats.annotations import ImageAnnotation
from fuseface.formats.detections import Detections
from fuseface.formats.helen import read_helen
from fuseface.parallel import PREFETCH_FACTOR, get_core_count

RECALL_IOU_THRESHOLD = 0.4
"""A face is recalled by a detection with this IoU; it allows for the detectors' box styles."""
MIN_GROUP_SIZE = 30
"""A demographic group with fewer faces is marked as too small."""
LANDMARK_IMAGE_SIDE = 640
"""HELEN's images are downscaled to this, since YuNet misses most of their faces at full size."""

_worker_detectors: list[tuple[BenchmarkedDetector, DetectFunction]] = []


def measure_public_benchmarks(
    detectors: Sequence[BenchmarkedDetector], data: Path, names: Sequence[str]
) -> MarkdownTable:
    """Score the datasets in `names`: any of "wider", "fddb" and "afw"."""
    table = MarkdownTable("Public benchmarks, in %")
    for name in names:
        benchmark = load_wider_dev(data) if name == "wider" else load_benchmark(name, data / name)
        paths = [record.path for record in benchmark.records]
        for row, results in _detect_by_name(detectors, paths, CURVE_THRESHOLD).items():
            detections = [Detections.from_arrays(faces.boxes, faces.scores) for faces in results]
            metrics = benchmark.score_detections(detections).metrics
            if "recall" in metrics:
                metrics = {count: metrics["recall"][count] for count in ("100", "1000", "2000")}
            for metric, value in metrics.items():
                table[row, f"{name.upper()} {metric}"] = 100 * value
    return table


def measure_stress_cases(detectors: Sequence[BenchmarkedDetector], data: Path) -> MarkdownTable:
    table = MarkdownTable("Stress cases at default thresholds: recall, in %")
    portraits = generate_portraits(read_helen(data / "helen/testset"))
    cases, inputs = tee(chain(generate_stress_cases(load_wider_dev(data).records), portraits))
    recall_flags = defaultdict(list)
    results = _detect_images(detectors, (case.image for case in inputs))
    for case, faces_per_detector in zip(cases, results, strict=True):
        for detector, faces in zip(detectors, faces_per_detector, strict=True):
            recall_flags[detector.name, case.name] += _get_recall_mask(case.boxes, faces).tolist()
    for (row, case_name), flags in recall_flags.items():
        table[row, f"{case_name} ({len(flags)})"] = 100 * np.mean(flags)
    for row, results in _detect_by_name(detectors, list_background_images(data)).items():
        table[row, "false positives per 100 images"] = 100 * np.mean(list(map(len, results)))
    return table


def measure_landmarks(detectors: Sequence[BenchmarkedDetector], data: Path) -> MarkdownTable:
    samples, inputs = tee(map(_load_downscaled, read_helen(data / "helen/testset")))
    results = _detect_images(detectors, (image for image, _ in inputs))
    errors = np.array(
        [
            [_compute_landmark_error(ground_truth, faces) for faces in faces_per_detector]
            for (_, ground_truth), faces_per_detector in zip(samples, results, strict=True)
        ]
    )
    is_detected = np.isfinite(errors)
    common_errors = errors[is_detected.all(1)]
    table = MarkdownTable("Landmarks on HELEN's test set, in %", decimals=2)
    for index, detector in enumerate(detectors):
        table[detector.name, f"recall, of {len(errors)}"] = 100 * is_detected[:, index].mean()
        column = f"error on the {len(common_errors)} that all detect"
        table[detector.name, column] = 100 * common_errors[:, index].mean()
    return table


def measure_groups(detectors: Sequence[BenchmarkedDetector], data: Path) -> MarkdownTable:
    records = {record.name: record for record in load_wider_dev(data).records}
    with (data / "wider/demographics_dev.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    names = sorted({row["file"].removeprefix("images/") for row in rows})
    table = MarkdownTable("Recall by perceived group on WIDER dev, at default thresholds, in %")
    paths = [records[name].path for name in names]
    for column, results in _detect_by_name(detectors, paths).items():
        recall_masks = {
            name: _get_recall_mask(records[name].boxes, faces)
            for name, faces in zip(names, results, strict=True)
        }
        flags_by_group = defaultdict(list)
        for row in rows:
            is_recalled = recall_masks[row["file"].removeprefix("images/")][int(row["face"])]
            for attribute in ("skin", "age", "gender"):
                flags_by_group[f"{attribute}: {row[f'perceived_{attribute}']}"].append(is_recalled)
        for group, flags in sorted(flags_by_group.items()):
            note = ", too small a sample" if len(flags) < MIN_GROUP_SIZE else ""
            table[f"{group} ({len(flags)}{note})", column] = 100 * np.mean(flags)
    return table


def _detect_by_name(
    detectors: Sequence[BenchmarkedDetector], paths: Sequence[Path], threshold: float | None = None
) -> dict[str, Sequence[Faces]]:
    columns = zip(*_detect_images(detectors, paths, threshold), strict=True)
    return dict(zip((detector.name for detector in detectors), columns, strict=True))


def _detect_images(
    detectors: Sequence[BenchmarkedDetector],
    images: Iterable[Path | ndarray],
    threshold: float | None = None,
) -> Iterator[list[Faces]]:
    """Yield every detector's faces for each image, from one single-threaded process per core.

    Threads would not do: OpenCV's YuNet is not thread-safe.
    """
    worker_count = get_core_count()
    with ProcessPoolExecutor(worker_count, None, _build_detectors, (detectors, threshold)) as pool:
        yield from pool.map(_run_detectors, images, buffersize=PREFETCH_FACTOR * worker_count)


def _build_detectors(detectors: Sequence[BenchmarkedDetector], threshold: float | None) -> None:
    _worker_detectors[:] = [(detector, detector.build(1, threshold)) for detector in detectors]


def _run_detectors(image: Path | ndarray) -> list[Faces]:
    rgb = read_image(image)
    return [detect(detector.convert_channels(rgb)) for detector, detect in _worker_detectors]


def _load_downscaled(record: ImageAnnotation) -> tuple[ndarray, Faces]:
    image = read_image(record.path)
    scale = min(LANDMARK_IMAGE_SIDE / max(image.shape), 1)
    image = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    return image, Faces(record.boxes, landmarks=record.landmarks).scaled(scale)


def _get_recall_mask(ground_truth: ndarray, faces: Faces) -> ndarray:
    ious = box_ops.compute_iou(ground_truth[:, None], faces.boxes)
    return ious.max(1, initial=0) >= RECALL_IOU_THRESHOLD


def _compute_landmark_error(ground_truth: Faces, faces: Faces) -> float:
    """The five points' mean error over the inter-ocular distance; NaN if the face is missed."""
    if not _get_recall_mask(ground_truth.boxes, faces)[0]:
        return np.nan
    expected = box_ops.as_complex(ground_truth.landmarks[0])
    best_index = box_ops.compute_iou(ground_truth.boxes, faces.boxes).argmax()
    predicted = box_ops.as_complex(faces.landmarks[best_index])
    return float(np.abs(predicted - expected).mean() / abs(expected[0] - expected[1]))
