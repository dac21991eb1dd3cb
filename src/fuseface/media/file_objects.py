"""Binary file objects as inputs: open files, uploads, pipes and HTTP responses."""

from typing import Any, Protocol, runtime_checkable

from fuseface.errors import MediaError, format_error


@runtime_checkable
class FileObject(Protocol):
    def read(self, size: int = ..., /) -> bytes: ...


def get_file_name(file: object) -> str:
    """Return the name of a file object for messages and results. A pipe's is a descriptor."""
    name = getattr(file, "name", None)
    return name if isinstance(name, str) else "<file object>"


def rewind_file_object(file: Any) -> None:
    """Seek a file object to its start if it is seekable, as Pillow does.

    Raises:
        TypeError: It is open in text mode, or is asynchronous.
        MediaError: It is closed, or not readable.
    """
    try:
        empty_content = file.read(0)
        if isinstance(empty_content, bytes) and hasattr(file, "seekable") and file.seekable():
            file.seek(0)
    except (OSError, ValueError) as error:
        raise MediaError(f"{get_file_name(file)}: cannot read it: {format_error(error)}") from None
    if not isinstance(empty_content, bytes):
        raise TypeError(
            "expected a binary file object, whose read() returns bytes; "
            f"got {type(empty_content).__name__}"
        )


def read_file_object(file: FileObject) -> bytes:
    """Return the content of a file object, after `rewind_file_object`. It stays open."""
    rewind_file_object(file)
    return file.read()
