from pathlib import Path

import numpy as np
import pytest
from support import PORTRAIT, require_dataset

from fuseface.evaluation.benchmark import load_benchmark
from fuseface.evaluation.lfw import score_lfw
from fuseface.evaluation.metrics import score_custom
from fuseface.evaluation.wider import score_wider
from fuseface.formats.annotations import ImageAnnotation
from fuseface.formats.detections import Detections

A, B, C, BACKGROUND = ([x, 0, x + 20, 20] for x in (0, 100, 200, 300))


def make_detections(*boxes):
    return [
        Detections.from_arrays(np.array(boxes, float).reshape(-1, 4), -np.arange(len(boxes)) / 10)
    ]


@pytest.mark.parametrize(
    ("boxes", "ap"),
    [
        ([A, B], 1),
        ([A], 1 / 2),
        ([A, BACKGROUND, B], 1 / 2 + 1 / 3),
        ([A, A, B], 1 / 2 + 1 / 3),
        ([C, C, A, B], 1),
        ([], 0),
    ],
)
def test_average_precision_with_duplicates_and_an_ignored_face(boxes, ap):
    records = [ImageAnnotation.from_arrays("a", Path("a"), [A, B, C], ignored=[0, 0, 1])]
    assert score_custom(records, make_detections(*boxes)).metrics["ap"] == pytest.approx(ap)
    levels = {"easy": {"a": ~records[0].ignored}}
    assert score_wider(records, make_detections(*boxes), levels).metrics["easy"] == pytest.approx(
        ap
    )


def test_wider_dev_scores_its_own_labels_as_perfect():
    dev = load_benchmark("wider", require_dataset("wider")).select_subset(
        require_dataset("wider/val_dev.txt")
    )
    result = dev.score_detections(
        [Detections.from_arrays(r.boxes, np.ones(len(r.boxes))) for r in dev.records]
    )
    assert result.metrics == pytest.approx({"easy": 1, "medium": 1, "hard": 1}, abs=0.002)
    assert (len(dev.records), dev.total_image_count) == (801, 3226)


@pytest.mark.parametrize(
    ("boxes", "accuracy"),
    [([A, [200, 200, 300, 300]], 1), ([[0, 0, 300, 300], [260, 260, 280, 280]], 0), ([], 0)],
)
def test_lfw_takes_the_box_nearest_the_center(boxes, accuracy):
    assert (
        score_lfw([ImageAnnotation.from_arrays("a", PORTRAIT)], make_detections(*boxes)).metrics[
            "accuracy"
        ]
        == accuracy
    )
