"""Token, Host and Origin checks, and the response headers, for every fuseface server."""

import ipaddress
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from fastapi import FastAPI
from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

import fuseface

RESPONSE_HEADERS: Mapping[str, str] = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


@dataclass(frozen=True)
class AccessPolicy:
    """The requests that a server accepts. A cross-origin request is always rejected."""

    token: str | None
    """The value required in `Authorization: Bearer`, or None to require none."""
    require_loopback_host: bool = True
    """Reject any other `Host` header, which prevents DNS rebinding."""
    public_paths: tuple[str, ...] = ()
    """The paths that need no token. One that ends in `*` is a prefix."""

    def check_request(self, path: str, headers: Headers) -> Response | None:
        """Return the error response for a rejected request, or None for an accepted one."""
        host = headers.get("host", "")
        if self.require_loopback_host and not is_loopback_host(_parse_host_name(host)):
            return _make_error(403, "expected a loopback address in the Host header")
        if headers.get("origin") not in (None, f"http://{host}", f"https://{host}"):
            return _make_error(403, "expected an Origin header that matches the Host header")
        if self.token is None or self._is_public_path(path):
            return None
        scheme, _, token = headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and is_same_token(token, self.token):
            return None
        message = "expected the server's token in the header `Authorization: Bearer TOKEN`"
        return _make_error(401, message, {"WWW-Authenticate": "Bearer"})

    def _is_public_path(self, path: str) -> bool:
        return any(
            path.startswith(pattern[:-1]) if pattern.endswith("*") else path == pattern
            for pattern in self.public_paths
        )


class SecurityMiddleware:
    """Applies `policy` before the body is read, and adds `RESPONSE_HEADERS` to the response."""

    def __init__(self, app: ASGIApp, policy: AccessPolicy) -> None:
        self._app, self._policy = app, policy

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(RESPONSE_HEADERS)
            await send(message)

        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
            return
        rejection = self._policy.check_request(scope["path"], Headers(scope=scope))
        await (rejection or self._app)(scope, receive, send_with_headers)


def create_secure_app(policy: AccessPolicy, **options: Any) -> FastAPI:
    """Return an application behind `SecurityMiddleware`. `options` are passed to `FastAPI`.

    OpenTelemetry is off, and so are the documentation pages, which load scripts from a CDN.
    """
    app = FastAPI(
        title="fuseface",
        version=fuseface.__version__,
        docs_url=None,
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        **options,
    )
    app.add_middleware(SecurityMiddleware, policy=policy)
    return app


def is_same_token(actual: str, expected: str) -> bool:
    """Compare in constant time."""
    return secrets.compare_digest(actual.encode(), expected.encode())


def is_loopback_host(name: str) -> bool:
    """Return whether `name` is "localhost" or a loopback IP address. It does no DNS lookup."""
    try:
        return ipaddress.ip_address(name).is_loopback
    except ValueError:
        return name == "localhost"


def _parse_host_name(host_header: str) -> str:
    try:
        url = urlsplit(f"//{host_header}")
    except ValueError:
        return ""
    is_plain_host = url.netloc == host_header and url.username is None
    return (url.hostname or "") if is_plain_host else ""


def _make_error(status: int, message: str, headers: Mapping[str, str] | None = None) -> Response:
    return JSONResponse({"detail": message}, status, headers)
