"""The registry of result writers, and the table for terminals."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TextIO

from fuseface.formats.coco import write_coco
from fuseface.formats.csv_file import write_csv
from fuseface.formats.escaping import escape_unprintable
from fuseface.formats.fddb import write_fddb
from fuseface.formats.jsonl import write_jsonl
from fuseface.formats.voc import format_voc
from fuseface.formats.wider import format_wider
from fuseface.formats.yolo import format_yolo
from fuseface.result import Result

ResultsWithPaths = Iterable[tuple[Path, Result]]
"""Results, each with its input's path relative to the directory that contains all inputs."""


def write_table(results: ResultsWithPaths, file: TextIO) -> None:
    """Write an aligned row for each face, and one for each image or frame that has none."""
    print(f"{'face':>5} {'score':>6} {'x1':>6} {'y1':>6} {'x2':>6} {'y2':>6}  file", file=file)
    for _, result in results:
        for index, frame in result.frames():
            name = escape_unprintable(result.file) + ("" if index is None else f", frame {index}")
            for number, face in enumerate(frame.faces, 1):
                box = " ".join(f"{edge:6.0f}" for edge in face.box)
                print(f"{face.track or number:5} {face.score:6.2f} {box}  {name}", file=file)
            if not len(frame.faces) and result.error is None:
                print(f"{'none':>5} {'':34}  {name}", file=file)


SINGLE_FILE_WRITERS: dict[str, Callable[[ResultsWithPaths, TextIO], None]] = {
    "table": write_table,
    "jsonl": write_jsonl,
    "csv": write_csv,
    "coco": write_coco,
    "fddb": write_fddb,
}
"""The formats that store all results in one file."""
PER_IMAGE_FORMATTERS: dict[str, tuple[str, Callable[[Path, Result], str]]] = {
    "yolo": (".txt", format_yolo),
    "voc": (".xml", format_voc),
    "wider": (".txt", format_wider),
}
"""The suffix and the formatter of each format that has one file per image."""
VIDEO_CAPABLE_FORMATS = ("table", "jsonl", "csv")
