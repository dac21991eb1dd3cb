"""MediaMTX, an RTSP server, on the loopback interface. The tests use it too."""

import json
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

USER, PASSWORD = "operator7", "hunter2x"
"""Needed to read a stream, but not to publish one."""


def find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextmanager
def run_rtsp_server(directory: Path) -> Iterator[int]:
    """Start the `mediamtx` program in `directory`, and yield its port."""
    port = find_free_port()
    config = {
        **dict.fromkeys(("rtmp", "hls", "webrtc", "srt"), False),
        "logLevel": "error",
        "rtspAddress": f"127.0.0.1:{port}",
        "rtspTransports": ["tcp"],
        "authInternalUsers": [
            {"user": "any", "permissions": [{"action": "publish"}]},
            {"user": USER, "pass": PASSWORD, "permissions": [{"action": "read"}]},
        ],
        "paths": {"all_others": None},
    }
    (directory / "mediamtx.yml").write_text(json.dumps(config))
    with subprocess.Popen(["mediamtx", "mediamtx.yml"], cwd=directory) as process:
        try:
            while not _is_listening(port):
                if process.poll() is not None:
                    raise RuntimeError(f"mediamtx exited with status {process.returncode}")
                time.sleep(0.01)
            yield port
        finally:
            process.kill()


def _is_listening(port: int) -> bool:
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0
