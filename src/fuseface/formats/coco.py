"""COCO: one JSON file. Five keypoints are a face's landmarks, and crowds are ignored."""

import json
import math
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from fuseface import box_ops
from fuseface.errors import DataError
from fuseface.formats.annotations import LANDMARK_NAMES, ImageAnnotation
from fuseface.formats.image_index import ImageIndex
from fuseface.formats.parsing import Line, read_text
from fuseface.result import Result

_SCHEMA_ERRORS = (AttributeError, KeyError, OverflowError, TypeError, ValueError)


def read_coco(label_file: Path, images: ImageIndex) -> list[ImageAnnotation]:
    """Read every listed image, or none if the file has no annotation at all, as for a test set."""
    document = _parse_json(label_file)
    try:
        entries = [
            (str(image["id"]), str(image["file_name"]), _parse_size(image))
            for image in document["images"]
        ]
        categories = {
            str(category["id"]): str(category.get("name", category["id"]))
            for category in document.get("categories") or ()
        }
        annotations = list(document.get("annotations") or ())
    except _SCHEMA_ERRORS:
        raise DataError(
            f"{label_file}: expected COCO's 'annotations', 'images' with 'id', 'file_name' and "
            "numeric sizes, and 'categories' with 'id'"
        ) from None
    faces_by_id: dict[str, list[tuple[Any, ...]]] = {image_id: [] for image_id, *_ in entries}
    if len(faces_by_id) < len(entries):
        raise DataError(f"{label_file}: expected a unique 'id' for each of 'images'")
    for number, annotation in enumerate(annotations, 1):
        try:
            category_id = str(annotation.get("category_id", ""))
            face = *_parse_face(annotation), categories.get(category_id, category_id)
            faces_by_id[str(annotation["image_id"])].append(face)
        except _SCHEMA_ERRORS:
            # The whole file is often one line, so a line number would not locate the error.
            raise DataError(
                f"{label_file}, annotation {number}: expected the 'image_id' of a listed image "
                f"and a 'bbox' of x, y, width, height; got {str(annotation)[:120]}"
            ) from None
    records = []
    for image_id, name, size in entries if annotations else ():
        boxes, landmarks, ignored, class_names = (
            [face[column] for face in faces_by_id[image_id]] for column in range(4)
        )
        records.append(
            ImageAnnotation.from_arrays(
                *images.find_image(name, label_file),
                boxes,
                landmarks=landmarks,
                ignored=ignored,
                class_names=class_names,
                declared_size=size,
            )
        )
    return records


def write_coco(results: Iterable[tuple[Path, Result]], file: TextIO) -> None:
    """Write the images that did not fail. Annotations are spooled, so memory stays constant."""
    category = {"id": 1, "name": "face", "keypoints": LANDMARK_NAMES}
    file.write(f'{{"info": {{}}, "categories": [{json.dumps(category)}],\n"images": [')
    annotation_id = 0
    successes = ((path, result) for path, result in results if result.error is None)
    with tempfile.TemporaryFile("w+", encoding="utf-8") as spool:
        for image_id, (path, result) in enumerate(successes, 1):
            size = {"width": result.width, "height": result.height}
            image = {"id": image_id, "file_name": path.as_posix(), **size}
            file.write(("\n" if image_id == 1 else ",\n") + json.dumps(image))
            for face in result.to_json()["faces"]:
                annotation_id += 1
                clipped = box_ops.clip_boxes(np.array(face["box"]), result.width, result.height)
                box, points = box_ops.xyxy_to_xywh(clipped).round(2).tolist(), face["landmarks"]
                annotation = {
                    **{"id": annotation_id, "image_id": image_id, "category_id": 1, "iscrowd": 0},
                    **{"bbox": box, "area": round(box[2] * box[3], 2), "score": face["score"]},
                    "keypoints": [v for x, y in points for v in (x, y, 2)] if points else [0] * 15,
                    "num_keypoints": len(points or ()),
                }
                spool.write(("\n" if annotation_id == 1 else ",\n") + json.dumps(annotation))
        file.write('\n],\n"annotations": [')
        spool.seek(0)
        shutil.copyfileobj(spool, file)
    file.write("\n]}\n")


def _parse_json(path: Path) -> Any:
    text = read_text(path)
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise Line(path, error.lineno, "").error(f"malformed JSON ({error.msg})") from None
    except RecursionError, ValueError:
        raise DataError(f"{path}: its JSON nests too deep, or has too long a number") from None


def _parse_size(image: dict[str, Any]) -> tuple[float, float]:
    width, height = float(image.get("width") or 0), float(image.get("height") or 0)
    if not math.isfinite(width + height):
        raise ValueError
    return width, height


def _parse_face(annotation: dict[str, Any]) -> tuple[np.ndarray, np.ndarray, bool]:
    """Return the (4,) box, the (5, 2) landmarks, and whether the face is ignored."""
    if annotation.get("bbox"):
        box = box_ops.xywh_to_xyxy(np.array(annotation["bbox"], float).reshape(4))
    else:
        vertices = np.hstack(annotation["segmentation"]).astype(float).reshape(-1, 2)
        box = np.r_[vertices.min(0), vertices.max(0)]
    if not np.isfinite(box).all() or box_ops.get_sizes(box).min() < 0:
        raise ValueError
    points = np.array(annotation.get("keypoints") or [], float).reshape(-1, 3)
    has_landmarks = len(points) == 5 and (points[:, 2] > 0).all() and np.isfinite(points).all()
    landmarks = points[:, :2] if has_landmarks else np.full((5, 2), np.nan)
    return box, landmarks, any(annotation.get(key) in (1, "1") for key in ("iscrowd", "ignore"))
