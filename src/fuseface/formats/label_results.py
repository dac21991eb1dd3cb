"""A dataset's labels as results, so that they can replace detection."""

from collections.abc import Collection, Iterator
from pathlib import Path

from fuseface import box_ops
from fuseface.faces import Faces
from fuseface.formats.classes import validate_classes
from fuseface.formats.discovery import read_annotated_dataset
from fuseface.result import Result


def read_labels_as_results(
    root: Path, labels: Path, classes: Collection[str], min_size: float
) -> Iterator[Result]:
    """Yield a result for each image under `root`. An unlabelled image's is an error.

    Crowd boxes and other ignored boxes count as faces.

    Args:
        root: The directory of the images.
        labels: A label file, a directory of them, or a `data.yaml`.
        classes: The names of the classes that are faces. Required if there are several classes.
        min_size: In pixels. A box whose longer side is smaller, or that has no area, is omitted.
    """
    dataset = read_annotated_dataset(root, labels, classes)
    validate_classes(classes, dataset.class_counts)
    for record in dataset.unlabelled:
        yield Result(str(record.path), error="it is not labelled")
    for record in dataset.records:
        if record.is_implicit:
            error = "it has no label file; add an empty one if it has no faces"
            yield Result(str(record.path), error=error)
        elif record.path.is_file():
            sizes = box_ops.get_sizes(record.boxes)
            faces = Faces(record.boxes, landmarks=record.landmarks)
            is_visible = (sizes.min(axis=1) > 0) & (sizes.max(axis=1) >= min_size)
            yield Result(str(record.path), faces=faces[is_visible])
