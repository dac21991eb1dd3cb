"""The description of a camera, a URL or the caller's frames. Importing it does not load FFmpeg."""

import math
import re
import threading
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from fuseface.errors import UsageError
from fuseface.media.file_objects import FileObject, get_file_name

LIVE_DELAY = 0.1
"""Seconds for which a live frame is held, so that later detections can fill a gap in it."""
MAX_LIVE_DELAY = 10
RECONNECT_TIMEOUT = 60.0
"""Seconds without a frame after which a lost source is no longer retried."""
DEFAULT_FRAME_RATE = 30.0
"""Assumed for a source that declares none."""
MAX_FRAME_RATE = 1000
URL_SCHEMES = ("rtsp", "rtsps", "http", "https")
_URL_PREFIX = re.compile(r"\s*[a-z][a-z0-9+.-]+://", re.IGNORECASE)


def is_url(value: object) -> bool:
    """Whether `value` is a string that starts with any scheme, supported or not."""
    return isinstance(value, str) and bool(_URL_PREFIX.match(value))


@dataclass(eq=False)
class LiveSource:
    """A source that may produce frames at its own pace, and the handle that stops it."""

    target: str | int | FileObject | Iterable[Any] = field(repr=False)
    """A URL, a camera index, a pipe, or images. A URL may hold credentials: print `name`."""
    live: bool | None = None
    """Whether frames are dropped to keep up. By default for a camera, and a URL of no length."""
    delay: float = LIVE_DELAY
    reconnect: float = RECONNECT_TIMEOUT
    frame_rate: float = DEFAULT_FRAME_RATE
    name: str = field(init=False)
    is_streaming: bool = field(default=False, init=False)
    """Whether it has been opened as a live source, which `stop_event` ends without an error."""
    stop_event: threading.Event = field(default_factory=threading.Event, init=False, repr=False)
    error: str | None = field(default=None, init=False)
    """Why the frames ended, if the source was lost. The frames before that remain valid."""

    def __post_init__(self) -> None:
        if not 0 <= self.delay <= MAX_LIVE_DELAY:
            raise UsageError(f"expected `delay` in 0..{MAX_LIVE_DELAY} seconds, got {self.delay}")
        if not 0 <= self.reconnect <= math.inf:
            raise UsageError(f"expected `reconnect` of 0 or more seconds, got {self.reconnect}")
        if not 0 < self.frame_rate <= MAX_FRAME_RATE:
            raise UsageError(
                f"expected `frame_rate` above 0 and up to {MAX_FRAME_RATE}, got {self.frame_rate}"
            )
        match self.target:
            case str(url):
                scheme, _, remainder = url.strip().partition("://")
                self.target = f"{scheme.lower()}://{remainder}"
                self.name = _redact_url(self.target)
            case int(index):
                if isinstance(index, bool) or index < 0:
                    raise UsageError(f"expected a camera index of 0 or more, got {index}")
                if self.live is False:
                    raise UsageError("a camera is always live, so `live=False` does not apply")
                self.name = f"camera:{index}"
            case FileObject():
                self.name = get_file_name(self.target)
            case _:
                self.name = "<frames>"


def _redact_url(url: str) -> str:
    """Return only the scheme, host and port: cameras also take secrets in the path and query."""
    scheme = url.partition("://")[0]
    if scheme not in URL_SCHEMES:
        raise UsageError(f"expected a URL scheme of {', '.join(URL_SCHEMES)}, got {scheme}")
    try:
        parts = urlsplit(url)
        is_valid = url.isprintable() and parts.hostname and parts.port != 0
    except ValueError:  # Its message quotes the URL, so it must not become the context.
        is_valid = False
    if not is_valid:
        raise UsageError(
            f"expected a URL such as {scheme}://USER:PASSWORD@HOST:PORT/PATH, "
            "with any / ? # [ ] in the password percent-encoded"
        )
    if url.count("@") > parts.netloc.count("@"):  # What parses as the host may be a password.
        return f"{scheme}://..."
    return f"{scheme}://{parts.netloc.rpartition('@')[2]}"
