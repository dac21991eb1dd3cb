"""`detect_video` on URLs, cameras and the caller's frames."""

import logging
import subprocess
import threading
from contextlib import closing
from itertools import cycle, islice, pairwise

import av
import cv2
import numpy as np
import pytest
from clips import make_panning_frames, write_clip
from live_servers import (
    PASSWORD,
    SECRETS,
    HttpServer,
    publish_rtsp,
    wait_until,
)

import fuseface
from benchmarks.rtsp_server import find_free_port, run_rtsp_server
from fuseface import MediaError, detect_video
from fuseface.errors import UsageError
from fuseface.media import network_reader
from fuseface.media.live_source import LiveSource

FRAMES = [frame[::2, ::2] for frame in make_panning_frames(12)[0]]


@pytest.fixture
def server():
    with HttpServer(FRAMES[0]) as server:
        yield server


@pytest.fixture(scope="module")
def rtsp_port(tmp_path_factory):
    with run_rtsp_server(tmp_path_factory.mktemp("rtsp")) as port:
        yield port


@pytest.fixture
def ffmpeg_log(caplog):
    """Enable FFmpeg's most detailed log, as a program may."""
    caplog.set_level(logging.NOTSET + 1, "libav")
    av.logging.set_level(av.logging.TRACE)
    yield caplog
    av.logging.set_level(None)


def assert_no_secret(*values):
    assert [secret for secret in SECRETS if secret in repr(values)] == []


def assert_processed_in_order(rows):
    assert rows and all(len(faces) == 1 for _, faces in rows)
    assert all(a.index < b.index and a.time < b.time for (a, _), (b, _) in pairwise(rows))


def test_rtsp_reconnects_after_the_camera_restarts(rtsp_port, detector, caplog):
    caplog.set_level(logging.INFO, "fuseface")
    with publish_rtsp(rtsp_port, FRAMES[0]) as url:
        frames = detect_video(url, detector)
        rows = list(islice(frames, 3))
    with publish_rtsp(rtsp_port, FRAMES[0][:, :150]), closing(frames):
        while rows[-1][0].size != (150, 120):
            rows.append(next(frames))
    assert_processed_in_order(rows)
    assert f"rtsp://127.0.0.1:{rtsp_port}: reconnected" in caplog.text
    assert_no_secret(caplog.text)


@pytest.mark.parametrize("muxer", ["mpegts", "mpjpeg"])
def test_http_reconnects_then_gives_up(server, detector, muxer):
    frames = detect_video(server.get_url(f"live.{muxer}"), detector, reconnect=0.3)
    rows = list(islice(frames, 3))
    request_count = len(server.requested_paths)
    server.image = FRAMES[0][:, :150]
    server.disconnect_clients()
    while rows[-1][0].size != (150, 120):
        rows.append(next(frames))
    assert len(server.requested_paths) > request_count
    server.server_close()
    with pytest.raises(MediaError, match=r"no frame for 0.3 s .* refused") as error:
        rows.extend(frames)
    assert_processed_in_order(rows)
    assert_no_secret(error.value, error.value.__context__)


def test_ffmpeg_log_has_no_credentials(rtsp_port, server, detector, ffmpeg_log):
    def read_frames(url):
        thread_count = threading.active_count()
        with closing(detect_video(url, detector)) as frames:
            assert_processed_in_order([next(frames)])
        wait_until(lambda: threading.active_count() <= thread_count)

    read_frames(server.get_url("live.mpegts"))
    with publish_rtsp(rtsp_port, FRAMES[0]) as url:
        read_frames(url)
    assert ffmpeg_log.records
    # The publisher's own log has the path.
    assert not any(secret in ffmpeg_log.text for secret in (PASSWORD, SECRETS[0], SECRETS[-1]))


def test_failure_to_connect_is_an_error_without_credentials(server, detector, monkeypatch):
    refused_url = server.get_url("a").replace(str(server.server_port), str(find_free_port()))
    for url, message in [
        (server.get_url("live.mpegts", password=f"{PASSWORD}y"), "401"),
        (server.get_url("missing"), "404"),
        (refused_url, "refused"),
        (refused_url.replace("http", "rtsp"), "refused"),
    ]:
        with pytest.raises(MediaError, match=rf"^\w+://127.0.0.1:\d+: .*{message}") as error:
            next(detect_video(url, detector))
        assert_no_secret(error.value, error.value.__context__)


def test_stalled_connection_counts_as_lost(server, detector, monkeypatch, caplog):
    monkeypatch.setattr(network_reader, "READ_TIMEOUT", 0.3)
    is_stalled, stop_event = threading.Event(), server.disconnect_event
    wait = stop_event.wait
    monkeypatch.setattr(stop_event, "wait", lambda t: wait(None if is_stalled.is_set() else t))
    with closing(detect_video(server.get_url("live.mpegts"), detector)) as frames:
        next(frames)
        is_stalled.set()
        wait_until(lambda: "reconnecting" in caplog.text)
    assert_no_secret(caplog.text)


def test_http_file_loses_no_frame_and_ends(server, detector, tmp_path):
    for name in ("clip.ts", "clip.mkv"):
        server.files[name] = write_clip(tmp_path / name, FRAMES * 2).read_bytes()
        indices = [frame.index for frame, _ in detect_video(server.get_url(name), detector)]
        assert indices == list(range(24))
    server.files["clip.mkv"] = server.files["clip.mkv"][: len(server.files["clip.mkv"]) // 2]
    with pytest.raises(MediaError, match="truncated"):
        list(detect_video(server.get_url("clip.mkv"), detector))


def test_playlists_are_followed_neither_from_a_server_nor_from_a_file(server, detector, tmp_path):
    server.files["clip.ts"] = write_clip(tmp_path / "clip.ts", FRAMES).read_bytes()
    for target in (server.get_url("clip.ts"), tmp_path / "clip.ts"):
        for name, content in {
            "list.m3u8": f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{target}\n#EXT-X-ENDLIST",
            "list.ffconcat": f"ffconcat version 1.0\nfile '{target}'\n",
        }.items():
            server.files[name] = content.encode()
            (tmp_path / name).write_text(content)
            for source in (server.get_url(name), tmp_path / name):
                with pytest.raises(MediaError, match="never followed"):
                    next(detect_video(source, detector))
    assert "clip.ts" not in server.requested_paths


def test_https_verifies_the_certificate(detector, tmp_path, monkeypatch):
    path = tmp_path / "server.pem"
    command = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=127.0.0.1 -addext"
    arguments = ["subjectAltName=IP:127.0.0.1", "-keyout", path, "-out", path]
    subprocess.run([*command.split(), *arguments], check=True, capture_output=True)
    with HttpServer(FRAMES[0], path) as server:
        server.files["clip.mkv"] = write_clip(tmp_path / "clip.mkv", FRAMES[:2]).read_bytes()
        with pytest.raises(MediaError, match="TLS handshake failed"):
            next(detect_video(server.get_url("clip.mkv"), detector))
        assert not server.requested_paths
        monkeypatch.setenv("SSL_CERT_FILE", str(path))
        assert len(list(detect_video(server.get_url("clip.mkv"), detector))) == 2


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("RTSP://me:p@ss@[::1]:554/user=me&password=x", "rtsp://[::1]:554"),
        ("https://example.test/a?token=x#y", "https://example.test"),
        ("rtsp://me:1234/5@example.test/a", "rtsp://..."),
    ],
)
def test_name_of_a_url_is_only_its_address(url, expected):
    assert LiveSource(url).name == expected
    assert "me:" not in repr(LiveSource(url))


@pytest.mark.parametrize("url", ["rtmp://a:{}@h/", "rtsp://a:{}/x@h/", "http://a:[{}@h", "http://"])
def test_invalid_url_is_rejected_without_being_quoted(url):
    with pytest.raises(UsageError, match="expected a URL") as error:
        LiveSource(url.format(PASSWORD))
    assert_no_secret(error.value, error.value.__context__)


def test_callers_frames_are_all_yielded_with_their_pixels(detector):
    def reuse_buffer():
        buffer = np.empty_like(FRAMES[0])
        for frame in FRAMES:
            buffer[:] = frame
            yield buffer

    rows = list(detect_video(reuse_buffer(), detector, frame_rate=10))
    assert [(f.time, faces.tracks.tolist()) for f, faces in rows] == [
        (i / 10, [1]) for i in range(12)
    ]
    np.testing.assert_array_equal([frame.image for frame, _ in rows], FRAMES)
    assert list(detect_video([], detector)) == []
    assert len(list(detect_video(np.array(FRAMES[:2]), detector))) == 2
    trimmed = detect_video(cycle(FRAMES), detector, frame_rate=10, start=0.2, end=0.5)
    assert [frame.index for frame, _ in trimmed] == [2, 3, 4]


def test_slow_consumer_gets_the_newest_frames(detector, caplog):
    is_blocked, is_exhausted = threading.Event(), threading.Event()

    def produce_frames():
        yield FRAMES[0]
        assert is_blocked.wait(60)
        yield from [FRAMES[0]] * 199
        is_exhausted.set()

    frames = detect_video(produce_frames(), detector, workers=1, live=True, delay=0)
    rows = [next(frames)]  # It arrives although the source has no second frame yet.
    is_blocked.set()
    assert is_exhausted.wait(60)
    rows += frames
    assert_processed_in_order(rows)
    assert rows[-1][0].index == 199 and len(rows) <= 33
    assert f"dropped {200 - len(rows)} of 200 frames" in caplog.text


@pytest.mark.parametrize("live", [False, True])
def test_invalid_frame_is_an_error(detector, live):
    with pytest.raises(MediaError, match="frame 1: "):
        list(detect_video([FRAMES[0], np.zeros((4, 4, 7), np.uint8)], detector, live=live))


def test_invalid_sources_and_options_are_rejected(detector):
    for source in (FRAMES[0], b"bytes", 1.5, None):
        with pytest.raises(TypeError, match="expected a"):
            next(detect_video(source, detector))
    for source, options in [
        (-1, {}),
        (True, {}),
        ("clip.mp4", {"live": True}),
        (FRAMES, {"delay": -1}),
        (FRAMES, {"frame_rate": 0}),
        (FRAMES, {"reconnect": float("nan")}),
    ]:
        with pytest.raises(ValueError, match=next(iter(options), "camera index")):
            next(detect_video(source, detector, **options))


def test_camera_is_reopened_and_released(detector, tmp_path, monkeypatch):
    """OpenCV's capture of a file replaces that of a device, which is unplugged after 2 frames."""
    path, captures, open_capture = write_clip(tmp_path / "a.mkv", FRAMES[:2]), [], cv2.VideoCapture

    def open_camera(index):
        captures.append(open_capture(str(path)) if index == 3 else open_capture())
        return captures[-1]

    monkeypatch.setattr(cv2, "VideoCapture", open_camera)
    with closing(detect_video(np.int64(3), detector, delay=0)) as frames:
        rows = list(islice(frames, 3))
    assert_processed_in_order(rows)
    assert np.abs(rows[0][0].image - FRAMES[0].astype(int)).mean() < 8
    assert len(captures) >= 2
    wait_until(lambda: not any(capture.isOpened() for capture in captures))
    with pytest.raises(MediaError, match="camera:4: cannot open it"):
        next(fuseface.detect_video(4, detector))
