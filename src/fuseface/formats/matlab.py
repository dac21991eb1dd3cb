"""The benchmarks' MATLAB files: AFW's boxes, and WIDER's easy, medium and hard lists."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy import ndarray
from scipy.io import loadmat

from fuseface import box_ops
from fuseface.errors import DataError, format_error
from fuseface.formats.annotations import ImageAnnotation

WIDER_LEVELS = ("easy", "medium", "hard")


def read_afw(root: Path) -> list[ImageAnnotation]:
    """Read AFW with the labels of Mathias et al. 2014."""
    images = root / "testimages" if (root / "testimages").is_dir() else root
    records = []
    with _load_matlab(root, "new_annotations_AFW.mat") as content:
        for image in content["Annotations"].ravel():
            name, rows = str(image["imgname"][0]), image["objects"].reshape(-1, 6)
            records.append(
                ImageAnnotation.from_arrays(name, images / name, rows[:, :4], ignored=rows[:, 5])
            )
    # Equal scores are ranked in image order, and the published results are sorted by name.
    return sorted(records, key=lambda record: record.name)


def read_wider_val(root: Path) -> tuple[list[ImageAnnotation], dict[str, dict[str, ndarray]]]:
    """Return the validation images, and by level and image name the (N,) mask of counted faces."""
    records: list[ImageAnnotation] = []
    masks = {}
    for level in WIDER_LEVELS:
        with _load_matlab(root, f"wider_{level}_val.mat") as content:
            records, masks[level] = _read_wider_level(content, root / "WIDER_val/images")
    return records, masks


def _read_wider_level(
    content: Any, images: Path
) -> tuple[list[ImageAnnotation], dict[str, ndarray]]:
    records, masks = [], {}
    columns = ("event_list", "file_list", "face_bbx_list", "gt_list")
    for event, *lists in zip(*(content[column][:, 0] for column in columns), strict=True):
        for file, rows, counted_indices in zip(*(cells[:, 0] for cells in lists), strict=True):
            name = f"{event[0]}/{file[0]}.jpg"
            boxes = box_ops.xywh_to_xyxy(rows.reshape(-1, 4).astype(float))
            records.append(ImageAnnotation.from_arrays(name, images / name, boxes))
            masks[name] = np.zeros(len(boxes), bool)
            masks[name][counted_indices.ravel().astype(int) - 1] = True
    return records, masks


@contextmanager
def _load_matlab(root: Path, name: str) -> Iterator[Any]:
    path = next(root.rglob(name), None)
    if path is None:
        raise DataError(f"{root}: found no {name} under it")
    try:
        yield loadmat(path)
    except Exception as error:  # SciPy's parser fails on damaged files with errors of any type.
        raise DataError(
            f"{path}: damaged, or not the benchmark's ({format_error(error)})"
        ) from None
