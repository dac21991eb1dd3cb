"""Edits, and their effect on the faces of one frame.

A face is its record in a result file, plus an `id`. In a video, `id` equals `track`. The edits of
a file are replayed over its detections, so an edit without a `stop` also applies to the frames
that are detected later, and undoing it reverts those too.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

type FaceRecord = dict[str, Any]
type FrameRecord = dict[str, Any]
type Box = Sequence[float]
type Action = Literal["keep", "cover", "delete", "split", "set_boxes", "dismiss"]

FIRST_MANUAL_ID = 1_000_001
"""Drawn and split faces are numbered from here, above any ID that the tracker assigns."""


@dataclass(frozen=True)
class Edit:
    """An action on the faces `face_ids` in the frames `start` to `stop`, exclusive."""

    file_id: int
    action: Action
    face_ids: Sequence[int] = ()
    start: int = 0
    stop: int | None = None
    boxes: Sequence[Box] = ()
    """For "set_boxes", one per frame from `start`. For "dismiss", the suggestions' boxes."""
    drawn_frame: int | None = None
    """For "set_boxes", the frame whose box was drawn. The others were propagated, and score 0."""
    is_keyframe: bool = False
    keep: bool = False
    """For "set_boxes", the state of the face in a frame that did not have it."""
    new_id: int = 0
    """For "split", the ID of the later part."""

    def includes_frame(self, frame_index: int) -> bool:
        return self.start <= frame_index and (self.stop is None or frame_index < self.stop)


@dataclass
class Track:
    """The appearances of one face ID in a file."""

    id: int
    segments: list[tuple[int, int, bool]] = field(default_factory=list)
    """The start, exclusive stop and `keep` state of each run of consecutive frames."""
    keyframes: list[int] = field(default_factory=list)
    score: float = -1
    """The highest score. `frame` and `box` are those of that appearance."""
    frame: int = 0
    box: Box = ()

    @property
    def is_kept(self) -> bool:
        """Whether it is kept in any frame."""
        return any(keep for _, _, keep in self.segments)

    def extend(self, later: Track) -> None:
        """Append the appearances of `later`, which start after this track's last."""
        for start, stop, keep in later.segments:
            if self.segments and self.segments[-1][1:] == (start, keep):
                start = self.segments.pop()[0]
            self.segments.append((start, stop, keep))
        self.keyframes += later.keyframes
        if later.score > self.score:
            self.score, self.frame, self.box = later.score, later.frame, later.box


def merge_tracks(parts: Iterable[Track]) -> dict[int, Track]:
    """Join parts that are in frame order into one new track per ID."""
    tracks: dict[int, Track] = {}
    for part in parts:
        if part.id not in tracks:
            tracks[part.id] = Track(part.id)
        tracks[part.id].extend(part)
    return tracks


def make_track(frame_index: int, face: FaceRecord) -> Track:
    """Return the track of a single appearance."""
    segment = frame_index, frame_index + 1, face.get("keep", False)
    keyframes = [frame_index] if face.get("keyframe") else []
    return Track(face["id"], [segment], keyframes, face["score"], frame_index, face["box"])


def apply_edits(record: FrameRecord, frame_index: int, edits: Iterable[Edit]) -> FrameRecord:
    """Return a frame's record after `edits`. `record` is not modified."""
    faces = {face["id"]: dict(face) for face in record["faces"]}
    for edit in edits:
        if edit.includes_frame(frame_index):
            for face_id in edit.face_ids:
                _apply_edit(faces, face_id, frame_index, edit)
    is_video = "frame" in record
    return record | {
        "faces": [
            face | {"id": face_id} | ({"track": face_id} if is_video else {})
            for face_id, face in faces.items()
        ]
    }


def interpolate_boxes(keyframes: dict[int, Box]) -> list[Box]:
    """Return one box for each frame from the first of `keyframes` to the last."""
    indices = sorted(keyframes)
    frames = np.arange(indices[0], indices[-1] + 1)
    columns = np.array([keyframes[index] for index in indices]).T
    return np.stack([np.interp(frames, indices, column) for column in columns], 1).tolist()


def _apply_edit(faces: dict[int, FaceRecord], face_id: int, frame_index: int, edit: Edit) -> None:
    if edit.action == "set_boxes":
        face = faces.setdefault(face_id, {"keep": True} if edit.keep else {})
        face["box"] = [round(value, 2) for value in edit.boxes[frame_index - edit.start]]
        is_drawn = frame_index == edit.drawn_frame
        if is_drawn and edit.is_keyframe:
            face["keyframe"] = True
        face |= {"score": float(is_drawn or "keyframe" in face), "landmarks": None}
    elif face_id in faces:
        match edit.action:
            case "keep":
                faces[face_id]["keep"] = True
            case "cover":
                faces[face_id].pop("keep", None)
            case "delete":
                del faces[face_id]
            case "split":
                faces[edit.new_id] = faces.pop(face_id)
