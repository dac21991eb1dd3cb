"""A binary file object, such as standard input, as the input of a job."""

import io
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from fuseface.batch.inputs import InputFile
from fuseface.media.file_objects import get_file_name, rewind_file_object
from fuseface.media.file_types import HEADER_SIZE, IMAGE_FORMATS, identify_content

_STEM = "stdin"
"""Of the outputs that are named after the input."""
_VIDEO_SUFFIXES = {"mov": ".mp4", "matroska": ".mkv", "mpegts": ".ts", "mpeg": ".mpg"}
"""By demuxer. Any other container gives Matroska, unless the output names one."""


@contextmanager
def open_stream_input(file: Any, name: str | None = None) -> Iterator[InputFile]:
    """Identify a file object by its content. It stays open.

    An image is read into memory, and a video is streamed. An unseekable MP4 whose index is at its
    end is first copied to an unnamed temporary file.

    Args:
        file: It needs only `read`. A seekable one is read from its start.
        name: For results and messages. By default the file object's.
    """
    rewind_file_object(file)
    name, header = name or get_file_name(file), b""
    while len(header) < HEADER_SIZE and (block := file.read(HEADER_SIZE - len(header))):
        header += block
    file_type = identify_content(io.BytesIO(header), Path(name).suffix, probe_streams=False)
    path = Path(name).absolute()
    if file_type.category != "video":
        suffix = next((s for s, each in IMAGE_FORMATS.items() if each == file_type.format), "")
        error = None if header else "it is empty"
        yield InputFile(
            name, path, Path(_STEM + suffix), False, error, io.BytesIO(header + file.read())
        )
        return
    relative = Path(_STEM + _VIDEO_SUFFIXES.get(file_type.format, ".mkv"))
    if hasattr(file, "seekable") and file.seekable():
        file.seek(0)
        yield InputFile(name, path, relative, True, file=file)
        return
    stream: BinaryIO = _PrefixedReader(header, file)  # type: ignore[assignment]
    if file_type.format != "mov" or b"moov" in header:
        yield InputFile(name, path, relative, True, file=stream)
        return
    with tempfile.TemporaryFile() as spool:
        shutil.copyfileobj(stream, spool)
        spool.seek(0)
        yield InputFile(name, path, relative, True, file=spool)


class _PrefixedReader(io.RawIOBase):
    """Returns `prefix`, then the rest of the unseekable `file` as soon as it arrives."""

    def __init__(self, prefix: bytes, file: Any) -> None:
        self._prefix, self._read_block = io.BytesIO(prefix), getattr(file, "read1", file.read)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        block = self._prefix.read(len(buffer)) or self._read_block(len(buffer))
        buffer[: len(block)] = block
        return len(block)
