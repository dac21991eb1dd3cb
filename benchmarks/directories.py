"""The time and peak memory of whole commands on directories of images."""

import shutil
import tempfile
from itertools import cycle, islice
from pathlib import Path

import cv2
import numpy as np

from benchmarks.baselines import YUNET_FILE
from benchmarks.commands import (
    FUSEFACE,
    Command,
    compare_commands,
    make_workload_command,
    measure_command,
    print_costs,
)
from benchmarks.datasets import load_wider_dev
from benchmarks.options import BaselineDirectory, DataDirectory, DefaceProgram
from benchmarks.workloads import run_yunet
from fuseface.formats.image_index import ImageIndex
from fuseface.media.image_reader import read_displayed_size

LARGE_IMAGE_COUNT = 40


def directories(
    data: DataDirectory, baselines: BaselineDirectory, deface: DefaceProgram = None, rounds: int = 3
) -> None:
    """Time `detect` and `blur` on directories, start-up included."""
    with tempfile.TemporaryDirectory() as name:
        temporary, fddb = Path(name), data / "fddb/originalPics"
        large = _write_large_images(data, temporary / "large")
        dev_paths = [record.path for record in load_wider_dev(data).records[::8]]
        _copy_images(dev_paths, temporary / "dev")
        fddb_paths = ImageIndex(fddb).paths

        def make_yunet_command(directory: Path, max_side: int) -> Command:
            return make_workload_command(run_yunet, directory, baselines / YUNET_FILE, max_side)

        commands: dict[str, Command] = {
            "one small image: fuseface detect": [FUSEFACE, "detect", fddb_paths[0]],
            f"{LARGE_IMAGE_COUNT} JPEGs of 12 MP: fuseface detect": [FUSEFACE, "detect", large],
            "the same: imread, YuNet_n": make_yunet_command(large, 0),
            "the same: imread, YuNet_n at 640": make_yunet_command(large, 640),
            f"FDDB's {len(fddb_paths):,} images: fuseface detect": [FUSEFACE, "detect", fddb],
            "FDDB: imread, YuNet_n": make_yunet_command(fddb, 0),
            f"{len(dev_paths)} of WIDER dev: fuseface blur": [
                *(FUSEFACE, "blur", temporary / "dev", "-o", temporary / "blurred", "--overwrite")
            ],
        }
        if deface:
            # It writes beside its inputs, which would add to the directory that `blur` reads.
            commands["the same: deface"] = [deface, *_copy_images(dev_paths, temporary / "deface")]
        costs = compare_commands(commands, rounds)
        for count in (1000, 10_000):
            directory = temporary / str(count)
            _copy_images(list(islice(cycle(fddb_paths), count)), directory)
            command = [FUSEFACE, "detect", directory]
            costs[f"{count:,} images: fuseface detect"] = measure_command(command)
    print_costs("Whole commands", costs)


def _write_large_images(data: Path, directory: Path) -> Path:
    """Resize AFW's largest images to a phone's 12 MP, at a phone's JPEG quality."""
    directory.mkdir()
    paths = sorted(ImageIndex(data / "afw").paths, key=lambda p: -np.prod(read_displayed_size(p)))
    for path in paths[:LARGE_IMAGE_COUNT]:
        image = cv2.imread(str(path))
        scale = (4032 * 3024 / np.prod(image.shape[:2])) ** 0.5
        image = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_CUBIC)
        cv2.imwrite(str(directory / path.name), image, [cv2.IMWRITE_JPEG_QUALITY, 95])
    return directory


def _copy_images(paths: list[Path], directory: Path) -> list[Path]:
    directory.mkdir()
    return [shutil.copyfile(path, directory / f"{n:05}.jpg") for n, path in enumerate(paths)]
