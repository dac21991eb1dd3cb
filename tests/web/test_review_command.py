"""`fuseface review` as a process."""

import json
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

import pytest
from review_support import LEFT_FACE, RIGHT_FACE, is_filled, wait_until, write_pair
from support import FUSEFACE, run_cli

import fuseface
from fuseface.cli.app import main


@contextmanager
def start_review():
    command = [*FUSEFACE, "review", "album", "-o", "out", "--no-browser", "--threshold", "0.5"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            origin, _, token = process.stdout.readline().strip().partition("/#token=")
            assert origin.startswith("http://127.0.0.1:")

            def call_api(path, body=None):
                headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
                request = Request(
                    f"{origin}/api{path}", body and json.dumps(body).encode(), headers
                )
                with build_opener(ProxyHandler({})).open(request, timeout=60) as response:
                    return json.load(response)

            wait_until(lambda: any(file["is_detected"] for file in call_api("/state")["files"]))
            yield process, call_api
        finally:
            process.kill()


def test_an_edit_survives_a_kill_and_applies_in_blur():
    write_pair("album/a.png")
    with start_review() as (_, call_api):
        left = min(call_api("/files/1/frames/0")["faces"], key=lambda face: face["box"])
        call_api("/edits", {"action": "keep", "faces": [{"file_id": 1, "face_id": left["id"]}]})
    run_cli("blur", "album", "-o", "copy", "--faces", "out.faces.jsonl", "--style", "fill")
    image = fuseface.read_image("copy/a.png")
    assert is_filled(image, RIGHT_FACE) and not is_filled(image, LEFT_FACE)
    with start_review() as (process, call_api):
        state = call_api("/state")
        assert state["can_undo"] and state["files"][0]["kept_count"] == 1
        process.terminate()
        assert process.wait(60) == 0 or sys.platform == "win32"


def test_usage_errors_create_no_file(capsys):
    write_pair("album/a.png")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        for arguments, expected in (
            (["missing"], "no such file"),
            (["album", "--faces", "faces.csv"], "--faces to be a .jsonl file"),
            (["album", "--model", "missing"], "missing"),
            (["album", "--port", str(listener.getsockname()[1])], "cannot listen on 127.0.0.1"),
        ):
            with pytest.raises(SystemExit, match="2"):
                main(["review", *arguments, "-o", "out", "--no-browser"])
            assert expected in capsys.readouterr().err
    assert [path.name for path in Path().iterdir()] == ["album"]


def test_without_the_extra_the_command_gives_an_install_hint():
    code = "import sys; sys.modules['fastapi'] = None; from fuseface.cli.app import main; main()"
    command = [sys.executable, "-c", code, "review", ".", "-o", "out"]
    process = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert process.returncode == 2 and "pip install fastapi uvicorn" in process.stderr
