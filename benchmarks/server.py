"""The throughput of `fuseface serve`, and its behavior under overload, on the loopback."""

import asyncio
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
import psutil
from PIL import Image, ImageOps
from typer import Option

from benchmarks.options import DataDirectory
from fuseface import Detector, detect_files
from fuseface.evaluation.markdown_table import MarkdownTable
from fuseface.formats.image_index import ImageIndex
from fuseface.parallel import get_core_count

HOST = "127.0.0.1"
IMAGE_SIZE = (640, 480)
OVERLOAD_FACTOR = 10
CONNECTIONS_PER_CORE = 4
MAX_CONNECTIONS = 500
MAX_OVERLOAD_REQUESTS = 200_000
TIMEOUT = 120
"""In seconds, for each phase."""

type _Connection = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class _Sample(NamedTuple):
    request: bytes
    expected_record: dict[str, Any]


def server(
    data: DataDirectory,
    images: Annotated[int, Option(min=10, max=2000, help="Images in each round.")] = 300,
    rounds: Annotated[int, Option(min=1, max=20)] = 5,
    seconds: Annotated[int, Option(min=1, max=60, help="The overload's duration.")] = 30,
) -> None:
    """POST /v1/detect against `detect_files` on 640×480 JPEGs, then at ten times its capacity."""
    detector = Detector(threads=1)
    with tempfile.TemporaryDirectory() as directory, _start_server() as (port, process):
        paths = _write_images(ImageIndex(data / "wider").paths, images, Path(directory))
        samples = [
            _Sample(_format_request(path), result.to_json() | {"file": "image.jpg"})
            for path, result in zip(paths, detect_files(paths, detector), strict=True)
        ]
        asyncio.run(_LoadGenerator(port, samples).run_closed_loop(get_core_count()))  # A warm-up.
        rate = _measure_throughput(_LoadGenerator(port, samples), process, paths, detector, rounds)
        _measure_overload(_LoadGenerator(port, samples), process, OVERLOAD_FACTOR * rate, seconds)


def _measure_throughput(
    generator: _LoadGenerator,
    process: psutil.Process,
    paths: list[Path],
    detector: Detector,
    rounds: int,
) -> float:
    """Print the medians of alternating rounds, and return the server's images per second."""
    core_count, costs = get_core_count(), []

    def read_clocks() -> np.ndarray:
        return np.array([time.perf_counter(), time.process_time(), sum(process.cpu_times()[:2])])

    for _ in range(rounds):
        start = read_clocks()
        list(detect_files(paths, detector))
        middle = read_clocks()
        asyncio.run(generator.run_closed_loop(CONNECTIONS_PER_CORE * core_count))
        costs.append(np.array([middle - start, read_clocks() - middle]) / len(paths))
    if generator.counts.keys() != {"200"}:
        raise RuntimeError(f"expected only correct responses, got {generator.counts}")
    (batch_time, batch_cpu, _), (server_time, generator_cpu, server_cpu) = np.moveaxis(costs, 0, 2)
    rows = {
        "detect_files": (batch_time, batch_cpu),
        "server and generator": (server_time, server_cpu + generator_cpu),
        "server": (server_time - generator_cpu / core_count, server_cpu),
    }
    table = MarkdownTable(f"Throughput on {core_count} cores, median of {rounds} rounds")
    for row, (wall_time, cpu_time) in rows.items():
        table[row, "images/s"] = np.median(1 / wall_time)
        table[row, "% of detect_files"] = 100 * np.median(batch_time / wall_time)
        table[row, "CPU ms/image"] = 1000 * np.median(cpu_time)
    return table.show()["server", "images/s"]


def _measure_overload(
    generator: _LoadGenerator, process: psutil.Process, rate: float, seconds: int
) -> None:
    table = MarkdownTable(f"Overload at {rate:,.0f} requests/s, in consecutive thirds")

    async def run_thirds() -> None:
        for row in ("first", "second", "third"):
            generator.counts.clear()
            generator.latencies.clear()
            count = min(round(rate * seconds), MAX_OVERLOAD_REQUESTS) // 3
            start_time, peak_bytes = time.perf_counter(), 0
            task = asyncio.create_task(generator.run_open_loop(rate, count))
            while not task.done():
                peak_bytes = max(peak_bytes, process.memory_info().rss)
                await asyncio.wait([task], timeout=0.1)
            task.result()
            table[row, "requests/s"] = round(count / (time.perf_counter() - start_time))
            for outcome in ("200", "503", "wrong"):
                table[row, outcome] = generator.counts[outcome]
            for outcome, latencies in sorted(generator.latencies.items()):
                table[row, f"{outcome}, p99 ms"] = round(1000 * np.percentile(latencies, 99))
            table[row, "peak MB"] = round(peak_bytes / 1e6)

    asyncio.run(run_thirds())
    table.show()


@dataclass
class _LoadGenerator:
    """Sends prepared requests over keep-alive connections, and checks every response."""

    port: int
    samples: list[_Sample]
    counts: Counter[str] = field(default_factory=Counter)
    """By outcome: "200" with the expected record, "503", or "wrong" for anything else."""
    latencies: dict[str, list[float]] = field(default_factory=dict)
    _idle_connections: list[_Connection] = field(default_factory=list)

    async def run_closed_loop(self, concurrency: int) -> None:
        """Send each sample once, with `concurrency` requests in progress."""
        await self._send_requests(len(self.samples), concurrency, 0)

    async def run_open_loop(self, rate: float, count: int) -> None:
        """Start `count` requests at `rate` per second, up to `MAX_CONNECTIONS` at once."""
        await self._send_requests(count, MAX_CONNECTIONS, 1 / rate)

    async def _send_requests(self, count: int, concurrency: int, interval: float) -> None:
        semaphore, start_time = asyncio.Semaphore(concurrency), time.perf_counter()
        async with asyncio.timeout(TIMEOUT), asyncio.TaskGroup() as group:
            for index in range(count):
                if (delay := start_time + index * interval - time.perf_counter()) > 0:
                    await asyncio.sleep(delay)
                await semaphore.acquire()
                task = group.create_task(self._send(self.samples[index % len(self.samples)]))
                task.add_done_callback(lambda _: semaphore.release())
        while self._idle_connections:
            self._idle_connections.pop()[1].close()

    async def _send(self, sample: _Sample) -> None:
        start_time = time.perf_counter()
        reader, writer = await self._get_connection()
        try:
            writer.write(sample.request)
            head = (await reader.readuntil(b"\r\n\r\n")).decode()
            body = await reader.readexactly(int(re.findall(r"content-length: (\d+)", head)[0]))
        except ConnectionError, asyncio.IncompleteReadError:
            writer.close()
            self.counts["wrong"] += 1
            return
        self._idle_connections.append((reader, writer))
        status = head.split()[1]
        is_correct = json.loads(body) == sample.expected_record if status == "200" else False
        outcome = status if is_correct or status == "503" else "wrong"
        self.counts[outcome] += 1
        self.latencies.setdefault(outcome, []).append(time.perf_counter() - start_time)

    async def _get_connection(self) -> _Connection:
        if self._idle_connections:  # The oldest, so that none reaches the keep-alive timeout.
            return self._idle_connections.pop(0)
        return await asyncio.open_connection(HOST, self.port)


@contextmanager
def _start_server() -> Iterator[tuple[int, psutil.Process]]:
    command = [sys.executable, "-m", "fuseface", "serve", "--host", HOST, "--port", "0"]
    environment = {name: value for name, value in os.environ.items() if name != "FUSEFACE_TOKEN"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            assert process.stdout
            yield int(process.stdout.readline().rpartition(":")[2]), psutil.Process(process.pid)
        finally:
            process.terminate()


def _write_images(sources: list[Path], count: int, directory: Path) -> list[Path]:
    paths = []
    for index, source in enumerate(sources[:: max(len(sources) // count, 1)][:count]):
        paths.append(directory / f"{index}.jpg")
        with Image.open(source) as image:
            ImageOps.fit(image.convert("RGB"), IMAGE_SIZE).save(paths[-1], quality=90)
    return paths


def _format_request(path: Path) -> bytes:
    content = path.read_bytes()
    head = f"POST /v1/detect HTTP/1.1\r\nHost: {HOST}\r\nContent-Length: {len(content)}\r\n\r\n"
    return head.encode() + content
