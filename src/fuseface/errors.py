"""Exception types. A message names the file or the `parameter`, and the cause."""


class FusefaceError(Exception):
    """The base class of the errors that fuseface raises for invalid input."""


class MediaError(FusefaceError, ValueError):
    """An image or video that cannot be read or written."""


class ModelError(FusefaceError, ValueError):
    """A model that is missing, damaged or too new, or a device that cannot run it."""


class DataError(FusefaceError, ValueError):
    """Labels or results that are malformed or incomplete."""


class UsageError(FusefaceError, ValueError):
    """Options that conflict, or that would destroy a file."""


class OutputError(FusefaceError):
    """An output that cannot be written, or an existing file that must not be replaced."""


def format_error(error: BaseException) -> str:
    """Return a one-line message, without the error number and path that `OSError` adds."""
    message = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return " ".join(message.split())
