"""The protocols against the figures of the benchmarks' own programs."""

import numpy as np
import pytest
from support import require_dataset

from fuseface.evaluation.benchmark import load_benchmark
from fuseface.evaluation.fddb import get_curve_value
from fuseface.evaluation.metrics import Curve
from fuseface.formats.detections import read_detections


def score_results(name, results):
    benchmark = load_benchmark(name, require_dataset(name))
    return benchmark.score_detections(read_detections(results, benchmark.records))


@pytest.mark.parametrize("name", ["jfda", "mtcnn", "pyface"])
def test_fddb_equals_the_official_program(name):
    directory = require_dataset(f"reference/fddb/{name}")
    curves = score_results("fddb", directory / "detections.txt").curves
    for title, file in (("Discrete", "DiscROC.txt"), ("Continuous", "ContROC.txt")):
        y, x = np.loadtxt(directory / file, usecols=(0, 1)).T
        for count in (50, 100, np.inf):
            official = get_curve_value(Curve(x, y), count)
            assert get_curve_value(curves[title], count) == pytest.approx(official, abs=0.001)


@pytest.mark.parametrize(
    ("name", "fitted", "raw"),
    [
        ("DPM", 0.9721, 0.9204),
        ("HeadHunter", 0.9714, 0.9713),
        ("Baseline", 0.9524, 0.9482),
        ("SFD", 0.9985, 0.9982),
    ],
)
def test_afw_equals_the_published_figures(name, fitted, raw):
    metrics = score_results("afw", require_dataset(f"reference/afw/{name}.txt")).metrics
    assert metrics == pytest.approx({"ap": raw, "ap_fitted": fitted}, abs=0.001)
