"""The `serve` command. FastAPI is imported only when it runs."""

import os
import re
from pathlib import Path
from typing import Annotated

from typer import Option

from fuseface.batch.face_source import DetectorOptions
from fuseface.cli import options
from fuseface.cli.reporting import print_message
from fuseface.errors import UsageError
from fuseface.media.image_reader import MAX_TOTAL_PIXELS
from fuseface.parallel import disable_opencv_threads, get_core_count
from fuseface.web.api_limits import DEFAULT_LIMITS, ApiLimits

TOKEN_VARIABLE = "FUSEFACE_TOKEN"
MIN_TOKEN_LENGTH = 16
SHUTDOWN_TIMEOUT = 120
"""The seconds after SIGTERM at which the remaining requests are cancelled."""
_MEGA = 10**6
_LIMITS = "Limits"


def serve(
    host: Annotated[
        str, Option(metavar="ADDRESS", help="Any but a loopback address needs a token.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 selects a free port.")] = 8000,
    token_file: Annotated[
        Path | None,
        Option(
            exists=True,
            dir_okay=False,
            help="Read the bearer token that requests need from this file.",
            show_default=f"the variable {TOKEN_VARIABLE}",
        ),
    ] = None,
    model: options.Model = "fast",
    device: options.Device = None,
    threads: options.Threads = None,
    max_megabytes: Annotated[
        int, Option(min=1, help="The size of a request's body.", rich_help_panel=_LIMITS)
    ] = DEFAULT_LIMITS.max_body_bytes // _MEGA,
    max_megapixels: Annotated[
        int,
        Option(
            min=1,
            max=MAX_TOTAL_PIXELS // _MEGA,
            help="All frames of an image, or all its crops.",
            rich_help_panel=_LIMITS,
        ),
    ] = DEFAULT_LIMITS.max_pixels // _MEGA,
    max_queue: Annotated[
        int, Option(min=0, help="The requests that may wait for a core.", rich_help_panel=_LIMITS)
    ] = DEFAULT_LIMITS.max_queue,
) -> None:
    """Serve detect, blur and crop for images over HTTP.

    No image is stored or logged. The schema is at /openapi.json.

    Example: fuseface serve --port 8000
    """
    from fuseface.web.api import create_api_app
    from fuseface.web.security import is_loopback_host
    from fuseface.web.server import bind_socket, run_server

    token = _read_token(token_file)
    if token is None and not is_loopback_host(host):
        raise UsageError(
            f"`host` {host!r} is not a loopback address, so it needs a token: "
            f"set {TOKEN_VARIABLE} or `token_file`"
        )
    limits = ApiLimits(max_megabytes * _MEGA, max_megapixels * _MEGA, max_queue=max_queue)
    detector = DetectorOptions(model, device=device).load_detector()
    app = create_api_app(detector, threads or get_core_count(), limits, token)
    with bind_socket(host, port) as listener, disable_opencv_threads():
        url_host = f"[{host}]" if ":" in host else host
        print(f"http://{url_host}:{listener.getsockname()[1]}", flush=True)
        print_message("Serving /v1/detect, /v1/blur and /v1/crop. Press Ctrl+C to stop.")
        run_server(app, listener, timeout_graceful_shutdown=SHUTDOWN_TIMEOUT)


def _read_token(token_file: Path | None) -> str | None:
    """Return None if no token is configured. An error never quotes the token."""
    if token_file:
        token = token_file.read_text("utf-8-sig", errors="replace").strip()
    elif TOKEN_VARIABLE in os.environ:
        token = os.environ[TOKEN_VARIABLE].strip()
    else:
        return None
    if not re.fullmatch(rf"[!-~]{{{MIN_TOKEN_LENGTH},}}", token):
        raise UsageError(
            f"{token_file or TOKEN_VARIABLE}: expected a token of {MIN_TOKEN_LENGTH} or more "
            "printable ASCII characters, without spaces"
        )
    return token
