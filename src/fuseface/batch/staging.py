"""Temporary files: an output is written under a hidden name, and renamed when it is complete."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from fuseface.batch.fingerprints import fingerprint_bytes
from fuseface.errors import OutputError, format_error

_TEMPORARY_NAME = re.compile(r"\.fuseface-[0-9a-f]+-[0-9a-f]{16}\.part")


class StagedOutput(NamedTuple):
    path: Path
    temporary_path: Path
    fingerprint: str


def create_run_id() -> str:
    return os.urandom(4).hex()


@contextmanager
def stage_file(path: Path, run_id: str) -> Iterator[Path]:
    """Yield the temporary path of `path`: same directory and suffix, and unique to the run."""
    name_hash = fingerprint_bytes(os.fsencode(path.name))[-16:]
    temporary_path = path.with_name(f".fuseface-{run_id}-{name_hash}.part{path.suffix}")
    with translate_write_errors(path):
        if not path.parent.is_dir():
            path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield temporary_path
        except BaseException:
            temporary_path.unlink(missing_ok=True)
            raise


@contextmanager
def translate_write_errors(path: Path | str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OutputError(f"cannot write {path}: {format_error(error)}") from None


def is_temporary_name(name: str) -> bool:
    return _TEMPORARY_NAME.match(name) is not None


def remove_temporary_files(directory: Path, run_id: str, recursive: bool) -> None:
    """Delete the temporary files that the run `run_id` left in `directory`."""
    for path in directory.glob(f"{'**/' if recursive else ''}.fuseface-{run_id}-*.part*"):
        path.unlink(missing_ok=True)
