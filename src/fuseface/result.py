"""The detections of one image or video frame, and their JSON representation."""

from dataclasses import dataclass, field
from typing import Any

from fuseface.faces import Faces


@dataclass(frozen=True)
class Result:
    """The faces of an image or a video frame, or the error that its file failed with."""

    file: str
    width: int = 0
    height: int = 0
    faces: Faces = field(default_factory=Faces)
    frame: int | None = None
    """The zero-based frame index, in a video."""
    time: float | None = None
    """The presentation time in seconds, in a video."""
    later_frames: tuple[Result, ...] = ()
    """The frames or pages after the first, in a multi-frame image file."""
    error: str | None = None
    fingerprint: str | None = None
    """A hash of the input file's content. It is not repeated in `later_frames`."""
    frame_count: int | None = None
    """The file's total, on the last frame of a video and on a result with `later_frames`."""

    def frames(self) -> list[tuple[int | None, Result]]:
        """Return this frame and the later ones with their indices. A still image's is None."""
        if self.later_frames:
            return list(enumerate((self, *self.later_frames)))
        return [(self.frame, self)]

    def to_json(self) -> dict[str, Any]:
        """Return the record of a JSON Lines result file."""
        if self.error is not None:
            return {"file": self.file, "error": self.error}
        record: dict[str, Any] = {"file": self.file}
        if self.frame is not None:
            record |= {"frame": self.frame, "time": round(self.time or 0.0, 6)}
        record |= {"width": self.width, "height": self.height, **self.faces.to_dict()}
        if self.later_frames:
            record["later_frames"] = [frame.to_json() for frame in self.later_frames]
        if self.frame_count is not None:
            record["frame_count"] = self.frame_count
        if self.fingerprint is not None:
            record["fingerprint"] = self.fingerprint
        return record

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> Result:
        """Parse a record. Only `file`, `faces` and each face's `box` are required."""
        if "error" in record:
            return cls(str(record["file"]), error=str(record["error"]))
        return cls(
            str(record["file"]),
            int(record.get("width", 0)),
            int(record.get("height", 0)),
            Faces.from_dict(record),
            int(record["frame"]) if "frame" in record else None,
            float(record["time"]) if "time" in record else None,
            tuple(map(cls.from_json, record.get("later_frames", ()))),
            fingerprint=str(record["fingerprint"]) if record.get("fingerprint") else None,
            frame_count=int(record["frame_count"]) if record.get("frame_count") else None,
        )
