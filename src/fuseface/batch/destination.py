"""An output file or directory, and the rules for replacing the files in it."""

import sqlite3
import stat
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, TextIO

from fuseface.batch.fingerprints import fingerprint_file, fingerprint_json
from fuseface.batch.inputs import Inputs, get_file_id
from fuseface.batch.manifest import Manifest, OutputRecord, get_manifest_path
from fuseface.batch.staging import (
    StagedOutput,
    remove_temporary_files,
    stage_file,
    translate_write_errors,
)
from fuseface.errors import OutputError, UsageError


@dataclass(frozen=True)
class RunContext:
    """What the destinations of one run share."""

    run_id: str
    inputs: Inputs
    job_options: dict[str, Any]
    """Everything but an input's content that determines its outputs."""
    read_only_paths: Sequence[Path]
    """The other files that the run reads: the model and the edited result file."""
    resume: bool
    overwrite: bool


@contextmanager
def open_destination(path: Path, is_directory: bool, context: RunContext) -> Iterator[Destination]:
    """Lock `path`, and delete the temporary files of a killed run and, on failure, of this one."""
    directory = path if is_directory else path.parent
    resolved_path = path.resolve() if is_directory else directory.resolve() / path.name
    try:
        with closing(Manifest(resolved_path)) as manifest:
            if killed_run_id := manifest.get_property("active_run"):
                remove_temporary_files(directory, killed_run_id, is_directory)
            manifest.set_property("active_run", context.run_id)
            try:
                yield Destination(directory, manifest, context)
            except BaseException:
                # `active_run` stays set, because a remote worker may still be writing.
                remove_temporary_files(directory, context.run_id, is_directory)
                raise
            manifest.set_property("active_run", None)
    except sqlite3.Error as error:
        raise OutputError(
            f"cannot update the manifest {get_manifest_path(resolved_path)}: {error}"
        ) from None


class Destination:
    """Writes files under `directory`, recording each in the manifest before it is renamed.

    An input is never replaced. Any other existing file is replaced with `overwrite`. With
    `resume`, it is replaced if this job wrote it for the same input and it is unmodified, or if
    it predates an unfinished `overwrite` run of this job on the same input paths.
    """

    def __init__(self, directory: Path, manifest: Manifest, context: RunContext) -> None:
        self.directory, self.manifest, self._context = directory, manifest, context
        self.mask_directory: Path | None = None
        """A second directory whose files are committed with their inputs' other outputs."""
        self.job_key = fingerprint_json(context.job_options)[-16:]
        self._read_only_ids = set(map(get_file_id, context.read_only_paths)) - {None}
        self._has_input_ancestor = lru_cache(maxsize=64)(self._find_input_ancestor)
        input_paths = context.inputs.resolve_paths() if context.resume or context.overwrite else []
        self._overwrite_key = f"overwrite:{fingerprint_json([self.job_key, input_paths])}"
        if context.overwrite:
            manifest.set_property(self._overwrite_key, time.time_ns())
        self._overwrite_time_ns = manifest.get_property(self._overwrite_key) or 0
        manifest.set_property(f"job:{self.job_key}", context.job_options)
        manifest.commit()

    def mark_job_finished(self) -> None:
        """End the permission to overwrite that `resume` inherits."""
        self.manifest.set_property(self._overwrite_key, None)

    def get_name(self, path: Path) -> str:
        """Return the manifest's name for `path`. It is absolute for a mask outside `directory`."""
        if self.mask_directory and not path.is_relative_to(self.directory):
            return str(path)
        return "/".join(path.parts[len(self.directory.parts) :])

    def is_recorded(self, path: Path) -> bool:
        return bool(self.manifest.get_outputs(self.get_name(path)))

    def require_writable(self, path: Path) -> None:
        """Like `check_writable`, before any work is done: a conflict is a `UsageError`."""
        try:
            self.check_writable(path)
        except OutputError as error:
            raise UsageError(str(error)) from None

    def check_writable(self, path: Path, input_key: str = "") -> None:
        """Raise `OutputError` unless the run may write `path` for the input `input_key`."""
        context = self._context
        if self._has_input_ancestor(path.parent):
            raise OutputError(f"the output {path} would be inside an input directory")
        try:
            status = path.lstat()
        except OSError:
            return
        if self._is_input(path):
            raise OutputError(f"the output {path} is an input, which is never overwritten")
        if not (stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)):
            raise OutputError(f"the output {path} exists, and is not a regular file")
        records = self.manifest.get_outputs(self.get_name(path))
        if any(r.run_id == context.run_id and r.input_key != input_key for r in records):
            raise OutputError(f"the output {path} was already written for another input")
        if context.overwrite:
            return
        if not context.resume:
            advice = "`resume` to finish its job, or `overwrite`" if records else "`overwrite`"
            raise OutputError(f"{path} exists; use {advice} to replace it")
        if max(status.st_mtime_ns, status.st_ctime_ns) < self._overwrite_time_ns:
            return
        if conflict := self._describe_conflict(path, records, input_key):
            raise OutputError(f"{path} exists, but {conflict}; add `overwrite` to replace it")

    @contextmanager
    def commit_outputs(self, outputs: Sequence[StagedOutput], input_key: str) -> Iterator[None]:
        """Check staged files, run the block, then record and rename them; or discard them all."""
        try:
            for output in outputs:
                self.check_writable(output.path, input_key)
            yield
            for output in outputs:
                self._record_output(output.path, output.fingerprint, input_key)
            if outputs:
                self.manifest.commit()
            for output in outputs:
                with translate_write_errors(output.path):
                    output.temporary_path.replace(output.path)
                self.manifest.remove_outputs(self.get_name(output.path), output.fingerprint)
        except OutputError:
            for output in outputs:
                output.temporary_path.unlink(missing_ok=True)
            raise

    @contextmanager
    def stage_output(self, path: Path, input_key: str = "") -> Iterator[Path]:
        """Yield a temporary path, and commit it as `path` if the block succeeds."""
        with stage_file(path, self._context.run_id) as temporary_path:
            yield temporary_path
            output = StagedOutput(path, temporary_path, str(fingerprint_file(temporary_path)))
            with self.commit_outputs([output], input_key):
                pass

    def write_file(self, path: Path, content: bytes, input_key: str = "") -> None:
        with self.stage_output(path, input_key) as temporary_path:
            temporary_path.write_bytes(content)

    @contextmanager
    def open_text(self, path: Path) -> Iterator[TextIO]:
        """Yield a UTF-8 stream, and commit it as `path` if the block succeeds."""
        with (
            self.stage_output(path) as temporary_path,
            temporary_path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as f,
        ):
            yield f

    def stream_lines(self, path: Path, lines: Iterator[str]) -> None:
        """Write `lines` to `path` as they arrive. Until the end, the first identifies the file."""
        first_line = next(lines, "").encode()
        self.write_file(path, first_line)
        self._record_written_file(path, len(first_line))
        with translate_write_errors(path), path.open("ab") as file:
            for line in lines:
                file.write(line.encode())
                file.flush()
        self._record_written_file(path)

    def remove_stale_outputs(self, paths: Iterable[Path], input_key: str = "") -> None:
        """Delete those of `paths` that were written for `input_key`, and are unmodified."""
        context = self._context
        for path in paths:
            record = self._match_record(path, self.manifest.get_outputs(self.get_name(path)))
            if not record or record.input_key != input_key or self._is_input(path):
                continue
            if context.overwrite or (
                context.resume and (record.job_key == self.job_key or self._overwrite_time_ns)
            ):
                with translate_write_errors(path):
                    path.unlink()
                self.manifest.remove_outputs(self.get_name(path))

    def _record_output(
        self, path: Path, fingerprint: str, input_key: str, prefix_size: int | None = None
    ) -> None:
        record = OutputRecord(
            fingerprint, prefix_size, self.job_key, input_key, self._context.run_id
        )
        self.manifest.add_output(self.get_name(path), record)

    def _record_written_file(self, path: Path, prefix_size: int | None = None) -> None:
        fingerprint = str(fingerprint_file(path, prefix_size))
        self._record_output(path, fingerprint, "", prefix_size)
        self.manifest.remove_outputs(self.get_name(path), fingerprint)
        self.manifest.commit()

    def _is_input(self, path: Path) -> bool:
        return get_file_id(path) in self._read_only_ids or self._context.inputs.contains_file(path)

    def _find_input_ancestor(self, directory: Path) -> bool:
        """Return whether `directory` is nearer to an input directory than to this destination."""
        resolved_directory, own_id = directory.resolve(), get_file_id(self.directory)
        for ancestor in (resolved_directory, *resolved_directory.parents):
            if ancestor == self.directory.resolve() or (own_id and get_file_id(ancestor) == own_id):
                return False
            if self.mask_directory and ancestor == self.mask_directory.resolve():
                return False
            if self._context.inputs.is_input_directory(ancestor):
                return True
        return False

    def _match_record(self, path: Path, records: list[OutputRecord]) -> OutputRecord | None:
        with translate_write_errors(path):
            matches = (r for r in records if fingerprint_file(path, r.prefix_size) == r.fingerprint)
            return next(matches, None)

    def _describe_conflict(
        self, path: Path, records: list[OutputRecord], input_key: str
    ) -> str | None:
        if not records:
            return "no manifest lists it (fuseface 0.3.0 wrote none), so it cannot be resumed"
        record = self._match_record(path, records)
        if record is None:
            return "it was modified after fuseface wrote it"
        if record.job_key != self.job_key:
            previous = self.manifest.get_property(f"job:{record.job_key}")
            current = self._context.job_options
            keys = ["command"] if previous["command"] != current["command"] else previous
            differences = [f"{k}={previous[k]}" for k in keys if previous[k] != current.get(k)]
            return f"another job wrote it ({', '.join(differences)})"
        return None if record.input_key == input_key else "it was written for another input"
