"""Running an application on a socket that is bound first, so that its URL is known."""

import signal
import socket
from typing import TYPE_CHECKING, Any

import uvicorn

from fuseface.errors import UsageError, format_error

if TYPE_CHECKING:
    from fastapi import FastAPI


def bind_socket(host: str, port: int) -> socket.socket:
    """Listen on `port`, or on a free port if it is 0."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except (OSError, TypeError) as error:  # TypeError: IDNA cannot encode `host`.
        reason = format_error(error).partition(" (while")[0]
        raise UsageError(f"cannot listen on {host}, port {port}: {reason}") from None
    # Connections inherit it. asyncio sets it only on sockets created with an explicit protocol.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return listener


def run_server(app: FastAPI, listener: socket.socket, **options: Any) -> None:
    """Serve until SIGINT or SIGTERM, finish the open requests, and return. No request is logged.

    Args:
        options: Passed to `uvicorn.Config`.
    """
    config = uvicorn.Config(
        app,
        ws="none",
        log_level="error",
        access_log=False,
        server_header=False,
        proxy_headers=False,
        **options,
    )
    server = uvicorn.Server(config)
    # uvicorn raises the signal again after it stops, which would skip the caller's cleanup.
    handlers = {
        number: signal.signal(number, server.handle_exit)
        for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        server.run([listener])
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
