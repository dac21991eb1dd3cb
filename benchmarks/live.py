"""`blur` on a live RTSP stream: dropped frames, end-to-end delay, memory and CPU time."""

import itertools
import shlex
import subprocess
import sys
import tempfile
import threading
import time
from fractions import Fraction
from pathlib import Path
from typing import Annotated, NamedTuple

import av
import cv2
import numpy as np
import psutil
from numpy import ndarray
from typer import Argument, Option

from benchmarks.rtsp_server import PASSWORD, USER, run_rtsp_server
from fuseface.evaluation.markdown_table import MarkdownTable
from fuseface.media.video_reader import open_video

WIDTH, HEIGHT, FRAME_RATE = 1280, 720, 30
LOOP_LENGTH = 240
"""Frames in the published loop. Each shows its index as a barcode."""
WARMUP_SECONDS = 3
"""Excluded from the figures: connecting, and the probing of both streams, delay these frames."""
_BIT_COUNT, _BIT_SIZE = 8, 16


class _Sample(NamedTuple):
    """One output frame."""

    index: int
    delay: float
    megabytes: float
    cpu_seconds: float


def live(
    clip: Annotated[Path, Argument(exists=True, help="A video, scaled to 720p and looped.")],
    seconds: Annotated[int, Option(min=1, help="The duration, after the warm-up.")] = 600,
    options: Annotated[str, Option(help="More options for `blur`.")] = "",
) -> None:
    """Publish a clip at 30 frames/s to MediaMTX, and blur it from RTSP to a pipe.

    The delay runs from sending a frame to demuxing its blurred copy. The server, the publisher and
    this process share the cores with `blur`; the loop is encoded beforehand, and is not decoded.
    """
    with tempfile.TemporaryDirectory() as name, run_rtsp_server(Path(name)) as port:
        loop_path = _encode_loop(clip, Path(name, "loop.nut"))
        send_times: list[float] = []
        stop_event, address = threading.Event(), f"127.0.0.1:{port}/camera"
        publisher = threading.Thread(
            target=_publish_loop, args=(loop_path, f"rtsp://{address}", send_times, stop_event)
        )
        publisher.start()
        try:
            while len(send_times) < 2 and publisher.is_alive():
                time.sleep(0.01)
            arguments = [f"rtsp://{USER}:{PASSWORD}@{address}", "-o", "-", *shlex.split(options)]
            samples = _measure_blur(arguments, send_times, seconds)
        finally:
            stop_event.set()
            publisher.join()
    table = MarkdownTable(f"`blur` on {clip.name} as RTSP, 720p at {FRAME_RATE} frames/s")
    minutes = itertools.groupby(samples, lambda s: (s.index - samples[0].index) // FRAME_RATE // 60)
    for minute, group in minutes:
        _add_row(table, f"minute {minute + 1}", list(group))
    _add_row(table, "all", samples)
    table.show()


def _add_row(table: MarkdownTable, row: str, samples: list[_Sample]) -> None:
    first, last = samples[0], samples[-1]
    sent_count, delays = last.index - first.index + 1, [1000 * s.delay for s in samples]
    table[row, "frames"], table[row, "dropped"] = sent_count, sent_count - len(samples)
    for column, percentile in (("median", 50), ("99th percentile", 99), ("maximum", 100)):
        table[row, f"{column} delay, ms"] = round(np.percentile(delays, percentile))
    table[row, "peak MB"] = round(max(sample.megabytes for sample in samples))
    table[row, "cores"] = (last.cpu_seconds - first.cpu_seconds) * FRAME_RATE / sent_count


def _encode_loop(clip: Path, path: Path) -> Path:
    """Encode as a camera does: no B-frames, and a keyframe each second. It plays back and forth."""
    with open_video(clip) as video:
        frames = itertools.islice(video.iter_frames(), LOOP_LENGTH // 2)
        images = [cv2.resize(frame.image, (WIDTH, HEIGHT)) for frame in frames]
    with av.open(path, "w") as container:
        options = {"preset": "veryfast", "tune": "zerolatency", "g": str(FRAME_RATE), "b": "4M"}
        stream = container.add_stream("libx264", FRAME_RATE, options, width=WIDTH, height=HEIGHT)
        for index in range(LOOP_LENGTH):
            position = min(index, LOOP_LENGTH - 1 - index)
            image = images[position * len(images) // (LOOP_LENGTH // 2)].copy()
            bits = (index >> np.arange(_BIT_COUNT)) & 1
            image[:_BIT_SIZE, : _BIT_COUNT * _BIT_SIZE] = 255 * bits.repeat(_BIT_SIZE)[:, None]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image)))
        container.mux(stream.encode(None))
    return path


def _read_barcode(image: ndarray) -> int:
    bits = image[_BIT_SIZE // 2, _BIT_SIZE // 2 :: _BIT_SIZE, 1][:_BIT_COUNT] > 127
    return int(bits @ (1 << np.arange(_BIT_COUNT)))


def _publish_loop(path: Path, url: str, send_times: list[float], stop: threading.Event) -> None:
    options = {"rtsp_transport": "tcp"}
    with av.open(path) as source, av.open(url, "w", "rtsp", container_options=options) as server:
        stream = server.add_stream_from_template(source.streams.video[0])
        payloads = [bytes(packet) for packet in source.demux() if packet.size]
        server.start_encoding()
        start_time = time.monotonic()
        for index, payload in enumerate(itertools.cycle(payloads)):
            if stop.wait(start_time + index / FRAME_RATE - time.monotonic()):
                return
            packet = av.Packet(payload)
            packet.stream, packet.time_base = stream, Fraction(1, FRAME_RATE)
            packet.pts = packet.dts = index
            packet.is_keyframe = index % FRAME_RATE == 0
            send_times.append(time.monotonic())
            server.mux(packet)


def _measure_blur(arguments: list[str], send_times: list[float], seconds: int) -> list[_Sample]:
    command, samples = [sys.executable, "-m", "fuseface", "blur", *arguments], []
    with psutil.Popen(command, stdout=subprocess.PIPE, bufsize=0) as process:
        try:
            with av.open(process.stdout, "r", options={"analyzeduration": "1"}) as container:
                first_index = None
                for packet in container.demux(video=0):
                    now = time.monotonic()
                    if first_index is None:
                        first_time, newest = packet.pts * packet.time_base, len(send_times) - 1
                        packet.stream.cctx.thread_count = 1
                        barcode = _read_barcode(packet.decode()[0].to_ndarray(format="rgb24"))
                        first_index = newest - (newest - barcode) % LOOP_LENGTH
                    elapsed = float(packet.pts * packet.time_base - first_time)
                    if elapsed >= WARMUP_SECONDS + seconds:
                        break
                    if elapsed >= WARMUP_SECONDS:
                        index = first_index + round(elapsed * FRAME_RATE)
                        usage = process.memory_info().rss / 1e6, sum(process.cpu_times()[:2])
                        samples.append(_Sample(index, now - send_times[index], *usage))
        finally:
            process.terminate()
            process.communicate()
    return samples
