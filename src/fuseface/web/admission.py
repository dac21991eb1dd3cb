"""Admission control: a bounded number of requests, each holding memory for a bounded time."""

import asyncio
from contextlib import suppress

from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

RESPONSE_CHUNK_BYTES = 1 << 18
"""About the most that a connection buffers for a client that has stopped reading."""
DRAIN_TIMEOUT = 5
"""The seconds for which the body of a rejected request is discarded."""


class AdmissionMiddleware:
    """Answers a POST request with 503, before its body is read, if `capacity` are in progress.

    A request counts until its response is sent, or for `send_timeout` seconds of sending it.
    """

    def __init__(self, app: ASGIApp, capacity: int, send_timeout: float) -> None:
        self._app, self._capacity, self._send_timeout = app, capacity, send_timeout
        self._request_count = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_in_chunks(message: Message) -> None:
            body = message.get("body", b"")
            async with asyncio.timeout(self._send_timeout):
                offset = 0
                while len(body) - offset > RESPONSE_CHUNK_BYTES:
                    chunk = body[offset : offset + RESPONSE_CHUNK_BYTES]
                    await send({**message, "body": chunk, "more_body": True})
                    offset += RESPONSE_CHUNK_BYTES
                await send({**message, "body": body[offset:]} if offset else message)

        if scope.get("method") != "POST":
            await self._app(scope, receive, send)
        elif self._request_count >= self._capacity:
            detail = f"the queue is full: {self._capacity} requests are in progress; retry later"
            await JSONResponse({"detail": detail}, 503, {"Retry-After": "1"})(scope, receive, send)
        else:
            self._request_count += 1
            try:
                with suppress(TimeoutError):  # The server closes an incomplete response.
                    await self._app(scope, receive, send_in_chunks)
            finally:
                self._request_count -= 1


class DrainMiddleware:
    """Sends an early response at once, but discards the request's body before completing it.

    Closing a connection with unread data resets it. A client that sends `Connection: close`, such
    as urllib or a proxy, would then see a network error instead of 401, 413 or 503.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        has_unread_body = scope.get("method") == "POST"

        async def receive_message() -> Message:
            nonlocal has_unread_body
            message = await receive()
            has_unread_body = message.get("more_body", False)
            return message

        async def send_and_drain(message: Message) -> None:
            is_last = message["type"] == "http.response.body" and not message.get("more_body")
            if is_last and has_unread_body:
                await send({**message, "more_body": True})
                with suppress(TimeoutError):
                    async with asyncio.timeout(DRAIN_TIMEOUT):
                        while has_unread_body:
                            await receive_message()
                message = {"type": "http.response.body"}
            await send(message)

        await self._app(scope, receive_message, send_and_drain)
