"""JSON Lines result files: one line per image file or video frame."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import TextIO

from fuseface.errors import format_error
from fuseface.formats.csv_file import read_csv_results
from fuseface.formats.parsing import Line, read_first_lines, read_lines
from fuseface.result import Result

_LABEL_SUFFIXES = (".json", ".txt", ".xml", ".yaml", ".yml")
_RESULT_LINE = re.compile(r'\{(?!.*"images"\s*:).*"file"\s*:')


def is_result_file(path: Path) -> bool:
    """Return False for dataset labels. JSON Lines may have any suffix, so the content decides."""
    if path.is_dir():
        return False
    return path.suffix.lower() not in _LABEL_SUFFIXES or bool(
        _RESULT_LINE.match(read_first_lines(path)[0])
    )


def read_results(path: Path) -> Iterable[Result]:
    """Read a CSV file, or else JSON Lines."""
    return (
        read_csv_results(path)
        if path.suffix.lower() == ".csv"
        else map(_parse_line, read_lines(path))
    )


def format_json_line(result: Result) -> str:
    return json.dumps(result.to_json()) + "\n"


def write_jsonl(results: Iterable[tuple[Path, Result]], file: TextIO) -> None:
    for _, result in results:
        file.write(format_json_line(result))
        file.flush()


def _parse_line(line: Line) -> Result:
    try:
        return Result.from_json(json.loads(line.text))
    except KeyError as error:
        raise line.error(f"expected the key {error}") from None
    except (AttributeError, OverflowError, RecursionError, TypeError, ValueError) as error:
        raise line.error(f"not a result in JSON Lines ({format_error(error)})") from None
