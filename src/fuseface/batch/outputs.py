"""Exporting a detection run's results to a stream, a file or a directory."""

from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from fuseface.batch.inputs import InputFile
from fuseface.batch.runner import BatchRunner, ResultSink
from fuseface.errors import OutputError, UsageError
from fuseface.formats.jsonl import format_json_line
from fuseface.formats.writers import (
    PER_IMAGE_FORMATTERS,
    SINGLE_FILE_WRITERS,
    VIDEO_CAPABLE_FORMATS,
)
from fuseface.result import Result


def export_to_stream(runner: BatchRunner, format_name: str, stream: TextIO) -> None:
    if format_name in PER_IMAGE_FORMATTERS:
        raise UsageError(f"{format_name} is one file per image; set `output` to a directory")
    results = _add_relative_paths(runner, runner.iter_results(_FormatSink(format_name)))
    SINGLE_FILE_WRITERS[format_name](results, stream)


def export_to_path(runner: BatchRunner, format_name: str, output: Path) -> None:
    if format_name in PER_IMAGE_FORMATTERS:
        deque(runner.iter_results(_LabelFileSink(format_name, runner, output)), maxlen=0)
    elif output.is_dir():
        raise UsageError(f"{output} is a directory, and {format_name} is one file")
    elif output.is_char_device() or output.is_fifo():
        with output.open("w", encoding="utf-8", errors="backslashreplace", newline="") as stream:
            export_to_stream(runner, format_name, stream)
    else:
        _export_to_file(runner, format_name, output.resolve())


def _export_to_file(runner: BatchRunner, format_name: str, output: Path) -> None:
    destination = runner.open_destination(output, is_directory=False)
    destination.require_writable(output)
    if format_name == "jsonl":
        destination.stream_lines(output, map(format_json_line, runner.iter_results()))
    else:
        with destination.open_text(output) as stream:
            export_to_stream(runner, format_name, stream)


class _FormatSink(ResultSink):
    def __init__(self, format_name: str) -> None:
        self._format_name = format_name

    def validate_input(self, input_file: InputFile) -> None:
        if input_file.is_video and self._format_name not in VIDEO_CAPABLE_FORMATS:
            raise OutputError(f"{self._format_name} cannot hold a video; use jsonl or csv")


class _LabelFileSink(_FormatSink):
    """Writes one label file per image under `directory`."""

    def __init__(self, format_name: str, runner: BatchRunner, directory: Path) -> None:
        super().__init__(format_name)
        self._suffix, self._format_labels = PER_IMAGE_FORMATTERS[format_name]
        self._destination = runner.open_destination(directory.absolute(), is_directory=True)
        assert runner.recorder
        self._get_input_key = runner.recorder.get_input_key

    def validate_input(self, input_file: InputFile) -> None:
        super().validate_input(input_file)
        self._destination.check_writable(
            self._get_path(input_file), self._get_input_key(input_file)
        )

    def write_result(self, input_file: InputFile, result: Result) -> None:
        content = self._format_labels(input_file.relative, result).encode()
        input_key = self._get_input_key(input_file)
        self._destination.write_file(self._get_path(input_file), content, input_key)

    def _get_path(self, input_file: InputFile) -> Path:
        return self._destination.directory / input_file.relative.with_suffix(self._suffix)


def _add_relative_paths(
    runner: BatchRunner, results: Iterator[Result]
) -> Iterator[tuple[Path, Result]]:
    return ((runner.inputs.get_relative_path(result.file), result) for result in results)
