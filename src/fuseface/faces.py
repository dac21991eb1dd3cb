"""The result of detection."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, overload

import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike

from fuseface.pose import estimate_poses


class Face(NamedTuple):
    """One row of `Faces`."""

    box: ndarray
    score: float
    landmarks: ndarray
    track: int | None = None

    @property
    def pose(self) -> ndarray:
        """(3,) yaw, pitch and roll: a row of `Faces.poses`."""
        return as_faces(self).poses[0]


@dataclass(frozen=True, eq=False, init=False)
class Faces:
    """The faces of one image, as parallel arrays. Index it as you would an array.

    Args:
        boxes: (N, 4) finite x1, y1, x2, y2.
        scores: (N,) in 0..1.
        landmarks: (N, 5, 2) x, y.
        tracks: (N,) integers.
        keep: (N,) booleans.
    """

    boxes: ndarray
    """(N, 4) float32 x1, y1, x2, y2, in pixels of the image as displayed."""
    scores: ndarray
    """(N,) float32 in 0..1. They default to 1."""
    landmarks: ndarray
    """(N, 5, 2) float32: eyes, nose, mouth corners. Each pair starts with the point on the left of
    an upright image. They default to NaN."""
    tracks: ndarray | None
    """(N,) track IDs in a video; None for a photo."""
    keep: ndarray
    """(N,) bool: whether redaction leaves the face visible. They default to False."""

    def __init__(
        self,
        boxes: ArrayLike = (),
        scores: ArrayLike | None = None,
        landmarks: ArrayLike | None = None,
        tracks: ArrayLike | None = None,
        keep: ArrayLike | None = None,
    ) -> None:
        count = len(np.atleast_1d(boxes))
        scores = np.ones(count) if scores is None else scores
        landmarks = np.full((count, 5, 2), np.nan) if landmarks is None else landmarks
        keep = np.zeros(count, bool) if keep is None else keep
        vars(self).update(
            boxes=_validate_column("boxes", boxes, (count, 4), np.float32),
            scores=_validate_column("scores", scores, (count,), np.float32),
            landmarks=_validate_column("landmarks", landmarks, (count, 5, 2), np.float32),
            tracks=None
            if tracks is None
            else _validate_column("tracks", tracks, (count,), np.int64),
            keep=_validate_column("keep", keep, (count,), bool),
        )
        if not np.isfinite(self.boxes).all():
            raise ValueError("expected finite boxes, got NaN or infinity")

    def __len__(self) -> int:
        return len(self.boxes)

    def __iter__(self) -> Iterator[Face]:
        return (self[index] for index in range(len(self)))

    @overload
    def __getitem__(self, index: int | np.integer) -> Face: ...
    @overload
    def __getitem__(self, index: slice | list[int] | list[bool] | ndarray) -> Faces: ...
    def __getitem__(self, index: Any) -> Face | Faces:
        tracks = None if self.tracks is None else self.tracks[index]
        if isinstance(index, int | np.integer):
            track = None if tracks is None else int(tracks)
            return Face(self.boxes[index], float(self.scores[index]), self.landmarks[index], track)
        columns = self.boxes[index], self.scores[index], self.landmarks[index]
        return Faces(*columns, tracks, self.keep[index])

    @property
    def poses(self) -> ndarray:
        """(N, 3) float32 yaw, pitch and roll in degrees; NaN for a face without landmarks.

        Yaw is positive when an upright face points to the image's right, pitch when it points up,
        and roll when it is rotated clockwise.
        """
        return estimate_poses(self.landmarks)

    def scaled(self, factor: float) -> Faces:
        """Return the same faces in the image resized by `factor`."""
        return replace(self, boxes=self.boxes * factor, landmarks=self.landmarks * factor)

    def to_dict(self) -> dict[str, Any]:
        """Return `{"faces": [...]}` in plain JSON types, as in a record of a result file.

        Coordinates are rounded to 0.01 px, and absent landmarks are None.
        """
        columns = {
            "box": self.boxes.astype(float).round(2),
            "score": self.scores.astype(float).round(6),
            "landmarks": self.landmarks.astype(float).round(2),
        }
        if self.tracks is not None:
            columns["track"] = self.tracks
        rows = zip(*(column.tolist() for column in columns.values()), strict=True)
        records = [dict(zip(columns, row, strict=True)) for row in rows]
        for index in np.flatnonzero(np.isnan(self.landmarks).any(axis=(1, 2))):
            records[index]["landmarks"] = None  # JSON has no NaN.
        for index in np.flatnonzero(self.keep):
            records[index]["keep"] = True
        return {"faces": records}

    @staticmethod
    def from_dict(record: Mapping[str, Any]) -> Faces:
        """Parse the result of `to_dict`, or a record of a result file or of the HTTP API.

        Args:
            record: Only `faces`, and the `box` of each face, are required.

        Raises:
            ValueError: A key is missing, or a value has the wrong type, shape or range.
        """
        try:
            faces = [
                Face(face["box"], face.get("score", 1), face.get("landmarks"), face.get("track"))
                for face in record["faces"]
            ]
            keep = [face.get("keep", False) for face in record["faces"]]
            for value in keep:
                if not isinstance(value, bool):  # The string "false" is truthy.
                    raise ValueError(f"expected keep to be true or false, got {value!r}")
            return stack_faces(faces, keep)
        except KeyError as error:
            raise ValueError(f"expected the key {error}") from None
        except (OverflowError, TypeError) as error:
            raise ValueError(f'expected {{"faces": [{{"box": [...]}}, ...]}}: {error}') from None


def stack_faces(faces: list[Face], keep: list[bool] | None = None) -> Faces:
    """Validate and stack parsed faces. Absent landmarks become NaN, and absent tracks 0."""
    nan_landmarks, tracks = np.full((5, 2), np.nan), [face.track for face in faces]
    with np.errstate(over="ignore"):
        stacked = Faces(
            [face.box for face in faces],
            [face.score for face in faces],
            [nan_landmarks if face.landmarks is None else face.landmarks for face in faces],
            [track or 0 for track in tracks] if any(t is not None for t in tracks) else None,
            keep,
        )
    is_inverted = (stacked.boxes[:, 2:] < stacked.boxes[:, :2]).any(axis=1)
    if is_inverted.any():
        box = format_box(stacked.boxes[is_inverted][0])
        raise ValueError(f"the box {box} ends before it starts; expected x1, y1, x2, y2")
    if not np.isfinite(stacked.scores).all():
        raise ValueError("expected finite scores, got NaN or infinity")
    return stacked


def format_box(box: np.ndarray) -> str:
    return f"[{', '.join(f'{coordinate:g}' for coordinate in box)}]"


FacesLike = Faces | Face | Iterable[Face]


def as_faces(faces: FacesLike) -> Faces:
    """Return `faces` as `Faces`. A `Face` has no `keep` flag, so that column is then False."""
    if isinstance(faces, Faces):
        return faces
    is_single = isinstance(faces, Face) or not isinstance(faces, Iterable)
    rows: list[Any] = [faces] if is_single else list(faces)
    for row in rows:
        if not isinstance(row, Face):
            raise TypeError(
                "expected faces to be Faces, a Face or a list of Face, got "
                f"{type(row).__name__}; fuseface.Faces(boxes) wraps an array of boxes"
            )
    return stack_faces(rows)


def _validate_column(name: str, values: ArrayLike, shape: tuple[int, ...], dtype: type) -> ndarray:
    array: ndarray = np.asarray(values, dtype)
    if array.shape != shape and (array.size or shape[0]):
        raise ValueError(f"expected {name} of shape {shape}, got {array.shape}")
    return array.reshape(shape)
