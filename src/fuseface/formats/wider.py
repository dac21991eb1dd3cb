"""WIDER FACE's text labels, and RetinaFace's five landmarks for them."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from fuseface import box_ops
from fuseface.formats.annotations import ImageAnnotation
from fuseface.formats.fddb import format_block
from fuseface.formats.parsing import Line, read_counted_blocks, read_first_lines, read_lines
from fuseface.media.file_types import IMAGE_FORMATS
from fuseface.result import Result

MIN_MERGE_IOU = 0.8
"""The boxes of one face in the two label files have at least this IoU."""
_BLUR_COLUMN, _INVALID_COLUMN, _OCCLUSION_COLUMN = 4, 7, 8


def select_reader(path: Path) -> Callable[[Path, Path], list[ImageAnnotation]] | None:
    """Return the reader for a text file's layout, or None if it is neither of WIDER's."""
    first, second = read_first_lines(path)
    if Path(first).suffix.lower() not in IMAGE_FORMATS:
        return None
    return read_wider_landmarks if first[0] == "#" else read_wider if second.isdecimal() else None


def format_wider(path: Path, result: Result) -> str:
    """Format the result file that WIDER's evaluation tool reads for the image at `path`."""
    return format_block(path.stem, result)


def read_wider(labels: Path, image_directory: Path) -> list[ImageAnnotation]:
    """Read a `wider_face_*_bbx_gt.txt`. Boxes with no area stay, as the benchmark counts them."""
    records = []
    for name, lines in read_counted_blocks(labels):
        rows = np.array([[*line.parse_numbers(4, 10), 0, 0, 0, 0][:8] for line in lines]).reshape(
            -1, 8
        )
        invalid = rows[:, _INVALID_COLUMN]
        records.append(
            ImageAnnotation.from_arrays(
                name, image_directory / name, box_ops.xywh_to_xyxy(rows), ignored=invalid
            )
        )
    return records


def read_wider_attributes(labels: Path) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """By image, each face's blur and its occlusion: 0 for none, 1 for partial and 2 for heavy."""
    attributes = {}
    for name, lines in read_counted_blocks(labels):
        rows = np.array([line.parse_numbers(10) for line in lines]).reshape(-1, 10)
        attributes[name] = rows[:, _BLUR_COLUMN], rows[:, _OCCLUSION_COLUMN]
    return attributes


def read_wider_landmarks(labels: Path, image_directory: Path) -> list[ImageAnnotation]:
    """Read a `label.txt`: `# name`, then for each face a box and five x, y, flag triples."""
    faces: dict[str, list[Line]] = {}
    face_lines = None
    for line in read_lines(labels):
        if line.text.startswith("#"):
            face_lines = faces.setdefault(line.text[1:].strip().replace("\\", "/"), [])
        elif face_lines is None:
            raise line.error("expected '# ' and an image's name")
        else:
            face_lines.append(line)
    records = []
    for name, lines in faces.items():
        rows = np.array([(line.parse_numbers(4, 19, 20) + [-1] * 15)[:19] for line in lines])
        rows = rows.reshape(-1, 19)
        landmarks = rows[:, 4:].reshape(-1, 5, 3)[..., :2]
        landmarks[(landmarks == -1).all(axis=(1, 2))] = np.nan
        records.append(
            ImageAnnotation.from_arrays(
                name, image_directory / name, box_ops.xywh_to_xyxy(rows), landmarks=landmarks
            )
        )
    return records


def merge_landmarks(
    records: list[ImageAnnotation], landmark_records: list[ImageAnnotation]
) -> list[ImageAnnotation]:
    """Give each face the landmarks of the face in `landmark_records` that has the same box."""
    by_name = {record.name: record for record in landmark_records}
    merged = []
    for record in records:
        other = by_name.get(record.name)
        if other and len(other.boxes):
            ious = box_ops.compute_iou(record.boxes[:, None], other.boxes)
            landmarks = other.landmarks[ious.argmax(1)]
            landmarks[ious.max(1) < MIN_MERGE_IOU] = np.nan
            record = replace(record, landmarks=landmarks)
        merged.append(record)
    return merged
