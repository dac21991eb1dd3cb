"""Input discovery: the images and videos under the given paths, and their relative paths."""

import os
import stat
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path, PurePath
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from fuseface.batch.staging import is_temporary_name
from fuseface.errors import UsageError, format_error
from fuseface.media.file_types import (
    IMAGE_FORMATS,
    VIDEO_FORMATS,
    FileType,
    get_suffix_type,
    identify_file,
)
from fuseface.media.live_source import LiveSource, is_url

type SkipCallback = Callable[[str, str], None]
"""Receives the name of a file or directory that is not an input, and the reason."""
type FileId = tuple[int, int]
"""A device and an inode, which are equal for all the paths to one file."""


class InputFile(NamedTuple):
    name: str
    """The path as the caller wrote it."""
    path: Path
    """Absolute, so that other processes can open it."""
    relative: Path
    """Relative to the common root of the inputs, and therefore unique."""
    is_video: bool = False
    error: str | None = None
    """Why it fails without being decoded."""
    file: BinaryIO | None = None
    """The content, if it is not read from `path`."""
    live_source: LiveSource | None = None
    """A camera, a URL or a live pipe, which replaces `path`."""

    @property
    def output_formats(self) -> dict[str, str]:
        """The formats that a copy can have, by suffix."""
        return VIDEO_FORMATS if self.is_video else IMAGE_FORMATS


class _OutputDirectory(NamedTuple):
    path: Path
    is_recorded: Callable[[Path], bool]
    """Whether a manifest lists a path under `path`."""


class _Entry(NamedTuple):
    name: str
    path: Path
    is_in_output_directory: bool = False
    error: str | None = None
    skip_reason: str | None = None


class Inputs:
    """Files and directories. Directories are walked lazily, in name order.

    Args:
        has_other_files: Whether the files that are neither images nor videos are inputs too. Then
            `walk` omits them, and `iter_other_files` yields them.
    """

    def __init__(
        self, paths: Iterable[str | os.PathLike[str]], has_other_files: bool = False
    ) -> None:
        self._has_other_files = has_other_files
        self._names: dict[Path, str] = {}
        for path in paths:
            if is_url(path):  # As a missing file, it would be reported with its credentials.
                raise UsageError("expected a path, got a URL; `detect_video` reads those")
            self._names.setdefault(_make_absolute(path), os.fspath(path))
        self._directories = {path for path in self._names if path.is_dir()}
        self._directory_ids = {get_file_id(path) for path in self._directories}
        self._output_directories: list[_OutputDirectory] = []
        self.root = find_common_root(
            [path if path in self._directories else path.parent for path in self._names]
        )

    @property
    def is_single_file(self) -> bool:
        return len(self._names) == 1 and not self._directories

    def resolve_paths(self) -> list[str]:
        """Return the caller's paths in a form that is independent of their spelling and order."""
        return sorted(map(os.path.realpath, self._names))

    def exclude_outputs(self, directory: Path, is_recorded: Callable[[Path], bool]) -> None:
        """Omit the files under `directory` for which `is_recorded` is true from the walk."""
        self._output_directories.append(_OutputDirectory(directory, is_recorded))

    def __iter__(self) -> Iterator[InputFile]:
        return self.walk()

    def walk(self, on_skip: SkipCallback = lambda name, reason: None) -> Iterator[InputFile]:
        """Yield every explicit file, and every image or video in a directory.

        One that is recognized but cannot be processed is yielded with its `error`.
        """
        for entry in self._iter_entries():
            name, path, error = entry.name, entry.path, entry.error
            if entry.skip_reason:
                on_skip(name, entry.skip_reason)
                continue
            file_type = _identify(path)
            if self._has_other_files and _is_other_file(entry, file_type):
                continue
            is_discovered = not error and path not in self._names
            if is_discovered and (file_type.category == "other" or path.name.startswith("._")):
                on_skip(name, "not an image or a video")  # "._" marks AppleDouble metadata.
                continue
            if file_type.category == "unsupported":
                error = f"not processed: {file_type.format} files are not supported"
            elif file_type.format == "audio":
                error = "not processed: it has no video stream"
            elif is_discovered and entry.is_in_output_directory:
                error = (
                    "not processed: it is in an output directory inside an input directory, and "
                    "no manifest lists it; move or delete it, or choose another output directory"
                )
            elif is_discovered and path.name.startswith("."):
                error = "not processed: it is hidden; pass its path explicitly to process it"
            relative = Path(get_relative_path(path, self.root))
            yield InputFile(name, path, relative, file_type.category == "video", error)

    def iter_other_files(self) -> Iterator[InputFile]:
        """Yield the files that are neither images nor videos, except in an output directory."""
        for entry in self._iter_entries():
            if not entry.is_in_output_directory and _is_other_file(entry, _identify(entry.path)):
                yield InputFile(entry.name, entry.path, self.get_relative_path(entry.path))

    def is_input_directory(self, path: Path) -> bool:
        """Return whether `path` is one of the directories that the caller passed."""
        return get_file_id(path) in self._directory_ids

    def contains_file(self, path: Path | BinaryIO) -> bool:
        """Return whether `path` is the same file as an input, through any link or spelling."""
        file_id = get_file_id(path)
        if file_id is None:
            return False
        if file_id in self._explicit_file_ids:
            return True
        hashes, id_hash = self._sorted_file_id_hashes, hash(file_id)
        index = hashes.searchsorted(id_hash)
        is_walked = index < len(hashes) and hashes[index] == id_hash
        if not is_walked or self._has_other_files or not isinstance(path, Path):
            return bool(is_walked)
        return _identify(path).category != "other"

    def get_relative_path(self, name: str | Path) -> Path:
        return Path(get_relative_path(_make_absolute(name), self.root))

    @cached_property
    def _explicit_file_ids(self) -> set[FileId | None]:
        return {get_file_id(path) for path in self._names}

    @cached_property
    def _sorted_file_id_hashes(self) -> np.ndarray:
        """Eight bytes per file, computed only if an existing file is about to be replaced."""
        file_ids = (get_file_id(entry.path) for entry in self._iter_entries())
        return np.sort(np.fromiter(map(hash, file_ids), np.int64))

    def _iter_entries(self) -> Iterator[_Entry]:
        for path, name in self._names.items():
            if path in self._directories:
                ancestor_ids = {get_file_id(ancestor) for ancestor in path.parents}
                yield from self._iter_directory(path, name, ancestor_ids, None)
            else:
                yield _Entry(name, path)

    def _iter_directory(
        self,
        directory: Path,
        name: str,
        ancestor_ids: set[FileId | None],
        output_directory: _OutputDirectory | None,
    ) -> Iterator[_Entry]:
        """Walk `directory`. `output_directory` is the same directory, if outputs are put there."""
        try:
            children = sorted(os.listdir(directory))  # noqa: PTH208  Names use less memory.
        except OSError as error:
            yield _Entry(name, directory, error=format_error(error))
            return
        directory_id = get_file_id(directory)
        ancestor_ids = ancestor_ids | {directory_id}
        for candidate in self._output_directories:
            if get_file_id(candidate.path) == directory_id:
                output_directory = candidate
        for child in children:
            path, child_name = directory / child, os.path.join(name, child)  # noqa: PTH118
            output = output_directory and output_directory._replace(
                path=output_directory.path / child
            )
            if path in self._names or is_temporary_name(child):
                continue
            if not path.is_dir():
                if not (output and output.is_recorded(output.path)):
                    yield _Entry(child_name, path, output is not None)
            elif path.is_symlink() and get_file_id(path) in ancestor_ids:
                yield _Entry(child_name, path, skip_reason="link to a parent directory")
            elif child.startswith("."):
                entries = self._iter_directory(path, child_name, ancestor_ids, output)
                if any(map(_may_be_visual, entries)):
                    message = (
                        "not processed: it is a hidden directory with images or videos; "
                        "pass its path explicitly to process it"
                    )
                    yield _Entry(child_name, path, error=message)
                else:
                    yield _Entry(child_name, path, skip_reason="hidden directory")
            else:
                yield from self._iter_directory(path, child_name, ancestor_ids, output)


class StreamInputs(Inputs):
    """One input that is read from the file object `stream`, such as standard input."""

    def __init__(self, input_file: InputFile, stream: BinaryIO | None) -> None:
        super().__init__([])
        self._input_file, self._stream_id = input_file, get_file_id(stream)
        self.root = input_file.path.parent

    @property
    def is_single_file(self) -> bool:
        return True

    def walk(self, on_skip: SkipCallback = lambda name, reason: None) -> Iterator[InputFile]:
        yield self._input_file

    def contains_file(self, path: Path | BinaryIO) -> bool:
        return self._stream_id is not None and get_file_id(path) == self._stream_id

    def get_relative_path(self, name: str | Path) -> Path:
        return self._input_file.relative


def get_file_id(file: Any) -> FileId | None:
    """Return the identity of a path's target or of an open regular file, or else None."""
    try:
        if isinstance(file, str | os.PathLike):
            status = os.stat(file)  # noqa: PTH116
        # `fileno` would move a SpooledTemporaryFile, which then has no name, to the disk.
        elif file.name is None or not stat.S_ISREG((status := os.fstat(file.fileno())).st_mode):
            return None
    except AttributeError, OSError, ValueError:
        return None
    return status.st_dev, status.st_ino


def find_common_root(directories: Sequence[PurePath]) -> PurePath | None:
    """Return the deepest common directory, or None for directories on several Windows drives."""
    if not directories:
        return None
    first = directories[0]
    for candidate in (first, *first.parents):
        if all(directory.is_relative_to(candidate) for directory in directories):
            return candidate
    return None


def get_relative_path(path: PurePath, root: PurePath | None) -> PurePath:
    """Return `path`, which is under `root`, relative to it. With no root, `D:/a` gives `D/a`."""
    if root:
        return path.with_segments(*path.parts[len(root.parts) :])
    drive_parts = path.drive.translate(str.maketrans(":?\\", "///")).split("/")
    return path.with_segments(*drive_parts, *path.parts[1:])


def _make_absolute(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100  `resolve` would rename linked files.


def _is_other_file(entry: _Entry, file_type: FileType) -> bool:
    if entry.error or entry.skip_reason:
        return False
    is_other = file_type.category == "other" or entry.path.name.startswith("._")
    return is_other and os.path.lexists(entry.path)


def _may_be_visual(entry: _Entry) -> bool:
    return bool(entry.error) or _identify(entry.path).category != "other"


def _identify(path: Path) -> FileType:
    """Identify by content; by suffix if unreadable, so that the reader reports the error."""
    try:
        return identify_file(path) if stat.S_ISREG(path.stat().st_mode) else FileType("other")
    except OSError:
        return get_suffix_type(path.suffix)
