"""`fuseface review`: its ranking on WIDER dev, and its responsiveness and memory in Chromium."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle, islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import av
import numpy as np
from numpy import ndarray
from typer import Option

from benchmarks.coverage import get_covered_mask
from benchmarks.datasets import load_wider_dev
from benchmarks.options import DataDirectory
from fuseface import BLUR_THRESHOLD, Detector, detect_files
from fuseface.evaluation.markdown_table import MarkdownTable
from fuseface.formats.matlab import read_wider_val
from fuseface.web.editor.ranking import CANDIDATE_MODEL, CANDIDATE_THRESHOLD, compute_risk

if TYPE_CHECKING:
    import psutil
    from playwright.sync_api import Page

REPORTED_FRACTIONS = (0.05, 0.1, 0.2, 0.5)
STEP_COUNT = 40
VIEWING_SECONDS = 0.5
"""The pause between two steps, in which the page prefetches."""
BROWSER_STARTUP_SECONDS = 3
"""Chromium keeps a core busy for about two seconds after its launch, which is not timed."""
CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
# Playwright's own wait polls only twice a second.
_WAIT_FOR_IMAGE = """async () => {
    const deadline = performance.now() + 60_000;
    while (!document.querySelector("#canvas[aria-label^=Redacted]")) {
        if (performance.now() > deadline) throw new Error("no image appeared within 60 s");
        await new Promise((resolve) => setTimeout(resolve, 20));
    }
    await new Promise(requestAnimationFrame);
}"""
# Each returns the milliseconds until the result has been drawn.
_MEASURE_KEY = """async (key) => {
    const { state } = await import("/static/state.js");
    const start = performance.now();
    document.body.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
    do await new Promise(requestAnimationFrame);
    while (state.frame?.index !== state.frameIndex || state.pendingWriteCount);
    await new Promise(requestAnimationFrame);
    return performance.now() - start;
}"""
_MEASURE_SEEK = """async (fraction) => {
    const { getCurrentFile } = await import("/static/state.js");
    const { seekFrame } = await import("/static/navigation.js");
    const start = performance.now();
    await seekFrame(Math.floor(fraction * getCurrentFile().frame_count));
    await new Promise(requestAnimationFrame);
    return performance.now() - start;
}"""


def review(
    data: DataDirectory,
    clip: Annotated[Path | None, Option(exists=True, help="A 1080p clip to loop.")] = None,
    image_count: Annotated[int | None, Option(help="Rank only this many dev images.")] = None,
    photo_count: Annotated[int, Option(help="The size of the timed directory.")] = 2000,
    minutes: Annotated[float, Option(help="The length of the timed video.")] = 10,
    timeout: Annotated[float, Option(help="Seconds to wait for detection to finish.")] = 3600,
    plot: Annotated[Path | None, Option(help="Save the ranking curves.")] = None,
) -> None:
    """Measure how soon the ranking reaches missed faces, and the page's latency and memory."""
    if image_count != 0:
        _report_ranking(_compute_curves(data, image_count), plot)
    table = MarkdownTable("Responsiveness and memory of `review`")
    with tempfile.TemporaryDirectory() as name:
        if photo_count:
            directory = Path(name, "photos")
            directory.mkdir()
            paths = cycle(record.path for record in load_wider_dev(data).records)
            for index, path in enumerate(islice(paths, photo_count)):
                shutil.copyfile(path, directory / f"{index:05}.jpg")
            _measure_review(table, f"{photo_count:,} photos", directory, timeout)
        if clip:
            video = _loop_clip(clip, Path(name, "video.mp4"), 60 * minutes)
            _measure_review(table, f"{minutes:g} min of video", video, timeout)
    if table:
        table.show()


def _compute_curves(data: Path, image_count: int | None) -> dict[str, ndarray]:
    """Return, for each order, the number of missed medium faces in its first 1, 2, ... images."""
    records = load_wider_dev(data).subsample(image_count).records
    medium_masks = read_wider_val(data / "wider")[1]["medium"]
    paths = [record.path for record in records]
    results = list(detect_files(paths, Detector(threshold=BLUR_THRESHOLD, threads=1)))
    candidates = detect_files(paths, Detector(CANDIDATE_MODEL, CANDIDATE_THRESHOLD, threads=1))
    rows = []
    for record, result, candidate_result in zip(records, results, candidates, strict=True):
        if error := result.error or candidate_result.error:
            raise RuntimeError(f"{result.file}: {error}")
        faces, size = result.faces, (result.width, result.height)
        is_covered = get_covered_mask(record.boxes[medium_masks[record.name]], faces.boxes, *size)
        risk = compute_risk(faces, candidate_result.faces, *size)
        rows.append(((~is_covered).sum(), risk, len(faces)))
    missed_counts, risks, face_counts = np.array(rows).T
    keys = {"Risk": risks, "Face count": face_counts, "Best possible": missed_counts}
    return {
        name: missed_counts[np.argsort(-key, kind="stable")].cumsum() for name, key in keys.items()
    }


def _report_ranking(curves: dict[str, ndarray], plot: Path | None) -> None:
    image_count, missed_count = len(curves["Risk"]), int(curves["Risk"][-1])
    title = f"{missed_count} missed medium faces in {image_count} images of WIDER dev"
    table = MarkdownTable(f"{title}: % reached")
    percentages = {name: np.append(0, 100 * c / max(missed_count, 1)) for name, c in curves.items()}
    for name, curve in percentages.items():
        for fraction in REPORTED_FRACTIONS:
            table[name, f"first {fraction:.0%}"] = curve[int(fraction * image_count)]
    table.show()
    if plot:
        from matplotlib.figure import Figure

        figure = Figure(figsize=(6, 4), layout="constrained")
        axes = figure.subplots()
        for (name, curve), style in zip(percentages.items(), ("-", "--", ":"), strict=True):
            axes.plot(np.linspace(0, 100, image_count + 1), curve, style, label=name)
        axes.set(title=title, xlabel="Images reviewed, %", ylabel="Missed faces reached, %")
        axes.set(xlim=(0, 100), ylim=(0, 101))
        axes.grid(alpha=0.3)
        axes.legend(loc="lower right")
        figure.savefig(plot, dpi=120)


def _loop_clip(clip: Path, path: Path, seconds: float) -> Path:
    """Repeat the clip's video packets, without encoding, until `seconds` have passed."""
    with av.open(path, "w") as output:
        stream, offset, elapsed_seconds = None, 0, 0.0
        while elapsed_seconds < seconds:
            with av.open(clip) as source:
                source_stream = source.streams.video[0]
                stream = stream or output.add_stream_from_template(source_stream)
                packets = [packet for packet in source.demux(source_stream) if packet.size]
                duration = sum(packet.duration for packet in packets)
                for packet in packets:
                    packet.pts, packet.dts = packet.pts + offset, packet.dts + offset
                    packet.stream = stream
                    output.mux(packet)
                offset += duration
                elapsed_seconds = float(offset * source_stream.time_base)
    return path


@contextmanager
def _open_page(path: Path) -> Iterator[tuple[Page, psutil.Process, float]]:
    """Yield the page, the server, and the seconds from its start until the first image showed."""
    import psutil
    from playwright.sync_api import sync_playwright

    command = [
        sys.executable,
        "-m",
        "fuseface",
        "review",
        path,
        "-o",
        f"{path}-out",
        "--no-browser",
    ]
    environment = os.environ | {"FUSEFACE_STATE_DIR": str(path.with_name("state"))}
    with sync_playwright() as playwright:
        executable = shutil.which("chromium")
        browser = playwright.chromium.launch(executable_path=executable, args=CHROMIUM_FLAGS)
        page = browser.new_page(viewport={"width": 1440, "height": 900})
        time.sleep(BROWSER_STARTUP_SECONDS)
        start = time.perf_counter()
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, text=True, env=environment
        ) as server:
            try:
                page.goto(server.stdout.readline().strip())
                page.evaluate(_WAIT_FOR_IMAGE)
                yield page, psutil.Process(server.pid), time.perf_counter() - start
            finally:
                server.terminate()


def _measure_review(table: MarkdownTable, column: str, path: Path, timeout: float) -> None:
    def measure_latency(row: str, script: str, arguments: list[str] | list[float]) -> None:
        milliseconds = []
        for argument in arguments:
            time.sleep(VIEWING_SECONDS)
            milliseconds.append(page.evaluate(script, argument))
        table[f"{row}, median ms", column] = round(np.median(milliseconds))
        table[f"{row}, 95th percentile ms", column] = round(np.percentile(milliseconds, 95))

    def get_server_megabytes() -> int:
        return round(server.memory_info().rss / 1e6)

    next_keys = ["j" if path.is_dir() else "ArrowRight"] * STEP_COUNT
    with _open_page(path) as (page, server, startup_seconds):
        start = time.perf_counter()
        table["Command start to first image, s", column] = startup_seconds
        measure_latency("Next photo or frame during detection", _MEASURE_KEY, next_keys)
        megabytes = [get_server_megabytes()]
        while not (is_finished := page.inner_text("#analysis-status") == "Riskiest first"):
            if time.perf_counter() - start > timeout:
                break
            time.sleep(1)
            megabytes.append(get_server_megabytes())
        table["Detection and ranking, s", column] = round(time.perf_counter() - start)
        for number, quarter in enumerate(np.array_split(megabytes, min(4, len(megabytes))), 1):
            table[f"Server's peak in quarter {number} of it, MB", column] = int(quarter.max())
        if not is_finished:
            return

        if path.is_dir():
            page.locator("#file-list").evaluate("list => list.scrollTop = 0")
            page.locator("#file-list [aria-posinset='1'] button").click()
        measure_latency("Next photo or frame afterwards", _MEASURE_KEY, next_keys)
        if not path.is_dir():
            fractions = np.random.default_rng(0).random(STEP_COUNT // 2).tolist()
            measure_latency("Seek", _MEASURE_SEEK, fractions)
        page.evaluate(_MEASURE_KEY, "p")
        measure_latency("Keep or cover, saved and shown", _MEASURE_KEY, ["v", "c"] * 5)
        table["Server at the end, MB", column] = get_server_megabytes()
        heap_size = page.context.new_cdp_session(page).send("Runtime.getHeapUsage")["usedSize"]
        table["Page's JavaScript heap at the end, MB", column] = round(heap_size / 1e6)
