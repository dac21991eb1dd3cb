"""Export: `fuseface blur --faces --resume` on a background thread, with progress."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from fuseface.batch.face_source import ResultFileSource
from fuseface.batch.jobs import BlurJob
from fuseface.batch.runner import RunObserver
from fuseface.errors import UsageError, format_error
from fuseface.formats.escaping import escape_unprintable
from fuseface.result import Result
from fuseface.web.editor.session import ReviewSession

POLL_INTERVAL_SECONDS = 0.1


@dataclass(frozen=True)
class ExportOptions:
    keep_metadata: bool = False
    audio: bool = True
    overwrite: bool = False


@dataclass
class ExportStatus(RunObserver):
    phase: Literal["idle", "waiting", "running", "finished", "cancelled", "failed"] = "idle"
    """"waiting" lasts until detection has finished."""
    frame_count: int = 0
    total_frame_count: int = 0
    written_count: int = 0
    unchanged_count: int = 0
    """The files whose outputs were up to date."""
    failures: list[dict[str, str]] = field(default_factory=list)
    notices: list[dict[str, str]] = field(default_factory=list)
    error: str | None = None

    def on_result(self, result: Result, is_resumed: bool) -> None:
        if result.error is not None:
            self.failures.append(_format_message(result.file, result.error))
            return
        self.frame_count += 1 + len(result.later_frames)
        if result.frame is None or result.frame_count is not None:
            self.unchanged_count += is_resumed
            self.written_count += not is_resumed

    def on_notice(self, name: str, message: str) -> None:
        self.notices.append(_format_message(name, message))

    def on_skip(self, name: str, reason: str) -> None:
        """A file that is not an image or a video is not part of the review."""


class Exporter:
    """Runs one export at a time."""

    def __init__(self, session: ReviewSession, is_detection_finished: Callable[[], bool]) -> None:
        self._session, self._is_detection_finished = session, is_detection_finished
        self._lock, self._cancel_event = threading.Lock(), threading.Event()
        self._thread: threading.Thread | None = None
        self.status = ExportStatus()

    def start(self, options: ExportOptions) -> None:
        with self._lock:
            if self.status.phase in ("waiting", "running"):
                raise UsageError("an export is already running")
            self._cancel_event.clear()
            self.status = ExportStatus("waiting")
            self._thread = threading.Thread(target=self._run, args=[options], daemon=True)
            self._thread.start()

    def cancel(self) -> None:
        """Stop and wait. Finished outputs remain, and an unfinished one is deleted."""
        with self._lock:
            self._cancel_event.set()
            if self._thread:
                self._thread.join()

    def _run(self, options: ExportOptions) -> None:
        try:
            self._export_files(options)
        except _CancelledError:
            self.status.phase = "cancelled"
        except Exception as error:
            self.status.error = escape_unprintable(format_error(error))
            self.status.phase = "failed"
        else:
            self.status.phase = "finished"

    def _export_files(self, options: ExportOptions) -> None:
        session, status = self._session, self.status
        while not self._is_detection_finished():
            if self._cancel_event.wait(POLL_INTERVAL_SECONDS):
                raise _CancelledError
        files = session.catalog.list_files()
        status.total_frame_count = sum(file.state.frame_count for file in files if not file.error)
        status.phase = "running"
        session.save_results()
        job = BlurJob(
            session.options.output_directory,
            redactor=session.redactor,
            keep_metadata=options.keep_metadata,
            audio=options.audio,
        )
        result_file = ResultFileSource(session.options.result_path)
        runner = session.options.create_runner(job, result_file, options.overwrite)
        runner.observer = status
        # The runner would report only that the result file does not list these files.
        detection_errors = {file.input_file.name: file.error for file in files if file.error}
        with runner:
            for result in runner.iter_results():
                if result.error is not None and result.file in detection_errors:
                    status.failures[-1] = _format_message(
                        result.file, detection_errors[result.file]
                    )
                if self._cancel_event.is_set():
                    raise _CancelledError


class _CancelledError(Exception):
    """Leaves the runner's block as a failure, so that it deletes its temporary files."""


def _format_message(name: str, message: str) -> dict[str, str]:
    return {"file": escape_unprintable(name), "message": escape_unprintable(message)}
