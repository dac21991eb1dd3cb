"""The cost and the coverage of `blur`'s mask options, and the cost of portraits and sidecars."""

import os
import shutil
import tempfile
import timeit
from functools import partial
from pathlib import Path
from typing import Annotated

import cv2
import numpy as np
from typer import Argument, Option

from benchmarks.commands import FUSEFACE, Command, compare_commands, measure_command, print_costs
from benchmarks.coverage import MIN_COVERED_FRACTION, compute_redacted_fraction, detect_paths
from benchmarks.datasets import load_wider_dev
from benchmarks.options import DataDirectory
from fuseface import BLUR_THRESHOLD, Detector, Faces, blur, crop, measure_sharpness, read_image
from fuseface.editing.redaction import Redactor
from fuseface.evaluation.markdown_table import MarkdownTable
from fuseface.formats.matlab import read_wider_val

_PORTRAIT = Path(__file__).parent.parent / "examples/astronaut.jpg"
Rounds = Annotated[int, Option(min=1)]


def mask_cost(clip: Annotated[Path, Argument(exists=True)], rounds: Rounds = 5) -> None:
    """Time `blur` on a video with hard edges, soft edges, head cover and an overlay."""
    variants: dict[str, Command] = {
        "hard edges": ["--feather", "0"],
        "soft edges (default)": [],
        "soft edges, head": ["--cover", "head"],
        "soft edges, overlay": ["--overlay", _PORTRAIT],
    }
    with tempfile.TemporaryDirectory() as directory:
        command: Command = [FUSEFACE, "blur", clip, "-o", directory, "--overwrite"]
        runs = [
            [_time_command(command + each) for each in variants.values()] for _ in range(rounds)
        ]
    table, medians = MarkdownTable(f"`blur` on {clip.name}", decimals=2), np.median(runs, axis=0)
    for row, seconds in zip(variants, medians, strict=True):
        table[row, "seconds"], table[row, "CPU seconds"] = seconds
        table[row, "added, %"], table[row, "CPU added, %"] = 100 * (seconds / medians[0] - 1)
    table.show()


def _time_command(command: Command) -> tuple[float, float]:
    """Return the elapsed time and the CPU time, which other load on the machine changes less."""
    start = os.times()
    seconds, end = measure_command(command).seconds, os.times()
    return (
        seconds,
        end.children_user + end.children_system - start.children_user - start.children_system,
    )


def mask_coverage(data: DataDirectory) -> None:
    """Count WIDER dev's medium faces that lie in the opaque core of each mask."""
    records = load_wider_dev(data).records
    is_medium = read_wider_val(data / "wider")[1]["medium"]
    detector = Detector(threshold=BLUR_THRESHOLD, threads=1)
    results = detect_paths([record.path for record in records], detector)
    table = MarkdownTable("Faces in the opaque core, on WIDER dev (medium)", decimals=2)
    for row, redactor, has_landmarks in (
        ("hard edges, axis-aligned", Redactor(feather=0), False),
        ("default", Redactor(), True),
        ("head", Redactor(cover="head"), True),
    ):
        fractions = []
        for record, result in zip(records, results, strict=True):
            faces = result.faces if has_landmarks else Faces(result.faces.boxes)
            is_opaque = redactor.render_mask(faces, result.width, result.height) == 255
            boxes = record.boxes[is_medium[record.name]]
            fractions += [compute_redacted_fraction(box, is_opaque) for box in boxes]
        table[row, "faces"] = len(fractions)
        table[row, "covered, %"] = 100 * np.mean(np.array(fractions) >= MIN_COVERED_FRACTION)
    table.show()


def portraits(data: DataDirectory, count: int = 200, rounds: Rounds = 3) -> None:
    """Time the editing functions on one small and one large photo, and the commands on many."""
    table = MarkdownTable("One face, in ms", decimals=2)
    small = read_image(_PORTRAIT)
    small_faces = Detector().detect(small)[:1]
    functions = {
        "blur, hard edges": partial(blur, feather=0),
        "blur": blur,
        "blur, head": partial(blur, cover="head"),
        "blur, overlay": partial(blur, overlay=small),
        "crop, portrait": partial(crop, size=(400, 500), face_height=0.5, level=True),
        "measure_sharpness": measure_sharpness,
    }
    for column, scale in (("0.26 MP", 1), ("26 MP", 10)):
        image, faces = cv2.resize(small, None, fx=scale, fy=scale), small_faces.scaled(scale)
        for row, function in functions.items():
            seconds = timeit.repeat(partial(function, image, faces), number=1, repeat=3 * rounds)
            table[row, column] = 1000 * float(np.median(seconds))
    table.show()
    with tempfile.TemporaryDirectory() as name:
        photos, output = Path(name, "photos"), Path(name, "output")
        photos.mkdir()
        for path in sorted((data / "helen/trainset").glob("*.jpg"))[:count]:
            shutil.copy(path, photos)
        variants: dict[str, Command] = {
            "detect": ["detect", "-o", f"{output}.jsonl"],
            "detect, XMP": ["detect", "--format", "xmp", "-o", output],
            "crop": ["crop", "-o", output],
            "crop, portrait": ["crop", "-o", output, "--size=400x500", "--face-height=0.5"],
            "blur": ["blur", "-o", output],
            "blur, masks": ["blur", "-o", output, "--masks", output / "masks"],
        }
        commands = {row: [FUSEFACE, *each, photos] for row, each in variants.items()}
        # Each run starts without outputs: an existing sidecar would not be written again.
        clean = ["sh", "-c", 'rm -rf "$0" "$0.jsonl" && exec "$@"', output]
        costs = compare_commands({row: [*clean, *each] for row, each in commands.items()}, rounds)
    print_costs(f"Whole commands on {count} photos of HELEN", costs)
