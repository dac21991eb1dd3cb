"""The fraction of faces that `blur` covers, and of background images that it changes."""

from pathlib import Path
from typing import Annotated

import numpy as np
from numpy import ndarray
from typer import Option

from benchmarks.datasets import list_background_images, load_wider_dev
from benchmarks.options import DataDirectory
from fuseface import Detector, Result, box_ops, detect_files
from fuseface.editing.redaction import BLUR_THRESHOLD, Redactor
from fuseface.evaluation.markdown_table import MarkdownTable
from fuseface.formats.fddb import read_fddb
from fuseface.formats.matlab import read_wider_val

MIN_COVERED_FRACTION = 0.9
"""A face is covered if this fraction of the ellipse inscribed in its box is redacted."""


def coverage(
    data: DataDirectory,
    model: str = "fast",
    threshold: float = BLUR_THRESHOLD,
    fddb: Annotated[bool, Option(help="FDDB is a test set: omit it while tuning.")] = True,
) -> None:
    """Count the faces that `blur` covers, and the background images that it changes."""
    medium_masks = read_wider_val(data / "wider")[1]["medium"]
    datasets = {
        "WIDER dev, medium": {
            record.path: record.boxes[medium_masks[record.name]]
            for record in load_wider_dev(data).records
        }
    }
    if fddb:
        datasets["FDDB"] = {record.path: record.boxes for record in read_fddb(data / "fddb")}
    table, detector = MarkdownTable("Coverage of `blur`"), Detector(model, threshold, threads=1)
    for row, boxes_by_path in datasets.items():
        results = detect_paths(list(boxes_by_path), detector)
        is_covered = np.concatenate(
            [
                get_covered_mask(boxes, result.faces.boxes, result.width, result.height)
                for boxes, result in zip(boxes_by_path.values(), results, strict=True)
            ]
        )
        table[row, "images"], table[row, "faces"] = len(results), len(is_covered)
        table[row, "faces covered, %"] = 100 * is_covered.mean()
    results, row = detect_paths(list_background_images(data), detector), "No faces"
    table[row, "images"], table[row, "faces"] = len(results), 0
    table[row, "images changed, %"] = 100 * np.mean([len(result.faces) > 0 for result in results])
    table.show()


def get_covered_mask(ground_truth: ndarray, boxes: ndarray, width: int, height: int) -> ndarray:
    """Return the (M,) mask of faces that `blur`'s default shape and margin cover.

    Args:
        ground_truth: (M, 4) faces.
        boxes: (N, 4) detections to redact.
        width: The image's, in pixels.
        height: The image's, in pixels.
    """
    is_redacted, redactor = np.zeros((height, width), bool), Redactor()
    for box in boxes.tolist():
        region, mask = redactor.compute_mask(box, width, height)
        is_redacted[region] |= mask
    fractions = [compute_redacted_fraction(box, is_redacted) for box in ground_truth]
    return np.array(fractions) >= MIN_COVERED_FRACTION


def detect_paths(paths: list[Path], detector: Detector) -> list[Result]:
    results = list(detect_files(paths, detector))
    if failed := [result for result in results if result.error]:
        raise RuntimeError(f"{failed[0].file}: {failed[0].error}")
    return results


def compute_redacted_fraction(box: ndarray, is_redacted: ndarray) -> float:
    clipped = box_ops.clip_boxes(box, *is_redacted.shape[::-1])
    left, top, right, bottom = clipped.round().astype(int)
    (x, y), radii = box_ops.get_centers(box), np.maximum(box_ops.get_sizes(box) / 2, 1)
    rows, columns = np.ogrid[top:bottom, left:right]
    ellipse = ((columns + 0.5 - x) / radii[0]) ** 2 + ((rows + 0.5 - y) / radii[1]) ** 2 <= 1
    return (is_redacted[top:bottom, left:right] & ellipse).sum() / max(ellipse.sum(), 1)
