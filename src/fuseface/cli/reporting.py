"""Errors, notices and the summary of a run, on standard error."""

import logging
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

import typer

from fuseface.batch.inputs import StreamInputs
from fuseface.batch.runner import BatchRunner, RunObserver
from fuseface.formats.escaping import escape_unprintable
from fuseface.parallel import disable_opencv_threads
from fuseface.result import Result

if TYPE_CHECKING:
    from fuseface.cli.progress import FileProgress

MAX_LISTED_SKIPS = 5
"""The number of skipped files that are named without `--list-skipped`."""

command_flags: ContextVar[dict[str, str]] = ContextVar("command_flags")
"""The running command's flag for each parameter: `min_face` to --min-face."""


def print_message(message: str) -> None:
    """Print one line, with each backquoted parameter name replaced by its flag."""
    flags = command_flags.get({})
    message = re.sub(r"`([\w=]+)`", lambda match: flags.get(match[1], match[0]), message)
    print(escape_unprintable(message), file=sys.stderr)


class StderrHandler(logging.Handler):
    """Prints the library's log records, such as the progress of a download."""

    def emit(self, record: logging.LogRecord) -> None:
        print_message(record.getMessage())


class _Reporter(RunObserver):
    def __init__(self, list_skipped: bool) -> None:
        self._list_skipped = list_skipped
        self.progress: FileProgress | None = None
        self.file_count = self.face_count = self.faceless_count = 0
        self.resumed_count = self.skipped_count = self.failed_count = self.copied_count = 0
        self._track_ids: set[int | None] = set()

    def on_result(self, result: Result, is_resumed: bool) -> None:
        if self.progress:
            self.progress.update(result)
        if result.frame is not None:
            self._track_ids |= {face.track for face in result.faces[~result.faces.keep]}
            if result.frame_count is None:
                return
        if result.error is not None:
            print_message(f"fuseface: {result.file}: {result.error}")
            self.failed_count += 1
        elif is_resumed:
            self.resumed_count += 1
        else:
            face_count = len(self._track_ids) or sum(
                int((~frame.faces.keep).sum()) for _, frame in result.frames()
            )
            self.file_count += 1
            self.face_count += face_count
            self.faceless_count += not (face_count or result.faces.keep.any())
        self._track_ids.clear()

    def on_notice(self, name: str, message: str) -> None:
        print_message(f"fuseface: {name}: {message}")

    def on_skip(self, name: str, reason: str) -> None:
        self.skipped_count += 1
        if self._list_skipped or self.skipped_count <= MAX_LISTED_SKIPS:
            print_message(f"fuseface: {name}: skipped: {reason}")

    def on_copy(self, name: str) -> None:
        self.copied_count += 1

    def format_summary(self, verb: str) -> str:
        has_unlisted = not self._list_skipped and self.skipped_count > MAX_LISTED_SKIPS
        counts = {
            "with no face": self.faceless_count,
            "done before": self.resumed_count,
            "copied": self.copied_count,
            "skipped" + " (--list-skipped names them all)" * has_unlisted: self.skipped_count,
            "failed": self.failed_count,
        }
        faces, files = (
            _format_count(self.face_count, "face"),
            _format_count(self.file_count, "file"),
        )
        details = "".join(f"; {count:,} {label}" for label, count in counts.items() if count)
        return f"{faces} {verb} in {files}{details}"


@contextmanager
def report_run(
    runner: BatchRunner, verb: str, list_skipped: bool, print_summary: bool = True
) -> Iterator[None]:
    """Enter `runner` and report its events. Exit with status 1 if any input failed."""
    runner.observer = reporter = _Reporter(list_skipped)
    with runner, ExitStack() as stack:
        if not runner.is_one_image:
            stack.enter_context(disable_opencv_threads())
        if sys.stderr.isatty() and not isinstance(runner.inputs, StreamInputs):
            from fuseface.cli.progress import FileProgress, progress_bars  # Rich imports slowly.

            reporter.progress = FileProgress(stack.enter_context(progress_bars()), runner.inputs)
        yield
    if print_summary:
        print_message(reporter.format_summary(verb))
    if reporter.failed_count:
        raise typer.Exit(1)


def _format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
