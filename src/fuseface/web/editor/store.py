"""The database of one review: detections, candidates, the edit history and the checked marks.

Like a manifest, it is an exclusively locked SQLite file in the user's state directory.
"""

import json
import os
import sqlite3
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from fuseface.batch.manifest import get_manifest_path
from fuseface.errors import OutputError, UsageError
from fuseface.web.editor.edits import (
    FIRST_MANUAL_ID,
    Edit,
    FaceRecord,
    FrameRecord,
    Track,
    apply_edits,
    make_track,
    merge_tracks,
)

CHUNK_FRAME_COUNT = 256
"""Tracks are cached per chunk of frames, so that an edit rescans only the chunks it changed."""
_MAX_FRAME_INDEX = 2**62

_SCHEMA = """
PRAGMA locking_mode = EXCLUSIVE;
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
BEGIN EXCLUSIVE;
CREATE TABLE IF NOT EXISTS properties (key PRIMARY KEY, value);
CREATE TABLE IF NOT EXISTS files (id INTEGER PRIMARY KEY, path UNIQUE, state);
CREATE TABLE IF NOT EXISTS frames (
    file_id, frame_index, detected, edited, candidates, PRIMARY KEY (file_id, frame_index)
);
CREATE TABLE IF NOT EXISTS edits (id INTEGER PRIMARY KEY, file_id, step, is_active, edit);
CREATE TABLE IF NOT EXISTS chunks (file_id, start, tracks, PRIMARY KEY (file_id, start));
CREATE INDEX IF NOT EXISTS edits_by_file ON edits (file_id);
COMMIT;
"""


class StoredFrame(NamedTuple):
    record: FrameRecord
    """After the edits."""
    detected_faces: list[FaceRecord]
    candidates: list[FaceRecord] | None
    """The second detector's faces, or None if it has not run on this frame."""


class ReviewStore:
    """Opens and locks the database of the result file `result_path`. It is thread-safe."""

    def __init__(self, result_path: Path) -> None:
        path = get_manifest_path(result_path.resolve()).with_suffix(".review.sqlite")
        path.parent.mkdir(0o700, exist_ok=True)
        self._lock, self._transaction_depth = threading.RLock(), 0
        self._database = sqlite3.connect(path, timeout=0, check_same_thread=False)
        try:
            self._database.executescript(_SCHEMA)
        except sqlite3.Error as error:
            self._database.close()
            if error.sqlite_errorname.startswith("SQLITE_BUSY"):
                raise UsageError(f"another fuseface review is editing {result_path}") from None
            raise OutputError(f"cannot open the review database {path}: {error}") from None

    def close(self) -> None:
        with self._lock:
            self._database.close()

    @contextmanager
    def open_transaction(self) -> Iterator[None]:
        """Exclude other threads. The outermost block commits, or rolls back if it raises."""
        with self._lock:
            self._transaction_depth += 1
            try:
                yield
                if self._transaction_depth == 1:
                    self._database.commit()
            except BaseException as error:
                if self._transaction_depth == 1:
                    self._database.rollback()
                if isinstance(error, sqlite3.OperationalError):
                    raise OutputError(f"cannot update the review database: {error}") from None
                raise
            finally:
                self._transaction_depth -= 1

    def get_property(self, key: str, default: Any = None) -> Any:
        rows = self._execute("SELECT value FROM properties WHERE key = ?", key)
        return json.loads(rows[0][0]) if rows else default

    def set_property(self, key: str, value: Any) -> None:
        self._execute("REPLACE INTO properties VALUES (?, ?)", key, json.dumps(value))

    def register_file(self, path: str | Path) -> int:
        """Return the ID of a file, which is the same for every path that resolves to it."""
        key = os.fsencode(os.path.realpath(path))
        self._execute("INSERT OR IGNORE INTO files (path, state) VALUES (?, '{}')", key)
        return self._execute("SELECT id FROM files WHERE path = ?", key)[0][0]

    def list_file_ids(self) -> list[int]:
        return [row[0] for row in self._execute("SELECT id FROM files ORDER BY id")]

    def get_file_state(self, file_id: int) -> dict[str, Any]:
        return json.loads(self._execute("SELECT state FROM files WHERE id = ?", file_id)[0][0])

    def set_file_state(self, file_id: int, state: dict[str, Any]) -> None:
        self._execute("UPDATE files SET state = ? WHERE id = ?", json.dumps(state), file_id)

    def clear_file(self, file_id: int) -> None:
        """Delete a file's frames, edits and state."""
        with self.open_transaction():
            self._execute("DELETE FROM frames WHERE file_id = ?", file_id)
            self._execute("DELETE FROM edits WHERE file_id = ?", file_id)
            self.set_file_state(file_id, {})
            self._execute("DELETE FROM chunks WHERE file_id = ?", file_id)

    def count_frames(self, file_id: int) -> int:
        statement = "SELECT coalesce(max(frame_index) + 1, 0) FROM frames WHERE file_id = ?"
        return self._execute(statement, file_id)[0][0]

    def append_frames(self, file_id: int, records: Sequence[FrameRecord]) -> None:
        """Store the next frames' detections, and apply the edits that extend to them.

        Records that start at a video's frame 0 replace the stored ones.
        """
        with self.open_transaction():
            start = 0 if records and records[0].get("frame") == 0 else self.count_frames(file_id)
            for index, record in enumerate(records, start):
                statement = "REPLACE INTO frames VALUES (?, ?, ?, NULL, NULL)"
                self._execute(statement, file_id, index, json.dumps(record))
            self._replay_edits(file_id, start, start + len(records))

    def get_frame(self, file_id: int, frame_index: int) -> StoredFrame | None:
        rows = self._execute(
            "SELECT detected, edited, candidates FROM frames WHERE file_id = ? AND frame_index = ?",
            *(file_id, frame_index),
        )
        if not rows:
            return None
        detected, edited, candidates = (text and json.loads(text) for text in rows[0])
        return StoredFrame(edited or detected, detected["faces"], candidates)

    def set_candidates(self, file_id: int, frame_index: int, faces: list[FaceRecord]) -> None:
        statement = "UPDATE frames SET candidates = ? WHERE file_id = ? AND frame_index = ?"
        self._execute(statement, json.dumps(faces), file_id, frame_index)

    def iter_frame_lines(
        self, file_id: int, start: int = 0, stop: int = _MAX_FRAME_INDEX
    ) -> Iterator[str]:
        """Yield the JSON text of each edited record, reading one chunk at a time."""
        for chunk_start in range(start, min(stop, self.count_frames(file_id)), CHUNK_FRAME_COUNT):
            rows = self._execute(
                "SELECT coalesce(edited, detected) FROM frames "
                "WHERE file_id = ? AND frame_index >= ? AND frame_index < ? ORDER BY frame_index",
                *(file_id, chunk_start, min(chunk_start + CHUNK_FRAME_COUNT, stop)),
            )
            yield from (row[0] for row in rows)

    def get_tracks(self, file_id: int) -> dict[int, Track]:
        """Return the file's faces by ID, in order of first appearance."""
        with self.open_transaction():
            starts = range(0, self.count_frames(file_id), CHUNK_FRAME_COUNT)
            chunks = (self._get_chunk_tracks(file_id, start) for start in starts)
            return merge_tracks(chain.from_iterable(chunks))

    def allocate_face_id(self, file_id: int) -> int:
        """Return an ID that no face of the file has, or had before an edit."""
        with self.open_transaction():
            next_id = self.get_property("next_face_id", FIRST_MANUAL_ID)
            face_id = max(next_id, max(self.get_tracks(file_id), default=0) + 1)
            self.set_property("next_face_id", face_id + 1)
            return face_id

    def list_edits(self, file_id: int) -> list[Edit]:
        """Return the file's edits that are not undone, in order."""
        statement = "SELECT edit FROM edits WHERE file_id = ? AND is_active ORDER BY id"
        return [Edit(**json.loads(row[0])) for row in self._execute(statement, file_id)]

    def add_step(self, edits: Sequence[Edit]) -> None:
        """Apply `edits` as one undoable step, and discard the steps that were undone."""
        with self.open_transaction():
            self._execute("DELETE FROM edits WHERE NOT is_active")
            step = (self.find_step(is_active=True) or 0) + 1
            for edit in edits:
                statement = "INSERT INTO edits VALUES (NULL, ?, ?, 1, ?)"
                self._execute(statement, edit.file_id, step, json.dumps(asdict(edit)))
            self._replay_ranges(edits)

    def find_step(self, is_active: bool) -> int | None:
        """Return the step to undo if `is_active`, and otherwise the step to redo."""
        statement = f"SELECT {'max' if is_active else 'min'}(step) FROM edits WHERE is_active = ?"
        return self._execute(statement, is_active)[0][0]

    def toggle_step(self, is_active: bool) -> list[Edit]:
        """Undo a step if `is_active`, and otherwise redo one. Return its edits."""
        with self.open_transaction():
            rows = self._execute(
                "UPDATE edits SET is_active = ? WHERE step = ? RETURNING edit",
                *(not is_active, self.find_step(is_active)),
            )
            edits = [Edit(**json.loads(row[0])) for row in rows]
            self._replay_ranges(edits)
            return edits

    def _replay_ranges(self, edits: Iterable[Edit]) -> None:
        for file_id, start, stop in {(edit.file_id, edit.start, edit.stop) for edit in edits}:
            self._replay_edits(file_id, start, _MAX_FRAME_INDEX if stop is None else stop)

    def _replay_edits(self, file_id: int, start: int, stop: int) -> None:
        edits = self.list_edits(file_id)
        self._execute(
            "DELETE FROM chunks WHERE file_id = ? AND start > ? AND start < ?",
            *(file_id, start - CHUNK_FRAME_COUNT, stop),
        )
        key = "WHERE file_id = ? AND frame_index = ?"
        for index in range(start, min(stop, self.count_frames(file_id))):
            edited = None
            if frame_edits := [edit for edit in edits if edit.includes_frame(index)]:
                ((detected,),) = self._execute(f"SELECT detected FROM frames {key}", file_id, index)
                edited = json.dumps(apply_edits(json.loads(detected), index, frame_edits))
            self._execute(f"UPDATE frames SET edited = ? {key}", edited, file_id, index)

    def _get_chunk_tracks(self, file_id: int, start: int) -> list[Track]:
        statement = "SELECT tracks FROM chunks WHERE file_id = ? AND start = ?"
        if rows := self._execute(statement, file_id, start):
            return [Track(**fields) for fields in json.loads(rows[0][0])]
        lines = self.iter_frame_lines(file_id, start, start + CHUNK_FRAME_COUNT)
        appearances = (
            make_track(index, face)
            for index, line in enumerate(lines, start)
            for face in json.loads(line)["faces"]
        )
        tracks = list(merge_tracks(appearances).values())
        text = json.dumps([vars(track) for track in tracks])
        self._execute("INSERT INTO chunks VALUES (?, ?, ?)", file_id, start, text)
        return tracks

    def _execute(self, statement: str, *parameters: Any) -> list[Any]:
        with self.open_transaction():
            return self._database.execute(statement, parameters).fetchall()
