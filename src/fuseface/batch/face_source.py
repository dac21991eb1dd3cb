"""The source of a job's faces: a detector, or an edited result file."""

import os
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from fuseface import box_ops
from fuseface.batch.fingerprints import fingerprint_json
from fuseface.batch.inputs import InputFile
from fuseface.detection.detector import DEFAULT_THRESHOLD, Detector, Scan
from fuseface.editing.redaction import BLUR_THRESHOLD, VIDEO_BLUR_THRESHOLD
from fuseface.errors import DataError
from fuseface.faces import Faces, format_box
from fuseface.formats.jsonl import is_result_file, read_results
from fuseface.media.image_reader import MAX_PIXELS
from fuseface.result import Result

MIN_BOX_SIZE = 2
"""The minimum longer side of an edited box, in pixels. It rejects normalized coordinates."""


@dataclass(frozen=True)
class DetectorOptions:
    """A picklable description of a detector. See `Detector` for the fields."""

    model: str = "fast"
    threshold: float = DEFAULT_THRESHOLD
    min_face: float | None = None
    device: str | None = None
    scan: Scan = "guided"
    threads: int | None = 1
    video_threshold: float | None = None
    """Replaces `threshold` for videos."""
    max_pixels: int = MAX_PIXELS

    @classmethod
    def for_redaction(
        cls, threshold: float | None = None, threads: int | None = None, **options: Any
    ) -> DetectorOptions:
        """Return options whose `threshold` defaults to those of redaction, by type of input."""
        if threshold is None:
            threshold, options["video_threshold"] = BLUR_THRESHOLD, VIDEO_BLUR_THRESHOLD
        return cls(threshold=threshold, threads=threads, **options)

    def load_detector(self) -> Detector:
        return Detector(
            self.model,
            self.threshold,
            min_face=self.min_face,
            threads=self.threads,
            device=self.device,
            scan=self.scan,
            max_pixels=self.max_pixels,
        )


@dataclass(frozen=True)
class FaceSource:
    detector: Detector
    workers: int | None = None
    result_file: ResultFileSource | None = None
    video_threshold: float | None = None

    def get_video_detector(self) -> Detector:
        return self.detector.with_threshold(self.video_threshold or self.detector.threshold)


@dataclass
class _ListedFile:
    frames: dict[int, Result] = field(default_factory=dict)
    fingerprints: set[str] = field(default_factory=set)
    frame_count: int = 0
    error: str | None = None


class ResultFileSource:
    """Faces from a result file. Any mismatch with an input is an error: a face could be missed.

    Args:
        path: The result file. With `results`, it only names their origin.
    """

    def __init__(self, path: Path, results: Iterable[Result] | None = None) -> None:
        self.path = path
        self._files: dict[str, _ListedFile] = {}
        for result in read_results(path) if results is None else results:
            listed = self._files.setdefault(os.path.realpath(result.file), _ListedFile())
            if result.error is not None:
                listed.error = result.error
                continue
            if result.fingerprint:
                listed.fingerprints.add(result.fingerprint)
            for optional_index, frame in result.frames():
                index = optional_index or 0
                if index in listed.frames:
                    raise DataError(f"{path}: {result.file} is listed twice; merge its faces")
                listed.frames[index] = frame
                listed.frame_count = max(listed.frame_count, result.frame_count or 0, index + 1)

    @classmethod
    def from_path(cls, path: Path, root: Path, classes: Collection[str] = ()) -> ResultFileSource:
        """Read a result file, or the labels of `classes` for the images under `root`."""
        if is_result_file(path):
            return cls(path)
        from fuseface.formats.label_results import read_labels_as_results

        return cls(path, read_labels_as_results(root, path, classes, MIN_BOX_SIZE))

    def validate_fingerprint(self, input_file: InputFile, fingerprint: str | None) -> None:
        """Raise `DataError` if the results record a fingerprint other than the input's."""
        fingerprints = self._get_listed_file(input_file.path).fingerprints
        if fingerprints and not fingerprint:
            raise DataError(
                f"a streamed input cannot be checked against {self.path}; pass its path"
            )
        if fingerprints - {fingerprint}:
            raise DataError(
                f"it has changed since {self.path} was written (the fingerprint differs); "
                "detect its faces again"
            )

    def validate_frame_count(self, input_file: InputFile, frame_count: int) -> None:
        expected = self._get_listed_file(input_file.path).frame_count
        if frame_count != expected:
            raise DataError(
                f"it has changed since {self.path} was written: "
                f"expected a frame count of {expected}, got {frame_count}"
            )

    def fingerprint_faces(self, input_file: InputFile) -> str:
        """Hash what the result file lists for one input, to detect a further edit."""
        listed = self._get_listed_file(input_file.path)
        frames = {index: frame.to_json()["faces"] for index, frame in listed.frames.items()}
        return fingerprint_json([frames, sorted(listed.fingerprints), listed.frame_count])

    def get_faces(self, input_file: InputFile, index: int, width: int, height: int) -> Faces:
        """Return the validated faces of frame `index`, whose size is `width`×`height`."""
        listed = self._get_listed_file(input_file.path)
        if index not in listed.frames:
            raise DataError(f"{self.path} has no result for its frame {index}")
        result = listed.frames[index]
        if result.width and (result.width, result.height) != (width, height):
            raise DataError(
                f"it is {width}×{height}, but {result.width}×{result.height} in {self.path}"
            )
        for box in result.faces.boxes[_find_empty_boxes(result.faces, width, height)]:
            location = f"{self.path}, frame {index}," if listed.frame_count > 1 else self.path
            raise DataError(
                f"the box {format_box(box)} in {location} covers nothing; "
                f"expected x1, y1, x2, y2 in pixels of the {width}×{height} image"
            )
        return result.faces

    @lru_cache(maxsize=1)  # noqa: B019  Every frame of a video repeats the lookup.
    def _get_listed_file(self, path: Path) -> _ListedFile:
        listed = self._files.get(os.path.realpath(path))
        if not listed:
            raise DataError(
                f"{self.path} has no result for it; "
                "relative paths in that file start from the working directory"
            )
        if not listed.frames:
            raise DataError(f"{self.path} has no result for it, only the error: {listed.error}")
        return listed


def _find_empty_boxes(faces: Faces, width: int, height: int) -> np.ndarray:
    """Return the (N,) mask of the boxes that have no area inside the image, or are sub-pixel."""
    sizes = box_ops.get_sizes(box_ops.clip_boxes(faces.boxes, width, height))
    is_empty = (sizes.min(axis=1) <= 0) | (sizes.max(axis=1) < MIN_BOX_SIZE)
    # The tracker extrapolates boxes, with a score of 0, and these may leave the frame.
    return is_empty if faces.tracks is None else is_empty & (faces.scores > 0)
