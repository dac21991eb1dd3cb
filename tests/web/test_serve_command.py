import signal
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from api_support import TIMEOUT, TOKEN, read_response, start_request, wait_for_metric, wait_until
from batch_support import invoke_cli, make_jpeg
from support import FUSEFACE


@pytest.fixture(autouse=True)
def clear_token(monkeypatch, tmp_path):
    monkeypatch.delenv("FUSEFACE_TOKEN", raising=False)
    monkeypatch.chdir(tmp_path)


def test_it_finishes_a_request_after_sigterm_and_logs_nothing_of_it():
    Path("token").write_text(f"{TOKEN}\r\n", "utf-8-sig")
    content, headers = make_jpeg(), {"Authorization": f"Bearer {TOKEN}"}
    command = [*FUSEFACE, "serve", "--port", "0", "--token-file", "token"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            port = int(process.stdout.readline().removeprefix("http://127.0.0.1:"))
            assert read_response(start_request(port, f"/metrics?token={TOKEN}")).status == 401
            form_headers = headers | {"Content-Type": "multipart/form-data; boundary=a"}
            connection = start_request(port, "/v1/blur", b"--a\r\n\xff\0", headers=form_headers)
            assert read_response(connection).status == 422
            connection = start_request(port, "/v1/blur?name=secret.jpg", content, 100, headers)
            wait_for_metric(port, "fuseface_requests_in_progress 1.0", headers)
            process.send_signal(signal.SIGTERM)
            list_sockets = psutil.Process(process.pid).net_connections
            wait_until(lambda: all(each.status != psutil.CONN_LISTEN for each in list_sockets()))
            connection.send(content[100:])
            assert read_response(connection).status == 200
            stdout, stderr = process.communicate(timeout=TIMEOUT)
        finally:
            process.kill()
    assert (process.returncode, stdout) == (0, "")
    assert stderr == "Serving /v1/detect, /v1/blur and /v1/crop. Press Ctrl+C to stop.\n"
    assert list(Path().iterdir()) == [Path("token")]


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "''"])
def test_another_address_needs_a_token(host, monkeypatch):
    monkeypatch.setattr("fuseface.web.server.bind_socket", None)  # A regression opens no socket.
    assert "set FUSEFACE_TOKEN or --token-file" in invoke_cli(f"serve --host {host}", 2).stderr


@pytest.mark.parametrize("token", ["", "qwerty", "qwerty qwerty qwerty"])
def test_an_invalid_token_is_an_error_that_does_not_quote_it(token, monkeypatch):
    monkeypatch.setenv("FUSEFACE_TOKEN", token)
    stderr = invoke_cli("serve --port 0", 2).stderr
    assert "16 or more" in stderr and "qwerty" not in stderr


def test_a_port_in_use_is_a_usage_error():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert "cannot listen" in invoke_cli(f"serve --port {listener.getsockname()[1]}", 2).stderr


@pytest.mark.parametrize("module", ["fastapi", "prometheus_client"])
def test_a_missing_library_gives_the_install_hint(module, monkeypatch):
    monkeypatch.delitem(sys.modules, "fuseface.web.api")
    monkeypatch.setitem(sys.modules, module, None)
    stderr = invoke_cli("serve --port 0", 2).stderr
    assert "web extra" in stderr
    assert stderr.endswith("pip install fastapi uvicorn python-multipart prometheus-client\n")
