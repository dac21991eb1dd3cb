"""Contact sheets of a blur job's outputs, ordered by how likely each is to show a face."""

import csv
import math
from enum import IntEnum
from itertools import batched
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy import ndarray
from PIL import Image, ImageDraw, ImageFont

from fuseface.batch.destination import Destination
from fuseface.batch.inputs import InputFile
from fuseface.batch.runner import BatchRunner, ResultSink
from fuseface.detection.detector import DEFAULT_THRESHOLD
from fuseface.errors import FusefaceError
from fuseface.formats.escaping import escape_formula, escape_unprintable
from fuseface.formats.jsonl import format_json_line
from fuseface.media.image_reader import open_image, read_downscaled
from fuseface.media.image_writer import encode_image
from fuseface.media.pyramid import Pyramid
from fuseface.parallel import map_ordered
from fuseface.result import Result

_COLUMN_COUNT, _TILES_PER_SHEET = 5, 20
_TILE_SIZE, _TILE_PADDING, _CAPTION_HEIGHT, _FONT_SIZE = 400, 4, 40, 14
_MAX_CAPTION_LENGTH = 46


class _State(IntEnum):
    NO_FACE = 0
    LOW_CONFIDENCE = 1
    MULTI_FRAME = 2
    REDACTED = 3


# The labels are the values of the `state` column of index.csv.
_STATE_LABELS = ("no face found", "doubtful face", "has frames: watch it", "faces covered")
_STATE_COLORS = ("#ff6060", "#ffc040", "#80c0ff", "#70e090")


class _Entry(NamedTuple):
    """Entries sort into review order. Strings use less memory than paths."""

    state: _State
    min_score: float
    name: str
    output_path: str
    is_video: bool


class _EntryCollector(ResultSink):
    def __init__(self, runner: BatchRunner) -> None:
        self._job = runner.job
        self.entries: list[_Entry] = []

    def write_result(self, input_file: InputFile, result: Result) -> None:
        min_score = float(result.faces.scores.min(initial=1))
        if result.frame is not None or result.later_frames:
            state, min_score = _State.MULTI_FRAME, 0
        elif not len(result.faces):
            state = _State.NO_FACE
        else:
            state = _State.LOW_CONFIDENCE if min_score < DEFAULT_THRESHOLD else _State.REDACTED
        output_path = str(self._job.get_output_path(input_file))
        entry = _Entry(state, min_score, input_file.name, output_path, input_file.is_video)
        self.entries.append(entry)


def run_with_review(runner: BatchRunner, directory: Path) -> None:
    """Run the job, and write `faces.jsonl`, `sheet-001.jpg`... and `index.csv` to `directory`."""
    destination = runner.open_destination(directory, is_directory=True, exclude_from_inputs=True)
    faces_path, index_path = (destination.directory / n for n in ("faces.jsonl", "index.csv"))
    destination.require_writable(faces_path)
    destination.require_writable(index_path)
    if any(destination.directory.glob("sheet-*.jpg")):
        max_sheet_count = math.ceil(sum(1 for _ in runner.inputs) / _TILES_PER_SHEET)
        for index in range(max_sheet_count):
            destination.require_writable(_get_sheet_path(destination, index))

    collector = _EntryCollector(runner)
    destination.stream_lines(faces_path, map(format_json_line, runner.iter_results(collector)))
    entries = sorted(collector.entries)
    with destination.open_text(index_path) as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["sheet", "number", "state", "file"])
        for index, batch in enumerate(
            batched(enumerate(entries, 1), _TILES_PER_SHEET, strict=False)
        ):
            sheet_path = _get_sheet_path(destination, index)
            destination.write_file(sheet_path, encode_image(_draw_sheet(runner, batch), ".jpg"))
            writer.writerows(
                [sheet_path.name, number, _STATE_LABELS[entry.state], escape_formula(entry.name)]
                for number, entry in batch
            )
    sheet_count = math.ceil(len(entries) / _TILES_PER_SHEET)
    current_paths = {_get_sheet_path(destination, index) for index in range(sheet_count)}
    destination.remove_stale_outputs(set(destination.directory.glob("sheet-*.jpg")) - current_paths)


def _get_sheet_path(destination: Destination, index: int) -> Path:
    return destination.directory / f"sheet-{index + 1:03}.jpg"


def _draw_sheet(runner: BatchRunner, numbered_entries: tuple[tuple[int, _Entry], ...]) -> ndarray:
    row_count, row_height = (
        math.ceil(len(numbered_entries) / _COLUMN_COUNT),
        _TILE_SIZE + _CAPTION_HEIGHT,
    )
    sheet = Image.new("RGB", (_COLUMN_COUNT * _TILE_SIZE, row_count * row_height), "#202020")
    font = ImageFont.load_default(_FONT_SIZE)
    tiles = map_ordered(_load_tile, (entry for _, entry in numbered_entries), runner.workers)
    for index, ((number, entry), tile) in enumerate(zip(numbered_entries, tiles, strict=True)):
        row, column = divmod(index, _COLUMN_COUNT)
        x, y = column * _TILE_SIZE + _TILE_PADDING, row * row_height + _TILE_PADDING // 2
        if tile:
            sheet.paste(tile, (x, y + _CAPTION_HEIGHT))
        name = escape_unprintable(str(runner.inputs.get_relative_path(entry.name)))
        label = _STATE_LABELS[entry.state] + ("" if tile else " (no preview)")
        caption = f"{number}: {label}\n{name[-_MAX_CAPTION_LENGTH:]}"
        ImageDraw.Draw(sheet).text((x, y), caption, _STATE_COLORS[entry.state], font)
    return np.asarray(sheet)


def _load_tile(entry: _Entry) -> Image.Image | None:
    """Return a thumbnail of the entry's output, or None if it was deleted during the run."""
    read_pixels = _read_first_frame if entry.is_video else _read_thumbnail
    try:
        pixels = read_pixels(Path(entry.output_path))
    except FusefaceError, OSError:
        return None
    height, width = pixels.shape[:2]
    scale = min((_TILE_SIZE - 2 * _TILE_PADDING) / max(width, height), 1)
    size = max(round(width * scale), 1), max(round(height * scale), 1)
    return Image.fromarray(Pyramid(pixels).warp(scale, 0, *size))


def _read_thumbnail(path: Path) -> ndarray:
    with open_image(path) as image:
        return read_downscaled(image, max(image.size) // _TILE_SIZE).pixels


def _read_first_frame(path: Path) -> ndarray:
    from fuseface.media.video_reader import open_video

    with open_video(path, keep_partial=True) as video:
        return next(video.iter_frames()).image
