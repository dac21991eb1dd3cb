"""How time and memory grow with an image's pixels, with its faces, and over many images."""

import math
import tempfile
import timeit
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from benchmarks.commands import make_workload_command, measure_command, print_costs
from benchmarks.workloads import detect_array, detect_random_sizes
from fuseface import Detector, read_image
from fuseface.evaluation.markdown_table import MarkdownTable

PORTRAIT = Path(__file__).parent.parent / "examples/astronaut.jpg"
_MIN_FACE = 24
_TILE_SIZE = 80


def scaling() -> None:
    """Time and peak memory against pixels and faces, with `min_face` held at 24."""
    images = {
        f"{size} MP, one face": partial(_make_crowd_image, size, 1) for size in (2, 12, 15, 48, 120)
    }
    images |= {
        f"15 MP, {count:,} faces": partial(_make_crowd_image, 15, count) for count in (500, 2000)
    }
    table, detector = MarkdownTable("One image"), Detector(min_face=_MIN_FACE)
    with tempfile.TemporaryDirectory() as directory:
        for row, make_image in images.items():
            image, path = make_image(), Path(directory, "image.npy")
            np.save(path, image)
            table[row, "detected"] = len(detector.detect(image))
            table[row, "ms"] = 1000 * min(
                timeit.repeat(partial(detector.detect, image), number=1, repeat=3)
            )
            table[row, "peak MB"] = measure_command(
                make_workload_command(detect_array, path, _MIN_FACE)
            ).megabytes
    table.show()
    costs = {
        f"{count:,} images": measure_command(make_workload_command(detect_random_sizes, count))
        for count in (1000, 10_000)
    }
    print_costs("Images of random sizes", costs)


def _make_crowd_image(megapixels: float, face_count: int) -> np.ndarray:
    height = round(math.sqrt(megapixels * 1e6 * 3 / 4))
    image = np.full((height, height * 4 // 3, 3), 128, np.uint8)
    head = cv2.resize(
        read_image(PORTRAIT)[20:220, 125:325],
        (_TILE_SIZE, _TILE_SIZE),
        interpolation=cv2.INTER_AREA,
    )
    for index in range(face_count):
        top, left = (_TILE_SIZE * n for n in divmod(index, image.shape[1] // _TILE_SIZE))
        image[top : top + _TILE_SIZE, left : left + _TILE_SIZE] = head
    return image
