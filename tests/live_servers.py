"""RTSP and HTTP servers on the loopback interface, and the streams that they serve."""

import base64
import ssl
import threading
import time
from contextlib import contextmanager, suppress
from fractions import Fraction
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import av
import numpy as np

from benchmarks.rtsp_server import PASSWORD, USER

TOKEN = "token9secret"
SECRETS = USER, PASSWORD, TOKEN, base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
FRAME_RATE = 25


def wait_until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)


def stream_image(destination, muxer, image, stop_event, codec="libx264", **container_options):
    """Encode `image` in real time until `stop_event` is set."""
    options = {"flush_packets": "1", **container_options}
    with av.open(destination, "w", muxer, container_options=options) as container:
        encoder_options = {"preset": "ultrafast", "tune": "zerolatency", "g": "5"}
        stream = container.add_stream(codec, FRAME_RATE, encoder_options if "264" in codec else {})
        encoder = stream.cctx
        encoder.height, encoder.width, encoder.bit_rate = *image.shape[:2], 2_000_000
        encoder.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image))
        frame.pts, frame.time_base = 0, Fraction(1, FRAME_RATE)
        while not stop_event.wait(1 / FRAME_RATE):
            container.mux(stream.encode(frame))
            frame.pts += 1


@contextmanager
def publish_rtsp(port, image):
    """Publish `image` as a camera does, and yield the URL that reads it, with credentials."""
    stop_event, is_published = threading.Event(), threading.Event()

    class Clock:
        wait_count = 0

        def wait(self, timeout):
            self.wait_count += 1
            if self.wait_count > 1:  # The first packet has announced the stream.
                is_published.set()
            return stop_event.wait(timeout)

    address = f"127.0.0.1:{port}/{TOKEN}"
    thread = threading.Thread(
        target=stream_image,
        args=(f"rtsp://{address}", "rtsp", image, Clock()),
        kwargs={"rtsp_transport": "tcp"},
    )
    thread.start()
    try:
        assert is_published.wait(60)
        yield f"rtsp://{USER}:{PASSWORD}@{address}"
    finally:
        stop_event.set()
        thread.join()


class HttpServer(ThreadingHTTPServer):
    """Serves `files` with their length, and `image` as an endless stream at `/live.MUXER`."""

    def __init__(self, image, certificate_path=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.image, self.files, self.requested_paths = image, {}, []
        self.disconnect_event = threading.Event()
        self.scheme = "https" if certificate_path else "http"
        if certificate_path:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate_path)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def get_url(self, name, password=PASSWORD):
        return f"{self.scheme}://{USER}:{password}@127.0.0.1:{self.server_port}/{name}?key={TOKEN}"

    def disconnect_clients(self):
        event, self.disconnect_event = self.disconnect_event, threading.Event()
        event.set()

    def server_close(self):
        self.shutdown()
        super().server_close()
        self.disconnect_event.set()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        name = self.path[1:].partition("?")[0]
        self.server.requested_paths.append(name)
        if self.headers["Authorization"] != f"Basic {SECRETS[-1]}":
            self.send_response(401)
            self.send_header("WWW-Authenticate", 'Basic realm="camera"')
            self.end_headers()
            return
        if not (name in self.server.files or name.startswith("live.")):
            self.send_error(404)
            return
        with suppress(OSError):
            self.send_response(200)
            if name in self.server.files:
                self.send_header("Content-Length", str(len(self.server.files[name])))
                self.end_headers()
                self.wfile.write(self.server.files[name])
                return
            muxer = name.removeprefix("live.")
            codec = "mjpeg" if muxer == "mpjpeg" else "libx264"
            if muxer == "mpjpeg":
                self.send_header("Content-Type", "multipart/x-mixed-replace;boundary=ffmpeg")
            self.end_headers()
            stream_image(self.wfile, muxer, self.server.image, self.server.disconnect_event, codec)

    def log_message(self, *arguments):
        pass
