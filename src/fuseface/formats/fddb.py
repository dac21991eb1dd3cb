"""FDDB (Jain and Learned-Miller 2010): ten folds of ellipses."""

from collections.abc import Iterable
from pathlib import Path
from typing import TextIO

import numpy as np
from numpy import ndarray

from fuseface import box_ops
from fuseface.errors import DataError
from fuseface.formats.annotations import ImageAnnotation
from fuseface.formats.escaping import escape_unprintable
from fuseface.formats.parsing import read_counted_blocks
from fuseface.result import Result

FOLDS = range(1, 11)


def read_fddb(root: Path, folds: range | list[int] = FOLDS) -> list[ImageAnnotation]:
    """Read `FDDB-folds`. The images are under `originalPics`, or in the root as it unpacks."""
    images = root / "originalPics" if (root / "originalPics").is_dir() else root
    records = []
    for fold in folds:
        labels = root / "FDDB-folds" / f"FDDB-fold-{fold:02}-ellipseList.txt"
        if not labels.is_file():
            raise DataError(f"{labels} is missing; expected FDDB's FDDB-folds and originalPics")
        for name, lines in read_counted_blocks(labels):
            ellipses = np.array([line.parse_numbers(5, 6)[:5] for line in lines]).reshape(-1, 5)
            path = images / f"{name}.jpg"
            records.append(
                ImageAnnotation.from_arrays(
                    name, path, get_ellipse_bounds(ellipses), ellipses=ellipses
                )
            )
    return records


def write_fddb(results: Iterable[tuple[Path, Result]], file: TextIO) -> None:
    """Write the result file that FDDB's evaluation program reads, without images that failed."""
    for path, result in results:
        if result.error is None:
            file.write(format_block(path.with_suffix("").as_posix(), result))


def format_block(name: str, result: Result) -> str:
    """Format an image's name, its face count, and a line of x, y, width, height, score for each."""
    rows = np.column_stack([box_ops.xyxy_to_xywh(result.faces.boxes), result.faces.scores])
    lines = ("{:.2f} {:.2f} {:.2f} {:.2f} {:.6f}\n".format(*row) for row in rows)
    return f"{escape_unprintable(name)}\n{len(rows)}\n{''.join(lines)}"


def get_ellipse_bounds(ellipses: ndarray) -> ndarray:
    """The (N, 4) boxes around (N, 5) radii, angles and centers."""
    size = box_ops.rotate_sizes(2 * ellipses[:, :2], np.exp(1j * ellipses[:, 2]))
    return box_ops.cxcywh_to_xyxy(ellipses[:, 3:], size)
