"""`blur` on video: its time, and whether it covers the faces that SCRFD-2.5G detects."""

import tempfile
from pathlib import Path
from typing import Annotated

import av
from PIL import Image
from typer import Argument, Option

from benchmarks.baselines import SCRFD_2_5G_FILE, Scrfd, ScrfdOnnxRuntime
from benchmarks.commands import (
    FUSEFACE,
    Command,
    compare_commands,
    make_workload_command,
    measure_command,
    print_costs,
)
from benchmarks.coverage import get_covered_mask
from benchmarks.options import BaselineDirectory, DefaceProgram
from benchmarks.workloads import transcode_video
from fuseface import Detector, blur, crop, detect_video, draw
from fuseface.editing.redaction import VIDEO_BLUR_THRESHOLD
from fuseface.evaluation.markdown_table import MarkdownTable
from fuseface.formats.image_index import find_files
from fuseface.media.file_types import VIDEO_FORMATS
from fuseface.parallel import get_core_count

REFERENCE_THRESHOLD = 0.6
"""The score at which SCRFD's detections serve as ground truth."""


def videos(
    clips: Annotated[Path, Argument(exists=True, help="A directory of videos.")],
    baselines: BaselineDirectory,
    timed: Annotated[str, Option(help="The clip to time.")] = "street_crowd_1080p.mp4",
    deface: DefaceProgram = None,
    misses: Annotated[Path | None, Option(help="Save each uncovered face here.")] = None,
    rounds: Annotated[int, Option(min=0, help="Timing rounds; 0 measures only coverage.")] = 3,
    coverage: Annotated[bool, Option(help="Measure coverage.")] = True,
    model: Annotated[str, Option(help="For coverage.")] = "fast",
    threshold: Annotated[float, Option(help="For coverage.")] = VIDEO_BLUR_THRESHOLD,
) -> None:
    """Time `blur` on one clip, and count the faces that it covers in all of them."""
    if rounds:
        _time_commands(clips / timed, deface, rounds)
    if not coverage:
        return
    detector = Detector(model, threshold, threads=1)
    reference = ScrfdOnnxRuntime(baselines / SCRFD_2_5G_FILE, REFERENCE_THRESHOLD, get_core_count())
    table = MarkdownTable("Faces that SCRFD-2.5G detects, and `blur` covers", decimals=2)
    counts = {
        clip.name: _count_covered_faces(clip, detector, reference, misses)
        for clip in find_files(clips, VIDEO_FORMATS)
    }
    counts["all"] = tuple(map(sum, zip(*counts.values(), strict=True)))
    for row, (face_count, covered_count) in counts.items():
        table[row, "detected"], table[row, "covered"] = face_count, covered_count
        if face_count:
            table[row, "%"] = 100 * covered_count / face_count
    table.show()


def _time_commands(source: Path, deface: Path | None, rounds: int) -> None:
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        output_options = ["-o", directory / "blurred.mp4", "--overwrite"]
        commands: dict[str, Command] = {
            "fuseface blur": [FUSEFACE, "blur", source, *output_options],
            "transcoding alone": make_workload_command(
                transcode_video, source, directory / "transcoded.mp4"
            ),
        }
        if deface:
            commands["deface"] = [deface, source, "-o", directory / "deface.mp4"]
        costs = compare_commands(commands, rounds)
        long_clip = _repeat_video(source, directory / "long.mp4", 10)
        command = [FUSEFACE, "blur", long_clip, *output_options]
        costs["fuseface blur, ten times as long"] = measure_command(command)
    print_costs(f"Whole commands on {source.name}", costs)


def _repeat_video(source: Path, destination: Path, count: int) -> Path:
    with av.open(source) as demuxer, av.open(destination, "w") as muxer:
        input_stream = demuxer.streams.video[0]
        output_stream = muxer.add_stream_from_template(input_stream)
        for index in range(count):
            demuxer.seek(0)
            for packet in demuxer.demux(input_stream):
                if packet.size:
                    packet.pts += index * input_stream.duration
                    packet.dts += index * input_stream.duration
                    packet.stream = output_stream
                    muxer.mux(packet)
    return destination


def _count_covered_faces(
    clip: Path, detector: Detector, reference: Scrfd, miss_directory: Path | None
) -> tuple[int, int]:
    """Return the number of `reference`'s detections in all frames, and how many are covered."""
    face_count, covered_count = 0, 0
    for frame, faces in detect_video(clip, detector):
        image = frame.image
        expected = reference(image)
        is_covered = get_covered_mask(expected.boxes, faces.boxes, *image.shape[1::-1])
        face_count += len(expected)
        covered_count += int(is_covered.sum())
        if miss_directory and not is_covered.all():
            miss_directory.mkdir(parents=True, exist_ok=True)
            missed = expected[~is_covered]
            crops = crop(draw(blur(image, faces), missed), missed, margin=1, size=192)
            for index, pixels in enumerate(crops):
                path = miss_directory / f"{clip.stem}-{frame.index}-{index}.png"
                Image.fromarray(pixels).save(path)
    return face_count, covered_count
