"""The annotation type that every label format is read into."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import Literal

import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike

from fuseface.errors import DataError

Split = Literal["train", "val", "test"]
LANDMARK_NAMES = ("left_eye", "right_eye", "nose", "left_mouth", "right_mouth")


@dataclass(frozen=True, eq=False)
class ImageAnnotation:
    """An image and its labelled faces, in pixels of the image as displayed."""

    name: str
    """The image's name in the dataset's label and result files."""
    path: Path
    boxes: ndarray
    """(N, 4) x1, y1, x2, y2."""
    landmarks: ndarray
    """(N, 5, 2), NaN for a face that has none."""
    ignored: ndarray
    """(N,) true for a face whose detection is neither a true nor a false positive."""
    ellipses: ndarray | None = None
    """(N, 5) radii, angle in radians and center, if the dataset labels ellipses."""
    class_names: tuple[str, ...] = ()
    """Each box's class, or "" for a box with none. Empty if the format has no classes."""
    declared_size: tuple[float, float] | None = None
    """The width and height that the label file states, until `coordinates` has applied them."""
    split: Split | None = None
    """None unless the dataset declares one for this image."""
    is_implicit: bool = False
    """Whether it has no faces only because it has no YOLO label file."""

    @classmethod
    def from_arrays(
        cls,
        name: str,
        path: Path,
        boxes: ArrayLike = (),
        *,
        landmarks: ArrayLike | None = None,
        ignored: ArrayLike | None = None,
        ellipses: ndarray | None = None,
        class_names: Sequence[str] = (),
        declared_size: tuple[float, float] | None = None,
        split: Split | None = None,
    ) -> ImageAnnotation:
        """Build an annotation from array-likes. By default, no landmarks and no ignored faces."""
        boxes = np.array(boxes, float).reshape(-1, 4)
        if landmarks is None:
            landmarks = np.full((len(boxes), 5, 2), np.nan)
        landmarks = np.array(landmarks, float).reshape(-1, 5, 2)
        ignored = np.zeros(len(boxes), bool) if ignored is None else np.array(ignored, bool)
        return cls(
            name, path, boxes, landmarks, ignored, ellipses, (*class_names,), declared_size, split
        )

    def select_faces(self, mask: ndarray) -> ImageAnnotation:
        """Keep the faces for which the (N,) boolean `mask` is true."""
        return replace(
            self,
            boxes=self.boxes[mask],
            landmarks=self.landmarks[mask],
            ignored=self.ignored[mask],
            ellipses=None if self.ellipses is None else self.ellipses[mask],
            class_names=tuple(compress(self.class_names, mask)),
        )


def require_images(records: Sequence[ImageAnnotation], hint: str = "") -> None:
    """Raise `DataError`, with `hint` appended to its message, if any image file is missing."""
    # `Path.is_file` raises for a name that is too long.
    missing = [record.path for record in records if not os.path.isfile(record.path)]  # noqa: PTH113
    if missing:
        raise DataError(
            f"{len(missing)} of {len(records)} images are missing, the first {missing[0]}{hint}"
        )
