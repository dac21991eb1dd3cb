"""The commands on URLs, cameras and live pipes."""

import io
import json
import os
import signal
import subprocess
from pathlib import Path

import av
import numpy as np
import pytest
from batch_support import invoke_cli, read_tree
from clips import assert_redacted, make_panning_frames, read_frames, write_clip
from live_servers import (
    PASSWORD,
    SECRETS,
    HttpServer,
    publish_rtsp,
    wait_until,
)
from support import FUSEFACE, parse_json_lines

import fuseface
from benchmarks.rtsp_server import run_rtsp_server

FRAMES, BOXES = make_panning_frames(6)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FUSEFACE_STATE_DIR", str(tmp_path / "state"))


@pytest.fixture
def server():
    with HttpServer(FRAMES[0]) as server:
        yield server


def assert_no_secret_anywhere(*outputs):
    text = repr((outputs, read_tree(".")))
    assert [secret for secret in SECRETS if secret in text] == []


def assert_all_redacted(video):
    frames = read_frames(video)
    assert frames
    assert_redacted(frames, FRAMES[:1] * len(frames), BOXES[:1] * len(frames))


def test_rtsp_is_blurred_to_a_pipe_until_a_signal(tmp_path_factory):
    with (
        run_rtsp_server(tmp_path_factory.mktemp("rtsp")) as port,
        publish_rtsp(port, FRAMES[0]) as url,
    ):
        command = [*FUSEFACE, "blur", url, "-o", "-", "--format", "ts"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
            first_bytes = os.read(process.stdout.fileno(), 1)
            process.send_signal(signal.SIGTERM)
            stdout, stderr = process.communicate(timeout=60)
    assert process.returncode == 0 and b"redacted in 1 file" in stderr
    assert_all_redacted(io.BytesIO(first_bytes + stdout))
    assert_no_secret_anywhere(stderr)


def test_live_pipe_is_recorded_to_a_file_that_survives_a_kill():
    content = write_clip(Path("in.ts"), FRAMES[:1] * 30, options={"bf": "0"}).read_bytes()
    command = [*FUSEFACE, "blur", "-", "--live", "-o", "out.mp4"]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as process:
        process.stdin.write(content)
        process.stdin.flush()
        wait_until(lambda: read_tree(".").get("out.mp4", b"").count(b"moof") > 1)
        process.kill()
    assert_all_redacted("out.mp4")


@pytest.mark.parametrize("suffix", ["mkv", "mp4", "webm"])
def test_end_stops_a_live_recording(server, suffix):
    command = f"blur {server.get_url('live.mpjpeg')} -o out.{suffix} --end 0.1"
    result = invoke_cli(command)
    assert_all_redacted(f"out.{suffix}")
    assert "exists" in invoke_cli(command, status=1).stderr
    assert_no_secret_anywhere(result)


def test_lost_source_keeps_its_outputs_and_fails(server, monkeypatch):
    def close_server(self, result, is_resumed):
        server.server_close()

    monkeypatch.setattr("fuseface.cli.reporting._Reporter.on_result", close_server)
    options = "-o faces.jsonl --draw drawn --reconnect 0.1"
    result = invoke_cli(f"detect {server.get_url('live.mpegts')} {options}", status=1)
    assert "no frame for 0.1 s (--reconnect)" in result.stderr
    records = parse_json_lines(Path("faces.jsonl").read_text())
    assert {record["file"] for record in records} == {f"http://127.0.0.1:{server.server_port}"}
    assert len(read_frames("drawn/stream.mkv")) == len(records)
    assert_no_secret_anywhere(result)


def test_http_file_is_processed_whole_with_its_audio(server):
    server.files["a.ts"] = write_clip(Path("a.ts"), FRAMES, audio_codec="aac").read_bytes()
    results = [
        invoke_cli(f"{name} {server.get_url('a.ts')} -o {name}") for name in ("blur", "crop")
    ]
    assert_redacted(read_frames("blur/stream.mkv"), FRAMES, BOXES)
    with av.open("blur/stream.mkv") as container:
        assert len(container.streams.audio) == 1
    assert list(read_tree("crop")) == ["stream_1.mkv.jpg"]
    assert_no_secret_anywhere(results)


def test_failed_connection_replaces_nothing(server):
    Path("out.mkv").write_bytes(b"yesterday")
    result = invoke_cli(f"blur {server.get_url('missing')} -o out.mkv --overwrite", status=1)
    assert "404" in result.stderr and Path("out.mkv").read_bytes() == b"yesterday"
    record = json.loads(invoke_cli(f"detect {server.get_url('missing')}", status=1).stdout)
    assert "404" in record["error"]
    assert_no_secret_anywhere(result, record)


def test_camera_with_an_odd_size_is_blurred(monkeypatch):
    class Capture:
        def __init__(self, index):
            self.images = iter([np.pad(FRAMES[0][..., ::-1], [(0, 1), (0, 1), (0, 0)])] * 3)
            self.isOpened, self.get, self.release = lambda: index == 2, lambda _: -1, lambda: None

        def read(self):
            return True, next(self.images, None)

    monkeypatch.setattr("cv2.VideoCapture", Capture)
    invoke_cli("blur camera:2 -o out.mp4 --reconnect 0")
    assert_all_redacted("out.mp4")
    assert "camera:0: cannot open it" in invoke_cli("detect camera:0", status=1).stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("detect a.jpg {url}", "must be the only input"),
        ("blur {url} -o out --resume", "--resume cannot be used"),
        ("blur {url} -o out --review review", "--review cannot be used"),
        ("blur a.mp4 -o {url}", "--output cannot be a URL"),
        ("detect s{url}", "expected a URL scheme"),
        ("detect a.mp4 --live", "--live needs a camera"),
        ("blur a.mp4 -o out --start 1:99", "expected --start as seconds"),
    ],
)
def test_usage_errors_quote_no_url(server, arguments, message):
    result = invoke_cli(arguments.format(url=server.get_url("a")), status=2)
    assert message in result.stderr and not server.requested_paths
    assert_no_secret_anywhere(result)


def test_functions_for_files_reject_a_url_without_quoting_it(server):
    for call in (fuseface.detect_files, lambda url: fuseface.blur_file(url, "out.mp4")):
        with pytest.raises(ValueError, match="got a URL") as error:
            list(call(server.get_url("a")))
        assert PASSWORD not in str(error.value)


def test_trimming_is_part_of_the_job_and_works_with_edited_faces():
    write_clip(Path("a.mkv"), FRAMES)
    invoke_cli("detect a.mkv -o all.jsonl")
    invoke_cli("blur a.mkv -o out.mkv --start 0.08 --end 0.2 --review review")
    assert (
        "1 done before"
        in invoke_cli("blur a.mkv -o out.mkv --start 0:00.08 --end 0.2 --resume").stderr
    )
    assert "end=0.2" in invoke_cli("blur a.mkv -o out.mkv --start 0.08 --resume", status=1).stderr
    for faces in ("all.jsonl", "review/faces.jsonl"):
        invoke_cli(f"blur a.mkv -o out.mkv --start 0.08 --end 0.2 --faces {faces} --overwrite")
        assert_redacted(read_frames("out.mkv"), FRAMES[2:5], BOXES[2:5])
    invoke_cli("blur a.mkv -o whole.mkv --faces review/faces.jsonl", status=1)
