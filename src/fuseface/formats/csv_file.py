"""CSV labels and results: a header, then a row for each face."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np

from fuseface.errors import DataError, format_error
from fuseface.faces import Face, stack_faces
from fuseface.formats.annotations import LANDMARK_NAMES, ImageAnnotation
from fuseface.formats.escaping import escape_formula, unescape_formula
from fuseface.formats.image_index import ImageIndex
from fuseface.formats.parsing import Line, read_text, validate_box
from fuseface.formats.split_names import parse_split
from fuseface.result import Result

MAX_HEADER_LINE = 20
"""The header may follow title lines, up to this line number."""

_LANDMARK_COLUMNS = [f"{point}_{axis}" for point in LANDMARK_NAMES for axis in "xy"]
_RESULT_COLUMNS = [
    *("file", "image_width", "image_height", "frame", "time", "x1", "y1", "x2", "y2", "score"),
    *(*_LANDMARK_COLUMNS, "track", "error", "fingerprint", "frame_count"),
]
# Column names as `_normalize_column` returns them, in order of preference.
_NAME_COLUMNS = ("file", "filename", "image", "imagename", "imagepath", "path", "imageid", "name")
_CLASS_COLUMNS = ("class", "classname", "label", "labelname", "category", "classid", "categoryid")
_IGNORE_COLUMNS = ("isgroupof", "iscrowd", "difficult", "ignore")
_XYXY_COLUMNS = (
    ("x1", "y1", "x2", "y2"),
    ("x0", "y0", "x1", "y1"),
    ("xmin", "ymin", "xmax", "ymax"),
    ("left", "top", "right", "bottom"),
)
_XYWH_COLUMNS = (("x", "y", "w", "h"), ("x", "y", "width", "height"))
# keras-retinanet's layout has no header.
_RETINANET_ROW = re.compile(r"[^,]+\.[A-Za-z]+(,[-\d.]*){4},[^,]*")
_RETINANET_COLUMNS = ["file", "x1", "y1", "x2", "y2", "class"]


class HeaderError(DataError):
    """A CSV file that has no columns for an image name and a box."""


class Row(NamedTuple):
    line: Line
    name: str
    box: list[float] | None
    """x1, y1, x2, y2; None in the row of an image with no face."""
    cells: dict[str, str]
    """By normalized column name."""
    has_decimal_comma: bool

    def get_text(self, *columns: str) -> str:
        """Return the first non-empty cell among the normalized `columns`, or ""."""
        return next(filter(None, map(self.cells.get, columns)), "")

    def parse_number(self, column: str) -> float | None:
        cell = self.cells.get(_normalize_column(column))
        return _parse_cells(self.line, [cell], self.has_decimal_comma)[0] if cell else None

    @property
    def landmarks(self) -> np.ndarray:
        return np.array(list(map(self.parse_number, _LANDMARK_COLUMNS)), float).reshape(5, 2)


def read_csv(label_file: Path, images: ImageIndex) -> list[ImageAnnotation]:
    """Read labels. A row that reports an error, as `detect` writes, labels nothing."""
    rows_by_image = defaultdict(list)
    for row in read_rows(label_file):
        if not row.get_text("error"):
            rows_by_image[images.find_image(row.name, label_file)].append(row)
    records = []
    for image, rows in rows_by_image.items():
        faces = [row for row in rows if row.box]
        records.append(
            ImageAnnotation.from_arrays(
                *image,
                [row.box for row in rows if row.box],
                landmarks=[row.landmarks for row in faces],
                ignored=[row.get_text(*_IGNORE_COLUMNS).lower() in ("1", "true") for row in faces],
                class_names=[row.get_text(*_CLASS_COLUMNS) for row in faces],
                declared_size=_parse_declared_size(faces[0]) if faces else None,
                split=parse_split(rows[0].get_text("split", "subset", "set")),
            )
        )
    return records


def read_csv_results(path: Path) -> Iterator[Result]:
    """Read what `write_csv` writes. Only the file and box columns are required."""
    files: dict[str, dict[int, list[Row]]] = defaultdict(lambda: defaultdict(list))
    for row in read_rows(path):
        files[row.name][int(row.parse_number("frame") or 0)].append(row)
    for frames in files.values():
        results = [_parse_result(frames[frame], frame) for frame in sorted(frames)]
        if results[0].frame is None:
            later_frames = (replace(r, fingerprint=None, frame_count=None) for r in results[1:])
            results = [replace(results[0], later_frames=tuple(later_frames))]
        yield from results


def write_csv(results: Iterable[tuple[Path, Result]], file: TextIO) -> None:
    """Write a row for each face, and one with no box for an image or frame that has none."""
    writer = csv.DictWriter(file, _RESULT_COLUMNS, lineterminator="\n")
    writer.writeheader()
    for _, result in results:
        name = escape_formula(result.file)
        if result.error is not None:
            writer.writerow({"file": name, "error": escape_formula(result.error)})
            continue
        for index, frame in result.frames():
            record = frame.to_json()
            for face in record["faces"] or [{}]:
                cells = [
                    *(name, frame.width, frame.height, index, record.get("time")),
                    *(*face.get("box", [None] * 4), face.get("score")),
                    *np.ravel(face.get("landmarks") or [None] * 10).tolist(),
                    *(face.get("track"), None, result.fingerprint, result.frame_count),
                ]
                writer.writerow(dict(zip(_RESULT_COLUMNS, cells, strict=True)))


def read_rows(path: Path) -> Iterator[Row]:
    """Yield the rows after the header, without empty rows and repeated headers."""
    text = read_text(path)
    delimiter, header, header_line = _find_header(text, path)
    name_column, box_columns = _select_columns(header) or ("", ())
    has_decimal_comma = delimiter != ","
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for fields in reader:
            fields = [field.strip() for field in fields]
            is_header = reader.line_num <= header_line or _normalize_header(fields) == header
            if is_header or not any(fields):
                continue
            line = Line(path, reader.line_num, "")
            if any(fields[len(header) :]):
                raise line.error(f"expected {len(header)} cells, got {len(fields)}")
            cells = dict(zip(header, fields, strict=False))
            name = cells.get(name_column, "")
            if not name or not all(column in cells for column in box_columns):
                raise line.error(f"expected an image name and {', '.join(box_columns)}")
            box, box_cells = None, [cells[column] for column in box_columns]
            if any(box_cells):
                x, y, *end = _parse_cells(line, box_cells, has_decimal_comma)
                end = [x + end[0], y + end[1]] if box_columns in _XYWH_COLUMNS else end
                box = validate_box([x, y, *end], line)
            yield Row(line, unescape_formula(name), box, cells, has_decimal_comma)
    except csv.Error as error:
        raise Line(path, reader.line_num, "").error(str(error)) from None


def _parse_cells(line: Line, cells: list[str], has_decimal_comma: bool) -> list[float]:
    fields = [cell.replace(",", ".") for cell in cells] if has_decimal_comma else cells
    return line.parse_numbers(len(cells), fields=fields)


def _parse_declared_size(row: Row) -> tuple[float, float] | None:
    """Return the image size. `width` and `height` state it only if they are not the box's size."""
    assert row.box
    for prefix in ("image", "img", ""):
        width, height = row.parse_number(f"{prefix}width"), row.parse_number(f"{prefix}height")
        if width and height:
            box_size = np.subtract(row.box[2:], row.box[:2])
            is_box_size = not prefix and np.allclose(box_size, (width, height), atol=1.01)
            return None if is_box_size else (width, height)
    return None


def _parse_result(rows: list[Row], frame: int) -> Result:
    first = rows[0]
    if message := first.get_text("error"):
        return Result(first.name, error=unescape_formula(message))
    faces = []
    for row in rows:
        if row.box:
            score, track = row.parse_number("score"), row.parse_number("track")
            score, track_id = 1 if score is None else score, None if track is None else int(track)
            faces.append(Face(np.array(row.box), score, row.landmarks, track_id))
    width, height = (int(first.parse_number(c) or 0) for c in ("image_width", "image_height"))
    time = first.parse_number("time")
    frame_count = next(filter(None, (row.parse_number("frame_count") for row in rows)), None)
    keep = [_parse_keep(row) for row in rows if row.box]
    try:
        stacked = stack_faces(faces, keep)
    except (OverflowError, ValueError) as error:
        raise first.line.error(format_error(error)) from None
    return Result(
        *(first.name, width, height, stacked, None if time is None else frame, time),
        fingerprint=next(filter(None, (row.get_text("fingerprint") for row in rows)), None),
        frame_count=int(frame_count) if frame_count else None,
    )


def _parse_keep(row: Row) -> bool:
    """Read the optional `keep` column. An empty cell is false."""
    cell = (row.get_text("keep") or "false").lower()
    if cell not in ("true", "false", "1", "0"):
        raise row.line.error(f"expected keep to be true or false, got {cell!r}")
    return cell in ("true", "1")


def _find_header(text: str, path: Path) -> tuple[str, list[str], int]:
    """Return the delimiter, the normalized columns and the header's line number (0 if absent)."""
    lines = text.split("\n", MAX_HEADER_LINE)[:MAX_HEADER_LINE]
    for number, line in enumerate(lines, 1):
        for delimiter in ",;\t|":
            header = _normalize_header(line.split(delimiter))
            if _select_columns(header):
                return delimiter, header, number
    if _RETINANET_ROW.fullmatch(next(filter(None, map(str.strip, lines)), "")):
        return ",", _RETINANET_COLUMNS, 0
    raise HeaderError(
        f"{path}, line 1: expected a header with 'file', and 'x1,y1,x2,y2' or 'x,y,w,h'"
    )


def _select_columns(header: list[str]) -> tuple[str, tuple[str, ...]] | None:
    """Return the image name's column and the box's four, or None if either is absent."""
    names = [name for name in _NAME_COLUMNS if name in header]
    boxes = [box for box in _XYXY_COLUMNS + _XYWH_COLUMNS if set(box) <= set(header)]
    return (names[0], boxes[0]) if names and boxes else None


def _normalize_header(columns: list[str]) -> list[str]:
    return list(map(_normalize_column, columns))


def _normalize_column(column: str) -> str:
    return re.sub(r"[\W_]", "", column.casefold())
