"""YOLO: a text file for each image, with boxes, keypoints or polygons in normalized coordinates."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
from numpy import ndarray

from fuseface import box_ops
from fuseface.formats.annotations import ImageAnnotation
from fuseface.formats.image_index import ImageIndex
from fuseface.formats.parsing import Line, read_lines
from fuseface.result import Result

CLASS_FILE_NAMES = ("classes.txt", "_classes.txt", "obj.names", "classes.names", "_darknet.labels")
"""Files with one class name per line, as labelImg, Label Studio, CVAT and Roboflow write them."""
MAX_IMPLICIT_BACKGROUND_COUNT = 10
"""A directory is only partly labelled if more images than this, and most, have no label file."""
MAX_OVERSHOOT = 0.5
"""How far outside 0..1 a normalized coordinate may be, for a face at the image's edge."""
_BOX_FIELD_COUNT = 5


def read_yolo(
    label_files: Sequence[Path],
    images: ImageIndex,
    class_names: dict[int, str] | None = None,
    keypoint_shape: tuple[int, int] | None = None,
) -> list[ImageAnnotation]:
    """Read a dataset's label files. The coordinates stay normalized.

    An image with no label file has no objects, unless its directory is unlabelled or only partly
    labelled; then it is omitted.

    Args:
        label_files: Each is named after its image.
        images: The dataset's images.
        class_names: By class ID. By default, those of the nearest of `CLASS_FILE_NAMES`.
        keypoint_shape: Ultralytics' `kpt_shape`: keypoints per box, and 2 or 3 values for each.
    """
    rows_by_file = {
        path: [(line, np.array(line.parse_numbers())) for line in read_lines(path)]
        for path in label_files
    }
    keypoint_shape = keypoint_shape or _infer_keypoint_shape(
        [values for rows in rows_by_file.values() for _, values in rows]
    )
    records, read_names = [], cache(read_class_names)
    for path, rows in rows_by_file.items():
        faces = [_parse_object(line, values, keypoint_shape) for line, values in rows]
        names = class_names or read_names(path.parent)
        records.append(
            ImageAnnotation.from_arrays(
                *images.find_sidecar_image(path),
                [box for box, _ in faces],
                landmarks=[landmarks for _, landmarks in faces],
                class_names=[names.get(int(row[0]), f"{row[0]:.0f}") for _, row in rows],
            )
        )
    return records + _list_implicit_backgrounds(records, images)


def format_yolo(_: Path, result: Result) -> str:
    """Format an image's label file, with boxes clipped to the image."""
    boxes = (result.faces.boxes / np.array([result.width, result.height] * 2)).clip(0, 1)
    rows = np.hstack([box_ops.get_centers(boxes), box_ops.get_sizes(boxes)])
    return "".join("0 {:.6f} {:.6f} {:.6f} {:.6f}\n".format(*row) for row in rows)


def get_label_path(image_path: Path) -> Path:
    """Apply Ultralytics' rule: the last `images` directory becomes `labels`, the suffix `.txt`."""
    for directory in image_path.parents:
        if directory.name.lower() == "images":
            relative_path = image_path.relative_to(directory).with_suffix(".txt")
            return directory.with_name("labels") / relative_path
    return image_path.with_suffix(".txt")


def read_class_names(directory: Path) -> dict[int, str]:
    """Read the class names, by ID, from `directory` or its two nearest ancestors."""
    for ancestor in [directory, *directory.parents][:3]:
        for name in CLASS_FILE_NAMES:
            if (ancestor / name).is_file():
                return dict(enumerate(line.text for line in read_lines(ancestor / name)))
    return {}


def _parse_object(
    line: Line, values: ndarray, keypoint_shape: tuple[int, int] | None
) -> tuple[ndarray, ndarray]:
    """Return the (4,) box and (5, 2) landmarks of one line, which may end with a score."""
    landmarks, extra_count = np.full((5, 2), np.nan), len(values) - _BOX_FIELD_COUNT
    if extra_count < 0 or values[0] < 0 or values[0] % 1:
        raise line.error(f"expected a class ID and 4 or more coordinates, got {line.text[:80]!r}")
    if extra_count > 1 and not keypoint_shape:  # A segmentation polygon, or an oriented box.
        coordinates = values[1 : len(values) - 1 + len(values) % 2].reshape(-1, 2)
        box = np.r_[coordinates.min(0), coordinates.max(0)]
    else:
        coordinates = values[1:_BOX_FIELD_COUNT]
        box = box_ops.cxcywh_to_xyxy(values[1:3], values[3:5])
    if box_ops.get_sizes(box).min() < 0 or np.abs(coordinates - 0.5).max() > 0.5 + MAX_OVERSHOOT:
        raise line.error(f"expected fractions of the image's size, got {line.text[:80]!r}")
    if extra_count > 1 and keypoint_shape:
        value_count = keypoint_shape[0] * keypoint_shape[1]
        if extra_count - value_count not in (0, 1):
            raise line.error(
                f"expected {_BOX_FIELD_COUNT + value_count} numbers for a kpt_shape of "
                f"{list(keypoint_shape)}, got {len(values)}"
            )
        points = values[_BOX_FIELD_COUNT:][:value_count].reshape(keypoint_shape)[:, :2]
        if len(points) == 5 and (points.max(1) > 0).all():
            landmarks = points
    return box, landmarks


def _infer_keypoint_shape(rows: list[ndarray]) -> tuple[int, int] | None:
    """Recognize YOLOv5-Face's five landmarks, which come without a `kpt_shape`."""
    long_rows = [row for row in rows if len(row) > _BOX_FIELD_COUNT + 1]
    lengths = set(map(len, long_rows))
    if lengths == {20}:  # A polygon has an odd number of fields.
        return 5, 3
    if lengths == {15} and np.mean(list(map(_has_face_geometry, long_rows))) > 0.5:
        return 5, 2
    return None


def _has_face_geometry(row: ndarray) -> bool:
    """Whether 15 fields are a box and its landmarks, as opposed to a heptagon.

    A face's eye line and mouth line point the same way. The same edges of a heptagon, three apart,
    point in opposite directions.
    """
    center, size, points = row[1:3], row[3:5], row[5:].reshape(5, 2)
    if (points <= 0).all():  # Absent landmarks are -1 or 0.
        return True
    is_inside = (np.abs(points - center) <= size / 2).all(1)
    return bool(is_inside.sum() >= 4 and (points[1] - points[0]) @ (points[4] - points[3]) > 0)


def _list_implicit_backgrounds(
    records: list[ImageAnnotation], images: ImageIndex
) -> list[ImageAnnotation]:
    labelled_paths = {record.path for record in records}
    other_paths = [path for path in images.paths if path not in labelled_paths]
    labelled_counts = Counter(path.parent for path in images.paths if path in labelled_paths)
    other_counts = Counter(path.parent for path in other_paths)
    complete_directories = {
        directory
        for directory, count in labelled_counts.items()
        if other_counts[directory] <= max(count, MAX_IMPLICIT_BACKGROUND_COUNT)
    }
    return [
        replace(ImageAnnotation.from_arrays(images.get_name(path), path), is_implicit=True)
        for path in other_paths
        if path.parent in complete_directories
    ]
