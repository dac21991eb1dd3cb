"""The files of a review, with the status that the file list shows for each."""

import threading
from dataclasses import asdict, dataclass, field, fields
from typing import Any

from fuseface.batch.inputs import InputFile
from fuseface.formats.escaping import escape_unprintable
from fuseface.web.editor.store import ReviewStore


class NotFoundError(LookupError):
    """A file, frame or face that is not part of the review."""


@dataclass
class FileState:
    """What is stored about a file, besides its frames."""

    signature: str | None = None
    """The size and times that the file had when its fingerprint last matched."""
    is_detected: bool = False
    """Whether every frame is stored."""
    is_checked: bool = False
    frame_count: int = 0
    """The number of frames that are stored."""
    face_count: int = 0
    """The number of faces in an image, or of tracks in a video."""
    kept_count: int = 0
    risk: float | None = None
    """None until the candidates are detected. Edits do not change it, so the order is stable."""
    suggestion_counts: dict[str, int] = field(default_factory=dict)
    """By frame index, for the frames that have any."""


@dataclass(eq=False)
class ReviewFile:
    id: int
    input_file: InputFile
    state: FileState
    error: str | None = None
    is_verified: bool = False
    """Whether the stored frames are known to be those of the file's current content."""
    expected_frame_count: int | None = None
    """An estimate from a video's header, for progress."""
    revision: int = 0

    @property
    def is_ready(self) -> bool:
        return self.is_verified and self.state.is_detected and not self.error

    def to_json(self) -> dict[str, Any]:
        state = self.state
        return {
            "id": self.id,
            "name": escape_unprintable(self.input_file.relative.as_posix()),
            "is_video": self.input_file.is_video,
            "error": self.error and escape_unprintable(self.error),
            "is_detected": self.is_ready,
            "is_checked": state.is_checked,
            "frame_count": state.frame_count if self.is_verified else 0,
            "expected_frame_count": self.expected_frame_count,
            "face_count": state.face_count,
            "kept_count": state.kept_count,
            "suggestion_count": sum(state.suggestion_counts.values()),
            "risk": state.risk,
        }


class Catalog:
    """The only files that the server reads. Each change increments `revision`."""

    def __init__(self, store: ReviewStore) -> None:
        self._store, self._lock = store, threading.Lock()
        self._files: dict[int, ReviewFile] = {}
        self.revision = 0

    def add_file(self, input_file: InputFile) -> None:
        """Add an input, unless it is a link to one that was added before."""
        with self._store.open_transaction():
            file_id = self._store.register_file(input_file.path)
            stored = self._store.get_file_state(file_id)
        if file_id not in self._files:
            state = FileState(
                **{f.name: stored[f.name] for f in fields(FileState) if f.name in stored}
            )
            file = ReviewFile(file_id, input_file, state, input_file.error)
            with self._lock:
                self.revision = file.revision = self.revision + 1
                self._files[file_id] = file

    def get_file(self, file_id: int) -> ReviewFile:
        if file_id not in self._files:
            raise NotFoundError(f"no file has the ID {file_id}")
        return self._files[file_id]

    def list_files(self, after_revision: int = 0) -> list[ReviewFile]:
        """Return the files that changed after a revision, in input order."""
        with self._lock:
            return [file for file in self._files.values() if file.revision > after_revision]

    def update_file(self, file: ReviewFile, **changes: Any) -> None:
        """Set fields of the file's state, store it, and publish the file as changed."""
        with self._store.open_transaction():
            vars(file.state).update(changes)
            self._store.set_file_state(file.id, asdict(file.state))
        with self._lock:
            self.revision = file.revision = self.revision + 1
