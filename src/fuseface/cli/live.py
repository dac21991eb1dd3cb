"""A camera, a URL or a live pipe as the input of `detect`, `blur` and `crop`."""

import os
import re
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

from typer import Context, Option

from fuseface.batch.inputs import InputFile, Inputs, StreamInputs
from fuseface.errors import MediaError, UsageError
from fuseface.media.live_source import MAX_LIVE_DELAY, LiveSource, is_url

_PANEL = "Cameras and URLs"
Live = Annotated[
    bool | None,
    Option(
        help="Drop frames instead of falling behind.",
        show_default="for a camera, and a URL of no length",
        rich_help_panel=_PANEL,
    ),
]
Delay = Annotated[
    float,
    Option(
        min=0,
        max=MAX_LIVE_DELAY,
        metavar="SECONDS",
        help="How long a live frame is held, to fill gaps in its tracks.",
        rich_help_panel=_PANEL,
    ),
]
Reconnect = Annotated[
    float,
    Option(
        min=0,
        metavar="SECONDS",
        help="How long a lost source is retried: 0 for never, inf for always.",
        rich_help_panel=_PANEL,
    ),
]

REPEATED_SIGNAL_SECONDS = 1
"""Signals within this time count as one: `timeout` and other wrappers send theirs twice."""
_CAMERA = re.compile(r"camera:(\d{1,4})")
_URL_AS_PATH = re.compile(r"(https?|rtmps?|rtsps?|rtp|srt|tcp|udp):[/\\]", re.IGNORECASE)
_OUTPUT_NAME = Path("stream.mkv")
"""Of the outputs that are named after the input."""


def reject_url_outputs(context: Context) -> None:
    """A URL would become a directory, with its credentials in the name."""
    for name in ("output", "draw", "review", "masks"):
        if _URL_AS_PATH.match(str(context.params.get(name))):
            raise UsageError(f"`{name}` cannot be a URL; pipe `-o -` into a program that sends it")


def open_live_inputs(context: Context, paths: list[str]) -> Inputs | None:
    """Return None for ordinary paths. Signals stop a live source as long as `context` is open."""
    options = context.params
    targets = [_parse_target(path, options["live"]) for path in paths]
    if all(target is None for target in targets):
        if options["live"]:
            raise UsageError("`live` needs a camera, a URL or - as the input")
        return None
    if len(paths) > 1:
        raise UsageError("a camera, a URL or a live pipe must be the only input")
    for name in filter(options.get, ("faces", "ray", "resume", "review")):
        raise UsageError(f"`{name}` cannot be used with a camera, a URL or a live pipe")
    source = LiveSource(targets[0], options["live"], options["delay"], options["reconnect"])
    if paths == ["-"]:
        source.name = "-"
    context.with_resource(_stop_on_signal(source))
    input_file = InputFile(
        source.name, _OUTPUT_NAME.absolute(), _OUTPUT_NAME, is_video=True, live_source=source
    )
    return StreamInputs(input_file, targets[0] if paths == ["-"] else None)


def _parse_target(path: str, live: bool | None) -> Any:
    if is_url(path):
        return path
    if path == "-" and live and not sys.stdin.isatty():
        # Python aborts at exit if another thread is blocked in the buffered reader.
        return getattr(sys.stdin.buffer, "raw", sys.stdin.buffer)
    match = _CAMERA.fullmatch(path)
    return int(match[1]) if match and not os.path.lexists(path) else None


@contextmanager
def _stop_on_signal(source: LiveSource) -> Iterator[None]:
    """The first SIGINT or SIGTERM ends the input, so that outputs are finished. Another aborts."""

    stop_time = None

    def handle_signal(*_: object) -> None:
        nonlocal stop_time
        stop_time = stop_time or time.monotonic()
        if not source.is_streaming or time.monotonic() - stop_time > REPEATED_SIGNAL_SECONDS:
            raise KeyboardInterrupt
        if not source.stop_event.is_set():
            source.stop_event.set()

    numbers = signal.SIGINT, signal.SIGTERM
    previous_handlers = [signal.signal(number, handle_signal) for number in numbers]
    try:
        yield
    finally:
        for number, handler in zip(numbers, previous_handlers, strict=True):
            signal.signal(number, handler)
        if source.error:
            raise MediaError(source.error)
