"""Every feature, through the API and the command, on images that nothing was tuned on."""

import io
import json
import math
import tempfile
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image

import fuseface
from benchmarks.commands import FUSEFACE, Command, measure_command
from benchmarks.options import DataDirectory
from fuseface.evaluation.markdown_table import MarkdownTable
from fuseface.formats.image_index import ImageIndex
from fuseface.parallel import get_core_count

_DIRECTORY_IMAGE_COUNT = 300
_BATCH_IMAGE_COUNT = 100
_MOSAIC_SIDE = 10


def features(data: DataDirectory) -> None:
    """Time each feature on the stock images of `groups`, alone, tiled and as a directory."""
    paths = ImageIndex(data / "groups").paths[:_DIRECTORY_IMAGE_COUNT]
    calls, commands = (
        MarkdownTable("The API, in milliseconds"),
        MarkdownTable("Commands, in seconds", decimals=2),
    )
    with tempfile.TemporaryDirectory() as name:
        temporary = Path(name)
        inputs = _write_inputs(paths, temporary)
        for column, path in inputs.items():
            if path.is_file():
                for row, call in _list_api_calls(
                    path, temporary / f"redacted{path.suffix}"
                ).items():
                    calls[row, column] = 1000 * min(timeit.repeat(call, number=1, repeat=2))
            output = temporary / "output" / path.name
            if path.is_file():
                pipeline = '"$0" blur - -o - < "$1"'
                command: Command = ["sh", "-c", pipeline, FUSEFACE, path]
                commands["blur - -o -", column] = measure_command(command).seconds
            for row, options in {
                "detect": [],
                "detect --format coco": ["-o", output / "faces.json"],
                "detect --draw": [output / "drawn"],
                "blur": ["-o", output / "blurred"],
                "blur --review": [output / "review", "-o", output / "reviewed"],
                "crop": ["-o", output / "crops"],
                "crop --align": ["-o", output / "aligned"],
            }.items():
                subcommand, *flags = row.split()
                commands[row, column] = measure_command(
                    [FUSEFACE, subcommand, path, *flags, *options]
                ).seconds
    calls.show()
    commands.show()


def batches(data: DataDirectory, rounds: int = 3) -> None:
    """Compare `detect_batch` with loops, on the stock images of `groups`."""
    paths = ImageIndex(data / "groups").paths[:_BATCH_IMAGE_COUNT]
    arrays = list(map(fuseface.read_image, paths))
    batches_by_name = {
        "paths": paths,
        "arrays": arrays,
        "160 px arrays": [cv2.resize(image, (160, 120)) for image in arrays] * 4,
        "12 MP arrays": [cv2.resize(image, (4000, 3000)) for image in arrays[:8]],
    }
    table = MarkdownTable(f"Images per second, on {get_core_count()} cores", decimals=2)
    detector, one_thread_detector = fuseface.Detector(), fuseface.Detector(threads=1)
    functions: dict[str, Callable[[Any], object]] = {
        "loop, one thread": lambda images: list(map(one_thread_detector.detect, images)),
        "loop, all threads": lambda images: list(map(detector.detect, images)),
        "detect_batch": detector.detect_batch,
    }
    for column, images in batches_by_name.items():
        seconds = dict.fromkeys(functions, math.inf)
        for row in list(functions) * rounds:  # The runs alternate, so that drift affects all.
            elapsed = timeit.timeit(partial(functions[row], images), number=1)
            seconds[row] = min(seconds[row], elapsed)
        for row in functions:
            table[row, column] = len(images) / seconds[row]
        table["detect_batch / one thread", column] = (
            seconds["loop, one thread"] / seconds["detect_batch"]
        )
    table.show()


def dataset_copies(data: DataDirectory) -> None:
    """Time `blur` on a labelled dataset, with its labels as `--faces` and as other files."""
    table = MarkdownTable("Commands, in seconds", decimals=2)
    with tempfile.TemporaryDirectory() as name:
        for image_count in (10, _DIRECTORY_IMAGE_COUNT):
            root = Path(name, str(image_count))
            images = root / "data/images"
            images.mkdir(parents=True)
            for path in ImageIndex(data / "groups").paths[:image_count]:
                (images / path.name).write_bytes(path.read_bytes())
            for format_name, output in (("yolo", "data/labels"), ("coco", "coco.json")):
                measure_command(
                    [FUSEFACE, "detect", images, "--format", format_name, "-o", root / output]
                )
            for index, (row, options) in enumerate(
                {
                    "blur": [],
                    "blur --copy-other-files": ["--copy-other-files"],
                    "blur --faces, YOLO": ["--faces", root / "data/labels"],
                    "blur --faces, COCO": ["--faces", root / "coco.json"],
                }.items()
            ):
                command = [FUSEFACE, "blur", root / "data", "-o", root / str(index), *options]
                table[row, f"{image_count} images"] = measure_command(command).seconds
        root = Path(name, "labels")
        root.mkdir()
        annotation = {
            "image_id": 1,
            "bbox": [1.5, 2.5, 30.25, 40.75],
            "segmentation": [[123.45] * 50],
        }
        (root / "coco.json").write_text(json.dumps({"annotations": [annotation] * 215_000}))
        command = [FUSEFACE, "blur", root, "-o", Path(name, "copy"), "--copy-other-files"]
        table["blur --copy-other-files", "100 MB of JSON"] = measure_command(command).seconds
    table.show()


def _write_inputs(paths: list[Path], temporary: Path) -> dict[str, Path]:
    tiles = [np.array(Image.open(path).convert("RGB").resize((600, 400))) for path in paths]
    rows = np.array(tiles[: _MOSAIC_SIDE**2]).reshape(_MOSAIC_SIDE, _MOSAIC_SIDE, 400, 600, 3)
    mosaic = Image.fromarray(np.hstack(np.hstack(rows)))
    mosaic.save(temporary / "large.jpg", quality=92)
    mosaic.save(temporary / "large.png", compress_level=1)
    (temporary / "directory").mkdir()
    for path in paths:
        (temporary / "directory" / path.name).write_bytes(path.read_bytes())
    large = {
        f"24 MP {format_name}": temporary / f"large.{suffix}"
        for format_name, suffix in (("JPEG", "jpg"), ("PNG", "png"))
    }
    return {"small JPEG": paths[0], **large, f"{len(paths)} images": temporary / "directory"}


def _list_api_calls(path: Path, output: Path) -> dict[str, Callable[[], object]]:
    image = fuseface.read_image(path)
    faces = fuseface.detect(image)
    return {
        "read_image": partial(fuseface.read_image, path),
        "detect, a path": partial(fuseface.detect, path),
        "detect, a file object": partial(fuseface.detect, io.BytesIO(path.read_bytes())),
        "detect, a PIL image": partial(fuseface.detect, Image.fromarray(image)),
        "detect, an array": partial(fuseface.detect, image),
        "detect, a BGR view": partial(fuseface.detect, image[..., ::-1].copy()[..., ::-1]),
        "detect, floats": partial(fuseface.detect, image / np.float32(255)),
        "blur": partial(fuseface.blur, image, faces),
        "crop, aligned": partial(fuseface.crop, image, faces, align=True),
        "draw": partial(fuseface.draw, image, faces),
        "blur_file, paths": partial(fuseface.blur_file, path, output, overwrite=True),
        "blur_file, file objects": lambda: fuseface.blur_file(
            io.BytesIO(path.read_bytes()), io.BytesIO()
        ),
        "to_dict and from_dict": lambda: fuseface.Faces.from_dict(faces.to_dict()),
    }
