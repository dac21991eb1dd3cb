"""Recording each processed input in a manifest, and deciding what a resumed run can reuse."""

import os
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path

from fuseface.batch.destination import Destination
from fuseface.batch.face_source import ResultFileSource
from fuseface.batch.fingerprints import fingerprint_file, fingerprint_json
from fuseface.batch.inputs import InputFile
from fuseface.batch.jobs import Job
from fuseface.batch.manifest import InputRecord
from fuseface.batch.worker import FileOutcome
from fuseface.errors import DataError, OutputError
from fuseface.result import Result


class InputRecorder:
    """Keeps the records of `job`'s inputs in the manifest of `destination`."""

    def __init__(
        self, destination: Destination, job: Job, result_file: ResultFileSource | None
    ) -> None:
        self._destination, self._manifest = destination, destination.manifest
        self._job, self._result_file = job, result_file
        self._resolve_directory = lru_cache(maxsize=64)(os.path.realpath)

    def get_input_key(self, input_file: InputFile) -> str:
        """Identify an input and its output name, however the caller wrote the path."""
        directory = self._resolve_directory(input_file.path.parent)
        output_path = self._job.get_output_path(input_file)
        output_name = output_path and self._destination.get_name(output_path)
        return fingerprint_json([directory, input_file.path.name, output_name])[-24:]

    def is_up_to_date(self, input_file: InputFile) -> bool:
        """Return whether this job has processed this content, and the outputs are intact."""
        record = self._manifest.get_input(self.get_input_key(input_file))
        if not record or record.job_key != self._destination.job_key or not record.fingerprint:
            return False
        if record.may_be_partial and not self._job.keep_partial:
            return False
        directory = self._destination.directory
        expected: dict[Path, str] = {input_file.path: record.fingerprint}
        expected |= {directory / name: value for name, value in record.outputs.items()}
        try:
            return record.faces_fingerprint == self._fingerprint_faces(input_file) and all(
                fingerprint_file(path) == fingerprint for path, fingerprint in expected.items()
            )
        except OSError, DataError:  # Processing the input again reports the error.
            return False

    def check_writable(self, input_file: InputFile) -> None:
        """Raise `OutputError` if the input's first output conflicts, before any work is done."""
        if output_path := self._job.get_output_path(input_file):
            self._destination.check_writable(output_path, self.get_input_key(input_file))

    def replay(self, input_file: InputFile) -> Iterator[Result | FileOutcome]:
        """Yield what `process_file` yielded for an input that is up to date."""
        input_key = self.get_input_key(input_file)
        record = self._manifest.get_input(input_key)
        assert record
        for result in self._manifest.iter_results(input_key, input_file.name, record.fingerprint):
            is_last = result.frame is None or result.frame_count is not None
            yield FileOutcome(result, notices=record.notices) if is_last else result

    def record(
        self, input_file: InputFile, events: Iterable[Result | FileOutcome]
    ) -> Iterator[Result | FileOutcome]:
        """Pass on the events of `process_file`, storing the results and committing the outputs."""
        input_key = self.get_input_key(input_file)
        previous = self._manifest.get_input(input_key)
        for position, event in enumerate(events):
            result = event.last_result if isinstance(event, FileOutcome) else event
            if result.error is None:
                if position == 0 and previous:
                    self._manifest.set_input(input_key, previous._replace(job_key=None))
                if not input_file.live_source:  # It is never resumed, and may never end.
                    self._manifest.add_frames(input_key, position, result)
                if isinstance(event, FileOutcome):
                    try:
                        self._commit(input_file, input_key, event, previous)
                    except OutputError as error:
                        event = FileOutcome(Result(input_file.name, error=str(error)))
                self._manifest.commit_periodically()
            yield event

    def _commit(
        self,
        input_file: InputFile,
        input_key: str,
        outcome: FileOutcome,
        previous: InputRecord | None,
    ) -> None:
        destination, staged_outputs = self._destination, outcome.staged_outputs
        outputs = {destination.get_name(each.path): each.fingerprint for each in staged_outputs}
        record = InputRecord(
            destination.job_key,
            outcome.last_result.fingerprint,
            self._fingerprint_faces(input_file),
            outputs,
            outcome.notices,
            may_be_partial=self._job.keep_partial and bool(outcome.notices),
        )
        # The record precedes the renames. If they fail, the outputs do not match it.
        with destination.commit_outputs(staged_outputs, input_key):
            stale_names = previous.outputs.keys() - outputs.keys() if previous else ()
            stale_paths = (destination.directory / name for name in stale_names)
            destination.remove_stale_outputs(stale_paths, input_key)
            self._manifest.set_input(input_key, record)

    def _fingerprint_faces(self, input_file: InputFile) -> str | None:
        return self._result_file.fingerprint_faces(input_file) if self._result_file else None
