"""The manifest of an output file or directory: what was written there, and from which inputs.

It is an SQLite database, whose exclusive lock is also the lock of the output. It holds the
fingerprints and face positions of the originals, so it is stored in the user's state directory,
where it cannot be published along with the output.
"""

import json
import os
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import platformdirs

from fuseface.batch.fingerprints import fingerprint_bytes
from fuseface.errors import OutputError, UsageError
from fuseface.faces import Faces
from fuseface.result import Result

STATE_DIRECTORY_VARIABLE = "FUSEFACE_STATE_DIR"
RETENTION_SECONDS = 90 * 24 * 3600
"""A manifest that has not been used for this long may be deleted."""
COMMIT_INTERVAL_SECONDS = 0.1
"""The maximum interval between commits while results arrive."""

_SCHEMA = """
PRAGMA locking_mode = EXCLUSIVE;
PRAGMA page_size = 1024;
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
PRAGMA wal_autocheckpoint = 8192;
BEGIN EXCLUSIVE;
CREATE TABLE IF NOT EXISTS properties (key PRIMARY KEY, value) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS inputs (input_key PRIMARY KEY, record) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS outputs (
    name, fingerprint, prefix_size, job_key, input_key, run_id, PRIMARY KEY (name, fingerprint)
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS frames (
    input_key, position, width, height, frame, time, boxes, scores, landmarks, tracks, keep,
    PRIMARY KEY (input_key, position)
) WITHOUT ROWID;
"""


class OutputRecord(NamedTuple):
    """One version of an output file."""

    fingerprint: str
    prefix_size: int | None
    """While the file is still growing, the number of bytes that `fingerprint` covers."""
    job_key: str
    input_key: str
    """Empty for a file that summarizes all the inputs."""
    run_id: str


class InputRecord(NamedTuple):
    """The last successful processing of an input."""

    job_key: str | None
    """None while the input's stored frames are being replaced."""
    fingerprint: str | None
    faces_fingerprint: str | None
    """Of the input's entries in the edited result file, if the job has one."""
    outputs: dict[str, str]
    """The fingerprint of each output, by name."""
    notices: Sequence[str]
    may_be_partial: bool


class Manifest:
    """Opens and locks the manifest of `output`, a resolved path."""

    def __init__(self, output: Path) -> None:
        path = get_manifest_path(output)
        path.parent.mkdir(0o700, exist_ok=True)
        _remove_expired_files(path.parent, path.name)
        self._commit_time = -COMMIT_INTERVAL_SECONDS
        self._database = sqlite3.connect(path, timeout=0)
        try:
            self._database.executescript(_SCHEMA)
        except sqlite3.Error as error:
            self._database.close()
            if error.sqlite_errorname.startswith("SQLITE_BUSY"):
                raise UsageError(f"another fuseface run is writing {output}") from None
            raise

    def close(self) -> None:
        try:
            self._database.commit()
        finally:
            self._database.close()

    def commit(self) -> None:
        self._database.commit()
        self._commit_time = time.monotonic()

    def commit_periodically(self) -> None:
        if time.monotonic() - self._commit_time > COMMIT_INTERVAL_SECONDS:
            self.commit()

    def get_property(self, key: str) -> Any:
        row = self._database.execute("SELECT value FROM properties WHERE key = ?", [key]).fetchone()
        return row and json.loads(row[0])

    def set_property(self, key: str, value: Any) -> None:
        self._database.execute("REPLACE INTO properties VALUES (?, ?)", [key, json.dumps(value)])

    def get_outputs(self, name: str) -> list[OutputRecord]:
        """Return the recorded versions of a file: two, if a run was killed as it replaced it."""
        rows = self._database.execute("SELECT * FROM outputs WHERE name = ?", [os.fsencode(name)])
        return [OutputRecord(*row[1:]) for row in rows]

    def add_output(self, name: str, record: OutputRecord) -> None:
        statement = "REPLACE INTO outputs VALUES (?, ?, ?, ?, ?, ?)"
        self._database.execute(statement, [os.fsencode(name), *record])

    def remove_outputs(self, name: str, except_fingerprint: str = "") -> None:
        statement = "DELETE FROM outputs WHERE name = ? AND fingerprint != ?"
        self._database.execute(statement, [os.fsencode(name), except_fingerprint])

    def get_input(self, input_key: str) -> InputRecord | None:
        statement = "SELECT record FROM inputs WHERE input_key = ?"
        row = self._database.execute(statement, [input_key]).fetchone()
        return row and InputRecord(*json.loads(row[0]))

    def set_input(self, input_key: str, record: InputRecord) -> None:
        self._database.execute("REPLACE INTO inputs VALUES (?, ?)", [input_key, json.dumps(record)])

    def add_frames(self, input_key: str, position: int, result: Result) -> None:
        """Store the frames of `result` losslessly from `position`. Position 0 starts afresh."""
        if position == 0:
            self._database.execute("DELETE FROM frames WHERE input_key = ?", [input_key])
        for offset, (_, frame) in enumerate(result.frames()):
            faces = frame.faces
            arrays = faces.boxes, faces.scores, faces.landmarks, faces.tracks, faces.keep
            self._database.execute(
                "INSERT INTO frames VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                [
                    *(input_key, position + offset, int(frame.width), int(frame.height)),
                    *(frame.frame, frame.time),
                    *(None if array is None else array.tobytes() for array in arrays),
                ],
            )

    def iter_results(self, input_key: str, name: str, fingerprint: str | None) -> Iterator[Result]:
        """Yield the stored results of an input, with `name` as their file."""
        condition = "FROM frames WHERE input_key = ?"
        (count,) = self._database.execute(f"SELECT count(*) {condition}", [input_key]).fetchone()
        rows = self._database.execute(f"SELECT * {condition} ORDER BY position", [input_key])
        for _, position, width, height, frame, frame_time, *arrays in rows:
            # An image's first row consumes the cursor, since its other pages are nested in it.
            later_frames = tuple(
                Result(name, row[2], row[3], _decode_faces(*row[6:]))
                for row in (rows if frame is None else ())
            )
            has_count = bool(later_frames) if frame is None else position == count - 1
            yield Result(
                *(name, width, height, _decode_faces(*arrays), frame, frame_time, later_frames),
                fingerprint=fingerprint,
                frame_count=count if has_count else None,
            )


def get_manifest_path(output: Path) -> Path:
    """Return the manifest's path for a resolved path. Sharding keeps the expiry scan short."""
    key = fingerprint_bytes(os.fsencode(os.path.normcase(output)))[-32:]
    return _create_state_directory() / key[:2] / f"{key}.sqlite"


def _decode_faces(
    boxes: bytes, scores: bytes, landmarks: bytes, tracks: bytes | None, keep: bytes
) -> Faces:
    return Faces(
        np.frombuffer(boxes, np.float32).reshape(-1, 4),
        np.frombuffer(scores, np.float32),
        np.frombuffer(landmarks, np.float32).reshape(-1, 5, 2),
        None if tracks is None else np.frombuffer(tracks, np.int64),
        np.frombuffer(keep, bool),
    )


def _create_state_directory() -> Path:
    """Return the directory of all manifests. A container often has no writable home directory."""
    configured = os.environ.get(STATE_DIRECTORY_VARIABLE)
    get_candidates = [
        lambda: platformdirs.user_state_path("fuseface", appauthor=False),
        lambda: platformdirs.user_runtime_path("fuseface", appauthor=False, ensure_exists=True),
    ]
    for get_candidate in [lambda: Path(configured)] if configured else get_candidates:
        with suppress(OSError):
            directory = get_candidate() / "manifests"
            directory.mkdir(0o700, parents=True, exist_ok=True)
            if os.access(directory, os.W_OK):
                return directory
    raise OutputError(f"cannot store manifests; set {STATE_DIRECTORY_VARIABLE} to a writable path")


def _remove_expired_files(shard: Path, name_in_use: str) -> None:
    for path in shard.glob("*.sqlite*"):
        with suppress(OSError):
            is_expired = path.stat().st_mtime < time.time() - RETENTION_SECONDS
            if is_expired and not path.name.startswith(name_in_use):
                path.unlink()
