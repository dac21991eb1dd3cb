"""Copying a dataset's labels and other text files beside its redacted images."""

from pathlib import Path

from fuseface.batch.destination import Destination
from fuseface.batch.fingerprints import fingerprint_bytes, fingerprint_file, fingerprint_json
from fuseface.batch.inputs import InputFile
from fuseface.batch.runner import BatchRunner
from fuseface.errors import DataError, FusefaceError, format_error
from fuseface.formats.embedded_images import describe_embedded_image, is_binary
from fuseface.formats.relocation import Relocator
from fuseface.result import Result

TEXT_SUFFIXES = frozenset(
    f".{suffix}"
    for suffix in "bib cff cfg csv data ini json jsonl labels list lst md names ndjson odgt pbtxt "  # noqa: SIM905
    "pts rst toml tsv txt xml yaml yml".split()
) | {""}
"""The only files that are copied. An archive, array, database or document may hold images."""
_PROBE_SIZE = 1 << 16


def copy_other_files(runner: BatchRunner, directory: Path) -> None:
    """Copy the text files among the runner's inputs to `directory`, and report each other file.

    A text file that may hold an image fails, because the copy then lacks labels.
    """
    destination = runner.open_destination(directory, is_directory=True)
    root = runner.inputs.root
    relocator = Relocator(Path(root), destination.directory) if root else None
    for input_file in runner.inputs.iter_other_files():
        if reason := _get_skip_reason(input_file.path):
            runner.observer.on_skip(input_file.name, reason)
            continue
        try:
            _copy_text_file(input_file, destination, relocator, runner.resume)
        except (FusefaceError, OSError) as error:
            runner.report_result(
                Result(input_file.name, error=f"not copied: {format_error(error)}")
            )
        else:
            runner.observer.on_copy(input_file.name)


def _get_skip_reason(path: Path) -> str | None:
    if path.name.startswith("."):
        return "hidden file"
    if path.suffix.lower() not in TEXT_SUFFIXES:
        return "not copied: this type of file may hold an image"
    return "not a regular file" if path.exists() and not path.is_file() else None


def _copy_text_file(
    input_file: InputFile, destination: Destination, relocator: Relocator | None, resume: bool
) -> None:
    with input_file.path.open("rb") as file:
        content = file.read(_PROBE_SIZE)
        if not is_binary(content):  # A large archive is rejected by its start.
            content += file.read()
    if description := describe_embedded_image(content):
        raise DataError(f"it has {description}, which may show a face")
    if relocator:
        content = relocator.relocate_paths(input_file.path, content)
    path = destination.directory / input_file.relative
    is_recorded = resume and destination.is_recorded(path)
    if not (is_recorded and fingerprint_file(path) == fingerprint_bytes(content)):
        input_key = fingerprint_json(["copy", str(input_file.path.resolve())])[-24:]
        destination.check_writable(path, input_key)
        destination.write_file(path, content, input_key)
