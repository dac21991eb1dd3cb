"""Latency from an array to faces, and peak memory, at default thresholds."""

import pickle
import tempfile
import time
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
from numpy import ndarray

from benchmarks.commands import make_workload_command, measure_command
from benchmarks.datasets import load_wider_dev
from benchmarks.registry import BenchmarkedDetector
from benchmarks.stress_cases import generate_mosaics
from benchmarks.workloads import detect_once
from fuseface import read_image
from fuseface.evaluation.markdown_table import MarkdownTable


def measure_speed(
    detectors: Sequence[BenchmarkedDetector], data: Path, threads: int, rounds: int
) -> MarkdownTable:
    records = load_wider_dev(data).records
    images = [read_image(record.path) for record in records[::4]]
    image_sets = {
        "640×480": [_crop_to_vga(image) for image in images if image.shape[1] > image.shape[0]],
        "WIDER dev": images[::2],
        "12 MP": [case.image for case in islice(generate_mosaics(records), 2)],
    }
    table = MarkdownTable("Mean milliseconds per image", decimals=2)
    for column, image_set in image_sets.items():
        latencies = _measure_latencies(detectors, image_set, threads, rounds)
        for detector, milliseconds in zip(detectors, latencies, strict=True):
            table[detector.name, column] = milliseconds
    return table


def measure_memory(
    detectors: Sequence[BenchmarkedDetector], data: Path, threads: int
) -> MarkdownTable:
    mosaic = next(generate_mosaics(load_wider_dev(data).records)).image
    table = MarkdownTable("Peak memory of a process that detects in one image, in MB")
    with tempfile.TemporaryDirectory() as directory:
        image_path, detector_path = Path(directory, "image.npy"), Path(directory, "detector.pickle")
        command = make_workload_command(detect_once, detector_path, image_path, threads)
        for column, image in (("640×480", _crop_to_vga(mosaic)), ("12 MP", mosaic)):
            np.save(image_path, image)
            for detector in detectors:
                detector_path.write_bytes(pickle.dumps(detector))
                table[detector.name, column] = measure_command(command).megabytes
    return table


def _crop_to_vga(image: ndarray) -> ndarray:
    scale = max(640 / image.shape[1], 480 / image.shape[0])
    downscaled = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    left = (downscaled.shape[1] - 640) // 2
    return downscaled[:480, left : left + 640].copy()


def _measure_latencies(
    detectors: Sequence[BenchmarkedDetector], images: list[ndarray], threads: int, rounds: int
) -> ndarray:
    """Each detector's milliseconds per image: the median over rounds, in which they alternate."""
    functions = [detector.build(threads) for detector in detectors]
    seconds = np.zeros((rounds, len(detectors)))
    for round_index, index in np.ndindex(seconds.shape):
        inputs = [detectors[index].convert_channels(image) for image in images]
        functions[index](inputs[-1])
        start = time.perf_counter()
        for image in inputs:
            functions[index](image)
        seconds[round_index, index] = time.perf_counter() - start
    return 1000 * np.median(seconds, axis=0) / len(images)
