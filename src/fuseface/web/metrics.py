"""Prometheus metrics. Their labels come from fixed sets, and never from a request's text."""

import time
from collections.abc import Collection

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send


class MetricsMiddleware:
    """Counts the requests for `paths`, and times those that succeed."""

    def __init__(self, app: ASGIApp, registry: CollectorRegistry, paths: Collection[str]) -> None:
        self._app, self._paths = app, paths
        self._requests = Counter(
            "fuseface_requests", "Responses by status.", ["path", "status"], registry=registry
        )
        self._durations = Histogram(
            "fuseface_request_duration_seconds",
            "Time to a 200 response, including the upload and the queue.",
            ["path"],
            registry=registry,
        )
        self._in_progress = Gauge(
            "fuseface_requests_in_progress", "Requests being served.", registry=registry
        )
        ProcessCollector(registry=registry)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("path") not in self._paths:
            await self._app(scope, receive, send)
            return
        start_time, status = time.perf_counter(), 500

        async def send_and_record(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start" and (status := message["status"]) == 200:
                self._durations.labels(scope["path"]).observe(time.perf_counter() - start_time)
            await send(message)

        try:
            with self._in_progress.track_inprogress():
                await self._app(scope, receive, send_and_record)
        finally:
            self._requests.labels(scope["path"], status).inc()
