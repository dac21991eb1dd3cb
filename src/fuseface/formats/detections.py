"""Any detector's result files, in a benchmark's own format or in fuseface's."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from fuseface import box_ops
from fuseface.errors import DataError
from fuseface.formats.annotations import ImageAnnotation
from fuseface.formats.fddb import get_ellipse_bounds
from fuseface.formats.image_index import find_files, normalize_name
from fuseface.formats.jsonl import read_results
from fuseface.formats.parsing import read_counted_blocks, read_first_lines, read_lines
from fuseface.formats.split_names import parse_split


class Detections(NamedTuple):
    """One image's detections by descending score, in float64 so that close scores stay distinct."""

    boxes: ndarray = np.empty((0, 4))
    """(N, 4) x1, y1, x2, y2."""
    scores: ndarray = np.empty(0)
    """(N,) in any range."""
    ellipses: ndarray | None = None
    """(N, 5) radii, angle in radians and center, if the detector outputs ellipses."""

    @classmethod
    def from_arrays(
        cls, boxes: ndarray, scores: ndarray, ellipses: ndarray | None = None
    ) -> Detections:
        """Sort parallel arrays by descending score."""
        order = np.argsort(-scores, kind="stable")
        ellipses = None if ellipses is None else ellipses[order]
        return cls(boxes[order].astype(float), scores[order].astype(float), ellipses)


class RecordLookup:
    """Resolves an image name with more or fewer directories, or no suffix, to a record's index."""

    def __init__(self, records: Sequence[ImageAnnotation]) -> None:
        self._records = records
        self._entries_by_stem = defaultdict(list)
        for index, record in enumerate(records):
            parts = tuple(part for part in normalize_name(record.name) if part != "..")
            self._entries_by_stem[parts[-1]].append((index, parts))

    def find_index(self, name: str, file: Path) -> int | None:
        """Return the index of the record that `file` calls `name`, or None if there is none."""
        parts, file_name = normalize_name(name), name.replace("\\", "/").rpartition("/")[2]
        matches = []
        for index, record_parts in self._entries_by_stem.get(parts[-1], ()):
            if parts[-len(record_parts) :] == record_parts[-len(parts) :]:
                path = Path(self._records[index].name)
                common_count = min(len(parts), len(record_parts))
                rank = common_count, parts == record_parts, file_name in (path.name, path.stem)
                matches.append((rank, index))
        matches.sort(reverse=True)
        if len(matches) > 1 and matches[0][0] == matches[1][0]:
            raise DataError(f"{file}: {name} matches more than one of the dataset's images")
        return matches[0][1] if matches else None


def read_detections(path: Path, records: Sequence[ImageAnnotation]) -> list[Detections]:
    """Read the detections for each of `records`, from a file or a directory of text files."""
    if not path.exists():
        raise DataError(f"{path}: no such file or directory")
    lookup, lists_every_image = RecordLookup(records), True
    detections_by_index: dict[int, Detections] = {}
    for file in find_files(path, {".txt"}) if path.is_dir() else [path]:
        read = _select_reader(file)
        lists_every_image &= read is not _read_afw
        directory_split = parse_split(*file.relative_to(path).parent.parts)
        for name, detections in read(file):
            index = lookup.find_index(name, file)
            # Per-image files name no directory, and another split may have the same file name.
            if index is None or len({directory_split, records[index].split} - {None}) > 1:
                continue
            if index in detections_by_index:
                raise DataError(f"{file}: {name} is listed twice")
            detections_by_index[index] = detections
    missing = [r.name for index, r in enumerate(records) if index not in detections_by_index]
    if missing and (lists_every_image or not detections_by_index):
        raise DataError(
            f"{path}: {len(missing)} of {len(records)} images have no result, the first "
            f"{missing[0]}; to score a part of the dataset, give `subset`"
        )
    return [detections_by_index.get(index, Detections()) for index in range(len(records))]


def _select_reader(file: Path) -> Callable[[Path], Iterator[tuple[str, Detections]]]:
    first, second = read_first_lines(file)
    if first.startswith("{") or file.suffix.lower() == ".csv":
        return _read_fuseface
    return _read_afw if len(first.split()) >= 6 and not second.isdecimal() else _read_blocks


def _read_fuseface(file: Path) -> Iterator[tuple[str, Detections]]:
    for result in read_results(file):
        if result.error is None:
            yield result.file, Detections.from_arrays(result.faces.boxes, result.faces.scores)


def _read_blocks(file: Path) -> Iterator[tuple[str, Detections]]:
    """FDDB's and WIDER's layout: x, y, width, height, score; or FDDB's ellipse and a score."""
    for name, lines in read_counted_blocks(file):
        column_count = len(lines[0].parse_numbers(5, 6)) if lines else 5
        rows = np.reshape([line.parse_numbers(column_count) for line in lines], (-1, column_count))
        if column_count == 6:
            ellipses = rows[:, :5]
            yield name, Detections.from_arrays(get_ellipse_bounds(ellipses), rows[:, 5], ellipses)
        else:
            yield name, Detections.from_arrays(box_ops.xywh_to_xyxy(rows), rows[:, 4])


def _read_afw(file: Path) -> Iterator[tuple[str, Detections]]:
    """A line for each detection: name, score, x1, y1, x2, y2."""
    rows_by_name = defaultdict(list)
    for line in read_lines(file):
        name, *fields = line.text.rsplit(maxsplit=5)
        rows_by_name[name].append(line.parse_numbers(5, fields=fields))
    for name, rows in rows_by_name.items():
        yield name, Detections.from_arrays(np.array(rows)[:, 1:], np.array(rows)[:, 0])
