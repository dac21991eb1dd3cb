"""Progress bars, on standard error."""

import sys
from pathlib import Path

from rich.console import Console
from rich.progress import Progress, ProgressColumn, Task
from rich.text import Text

from fuseface.batch.inputs import Inputs
from fuseface.result import Result


class _NoteColumn(ProgressColumn):
    def render(self, task: Task) -> Text:
        return Text(task.fields.get("note", ""))


def progress_bars() -> Progress:
    return Progress(
        *Progress.get_default_columns(),
        _NoteColumn(),
        console=Console(stderr=True, log_path=False, markup=False, soft_wrap=True),
        transient=True,
        disable=not sys.stderr.isatty(),
        redirect_stdout=sys.stdout.isatty(),
    )


class FileProgress:
    """A bar that counts finished inputs, and the processed fraction of the current video."""

    def __init__(self, progress: Progress, inputs: Inputs) -> None:
        self._progress, self._inputs = progress, inputs
        self._task = progress.add_task("Processing", total=None)
        self._total = self._finished_count = 0
        self._duration: float | None = None

    def update(self, result: Result) -> None:
        # Counted here, because the walk omits only the output directories that are open.
        self._total = self._total or sum(1 for _ in self._inputs)
        if result.frame is None or result.frame_count is not None:
            self._finished_count += 1
            self._duration = None
            fraction, note = 0.0, f"{self._finished_count:,} of {self._total:,}"
        else:
            if self._duration is None:
                self._duration = _read_duration(Path(result.file)) or 0
            fraction = min((result.time or 0) / self._duration, 1) if self._duration else 0
            note = f"{self._finished_count + 1:,} of {self._total:,}, frame {result.frame:,}"
        completed = self._finished_count + fraction
        self._progress.update(self._task, total=self._total, completed=completed, note=note)


def _read_duration(path: Path) -> float | None:
    from fuseface.media.video_reader import open_video

    with open_video(path) as video:
        return video.duration
