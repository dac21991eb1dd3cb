"""Datasets that several benchmarks share."""

from pathlib import Path

from fuseface.evaluation.benchmark import Benchmark, load_benchmark
from fuseface.formats.image_index import ImageIndex


def load_wider_dev(data: Path) -> Benchmark:
    """Load the part of WIDER val that settings are tuned on."""
    return load_benchmark("wider", data / "wider").select_subset(data / "wider/val_dev.txt")


def list_background_images(data: Path) -> list[Path]:
    """List the images without faces that no model is trained on."""
    return ImageIndex(data / "nofaces/dev").paths
