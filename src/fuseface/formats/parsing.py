"""Lines and numbers of label files, with errors that name the file and line."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TextIO

from fuseface.errors import DataError, format_error


class Line(NamedTuple):
    """A stripped line of a text file, with its one-based number."""

    path: Path
    number: int
    text: str

    def error(self, message: str) -> DataError:
        return DataError(f"{self.path}, line {self.number}: {message}")

    def parse_numbers(self, *counts: int, fields: Sequence[str] | None = None) -> list[float]:
        """Parse `fields`, by default the line's own, as finite numbers.

        Args:
            counts: The permitted numbers of fields; any number if there are none.
            fields: Text to parse in place of the line's whitespace-separated fields.
        """
        fields = self.text.split() if fields is None else fields
        try:
            values = [float(field) for field in fields]
        except ValueError:
            values = []
        if len(values) not in (counts or [len(fields)]) or not all(map(math.isfinite, values)):
            expected = " or ".join(map(str, counts)) or "only"
            raise self.error(f"expected {expected} number(s), got {' '.join(fields)[:80]!r}")
        return values


def read_text(path: Path) -> str:
    with _open_text(path) as file:
        return file.read()


def read_lines(path: Path) -> Iterator[Line]:
    """The lines that are not blank. Windows' `copy` ends the files that it joins with Ctrl-Z."""
    with _open_text(path) as file:
        for number, raw in enumerate(file, 1):
            if text := raw.strip(" \t\n\x1a\xa0\ufeff"):
                yield Line(path, number, text)


def read_first_lines(path: Path) -> tuple[str, str]:
    """The first two lines, which identify the format. Absent ones are empty."""
    first, second, *_ = [line.text for line in islice(read_lines(path), 2)] + ["", ""]
    return first, second


@contextmanager
def _open_text(path: Path) -> Iterator[TextIO]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            yield file
    except UnicodeDecodeError:
        raise DataError(f"{path}: not UTF-8 text; save it as UTF-8") from None
    except OSError as error:
        raise DataError(f"{path}: {format_error(error)}") from None


def read_counted_blocks(path: Path) -> Iterator[tuple[str, list[Line]]]:
    """Read FDDB's and WIDER's layout: an image's name, a count, then that many lines."""
    lines = read_lines(path)
    name = next(lines, None)
    while name:
        header = next(lines, None)
        if header is None or not (header.text.isdecimal() and len(header.text) < 10):
            raise (header or name).error(f"expected the number of faces in {name.text[:80]!r}")
        rows = list(islice(lines, int(header.text)))
        if len(rows) < int(header.text):
            raise header.error(f"expected {header.text} faces, but the file ends after {len(rows)}")
        yield name.text.replace("\\", "/"), rows
        name = next(lines, None)
        if name and not rows and set(name.text.split()) == {"0"}:  # WIDER's placeholder box
            name = next(lines, None)


def validate_box(box: list[float], line: Line) -> list[float]:
    """Return x1, y1, x2, y2 unchanged, or raise if the box has a negative size."""
    if box[2] < box[0] or box[3] < box[1]:
        raise line.error(f"the box {box} ends before it starts")
    return box
