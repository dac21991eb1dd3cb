"""Utilities for the tests of the HTTP API. Every server listens on the loopback."""

import http.client
import threading
import time
from contextlib import contextmanager

import uvicorn
from starlette.testclient import TestClient

from fuseface.web.api import create_api_app
from fuseface.web.api_limits import ApiLimits
from fuseface.web.server import bind_socket

TOKEN = "a-token-for-the-tests"
TIMEOUT = 30


def create_client(detector, token=None, **limits):
    app = create_api_app(detector, 1, ApiLimits(**limits), token)
    return TestClient(app, base_url="http://127.0.0.1")


@contextmanager
def start_server(detector, **limits):
    """Yield the port of a server with one worker, which runs on a thread."""
    app = create_api_app(detector, 1, ApiLimits(**limits))
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1))
    with bind_socket("127.0.0.1", 0) as listener:
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            yield listener.getsockname()[1]
        finally:
            server.should_exit = True
            thread.join()


def start_request(port, path, content=None, sent_size=None, headers=()):
    """Send a GET, or a POST with the first `sent_size` bytes of `content`. Read nothing."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=TIMEOUT)
    if content is None:
        connection.request("GET", path, headers=dict(headers))
    else:
        headers = {"Content-Length": str(len(content)), **dict(headers)}
        connection.request("POST", path, content[:sent_size], headers)
    return connection


def read_response(connection):
    """Return the response, with its body in `content`, and close the connection."""
    response = connection.getresponse()
    response.content = response.read()
    connection.close()
    return response


def wait_for_metric(port, line, headers=()):
    def has_line():
        response = read_response(start_request(port, "/metrics", headers=headers))
        return line in response.content.decode().splitlines()

    wait_until(has_line)


def wait_until(predicate):
    deadline = time.monotonic() + TIMEOUT
    while not predicate():
        assert time.monotonic() < deadline
        time.sleep(0.01)
