"""Every detector in the comparison, behind one interface."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import cv2
from numpy import ndarray

from benchmarks import baselines
from fuseface.detection.detector import DEFAULT_THRESHOLD, Detector
from fuseface.faces import Faces

SCRFD_PADDING = 0.5
"""The padded variants' border on each side, as a fraction of the image's longer side."""

DetectFunction = Callable[[ndarray], Faces]


@dataclass(frozen=True)
class BenchmarkedDetector:
    """A picklable description of one detector at one setting."""

    name: str
    default_threshold: float
    factory: Callable[[float, int], DetectFunction]
    """Builds the detector from a score threshold and a thread count."""
    takes_bgr: bool = False
    is_stress_only: bool = False
    """A setting for close-ups, which by default runs on the stress cases only."""

    def build(self, threads: int, threshold: float | None = None) -> DetectFunction:
        cv2.setNumThreads(threads)
        return self.factory(threshold or self.default_threshold, threads)

    def convert_channels(self, rgb: ndarray) -> ndarray:
        """Convert to the detector's channel order. It is not timed: users decode to that order."""
        return cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR) if self.takes_bgr else rgb


def list_detectors(models: Sequence[str], weights_directory: Path) -> list[BenchmarkedDetector]:
    """List fuseface's `models` (names or paths), then the baselines."""
    detectors = [
        BenchmarkedDetector(
            f"fuseface {Path(model).stem}", DEFAULT_THRESHOLD, partial(_build_fuseface, model)
        )
        for model in models
    ]
    yunet_path = weights_directory / baselines.YUNET_FILE
    for name, factory in {
        "YuNet_n, OpenCV": partial(baselines.YuNetOpenCV, yunet_path),
        "YuNet_n, OpenCV, 640": partial(baselines.YuNetOpenCV, yunet_path, max_side=640),
        "YuNet_n, ONNX Runtime": partial(baselines.YuNetOnnxRuntime, yunet_path),
    }.items():
        detectors.append(BenchmarkedDetector(name, baselines.YUNET_THRESHOLD, factory, True))
    for name, scrfd_class, file_name in (
        ("SCRFD-2.5G", baselines.ScrfdOnnxRuntime, baselines.SCRFD_2_5G_FILE),
        ("SCRFD-10G", baselines.ScrfdNcnn, baselines.SCRFD_10G_FILE),
    ):
        factory = partial(scrfd_class, weights_directory / file_name)
        threshold, padded = baselines.SCRFD_THRESHOLD, partial(factory, padding=SCRFD_PADDING)
        detectors += [
            BenchmarkedDetector(name, threshold, factory),
            BenchmarkedDetector(f"{name}, padded", threshold, padded, is_stress_only=True),
        ]
    return detectors


def _build_fuseface(model: str, threshold: float, threads: int) -> DetectFunction:
    return Detector(model, threshold, threads=threads).detect
