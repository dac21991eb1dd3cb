"""The commands that process images and videos: detect, blur and crop."""

import sys
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Literal

from typer import Context, Option

from fuseface.batch.crop_names import DEFAULT_NAME
from fuseface.batch.face_source import DetectorOptions, ResultFileSource
from fuseface.batch.inputs import Inputs
from fuseface.batch.jobs import BlurJob, CropJob, DetectJob, parse_output_format
from fuseface.batch.outputs import export_to_path, export_to_stream
from fuseface.batch.runner import BatchRunner
from fuseface.cli import options
from fuseface.cli.live import Delay, Live, Reconnect
from fuseface.cli.reporting import report_run
from fuseface.cli.standard_streams import STANDARD_STREAM, get_output_stream, open_inputs
from fuseface.detection.detector import DEFAULT_THRESHOLD
from fuseface.editing.cropping import CROP_MARGIN, PORTRAIT_EYE_LINE, Cropper, Selection, parse_size
from fuseface.editing.masks import Cover, Shape
from fuseface.editing.redaction import (
    BLUR_FEATHER,
    BLUR_MARGIN,
    Redactor,
    Style,
)
from fuseface.errors import UsageError
from fuseface.media.file_types import IMAGE_FORMATS, VIDEO_FORMATS
from fuseface.media.image_reader import MAX_PIXELS
from fuseface.media.image_writer import MAX_DPI
from fuseface.media.live_source import LIVE_DELAY, RECONNECT_TIMEOUT

Format = Literal["table", "jsonl", "csv", "coco", "yolo", "voc", "fddb", "wider", "xmp"]


def detect(
    context: Context,
    paths: options.Paths,
    format: Annotated[
        Format | None,
        Option(
            metavar="NAME",
            help="table, jsonl, csv, coco, yolo, voc, fddb, wider or xmp.",
            show_default="table on a terminal, otherwise jsonl",
        ),
    ] = None,
    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            help="The result file; a directory for yolo, voc, wider and xmp.",
            show_default="standard output; for xmp, beside each photo",
        ),
    ] = None,
    draw: Annotated[
        Path | None, Option(file_okay=False, help="Save copies with the detections drawn.")
    ] = None,
    region_name: Annotated[
        str | None, Option(metavar="TEXT", help="The name of each new xmp region.")
    ] = None,
    model: options.Model = "fast",
    threshold: options.Threshold = DEFAULT_THRESHOLD,
    min_face: options.MinFace = None,
    scan: options.Scan = "guided",
    device: options.Device = None,
    max_pixels: options.MaxPixels = MAX_PIXELS,
    threads: options.Threads = None,
    resume: options.Resume = False,
    overwrite: options.Overwrite = False,
    keep_partial: options.KeepPartial = False,
    list_skipped: options.ListSkipped = False,
    ray: options.Ray = None,
    live: Live = None,
    delay: Delay = LIVE_DELAY,
    reconnect: Reconnect = RECONNECT_TIMEOUT,
) -> None:
    """Detect the faces in images and videos.

    Example: fuseface detect holiday/ -o faces.jsonl --draw drawn/
    """
    inputs = open_inputs(context, paths)
    if region_name and format != "xmp":
        raise UsageError("`region_name` needs `format` xmp")
    job = DetectJob(draw and _parse_output_path(draw, "--draw"), keep_partial)
    detector_options = DetectorOptions(
        model, threshold, min_face, device, scan, max_pixels=max_pixels
    )
    runner = BatchRunner(job, inputs, detector_options, None, resume, overwrite, threads, ray)
    with report_run(runner, "found", list_skipped, print_summary=not inputs.is_single_file):
        if format == "xmp":
            from fuseface.batch.sidecars import SidecarSink  # Only this format needs lxml.

            sink = SidecarSink(runner, output and _parse_output_path(output, "-o"), region_name)
            deque(runner.iter_results(sink), maxlen=0)
        elif output and output != STANDARD_STREAM:
            default_format = "csv" if output.suffix.lower() == ".csv" else "jsonl"
            export_to_path(runner, format or default_format, output)
        else:
            default_format = "table" if sys.stdout.isatty() else "jsonl"
            export_to_stream(runner, format or default_format, sys.stdout)


def blur(
    context: Context,
    paths: options.Paths,
    output: Annotated[
        Path,
        Option("--output", "-o", help="A directory; for one input, a file in any format or -."),
    ],
    format: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="With -o -, a format such as png or mkv.",
            show_default="the input's",
        ),
    ] = None,
    style: Annotated[Style, Option(metavar="NAME", help="blur, pixelate or fill.")] = "blur",
    shape: Annotated[Shape, Option(help="The redacted region.")] = "ellipse",
    margin: options.Margin = BLUR_MARGIN,
    cover: Annotated[Cover, Option(help="head includes the hair and the ears.")] = "face",
    feather: Annotated[
        float | None,
        Option(
            metavar="FRACTION",
            help="The width of the soft edge, relative to the face's size.",
            show_default=f"{BLUR_FEATHER}; for fill, 0",
        ),
    ] = None,
    overlay: Annotated[
        Path | None, Option(metavar="IMAGE", help="Paste an image over each redacted face.")
    ] = None,
    masks: Annotated[
        Path | None, Option(file_okay=False, help="Save each input's redaction mask.")
    ] = None,
    keep_metadata: Annotated[
        bool,
        Option("--keep-metadata", help="Keep an image's time, location, camera and captions."),
    ] = False,
    audio: Annotated[bool, Option(help="Keep a video's audio.")] = True,
    start: Annotated[
        str | None, Option(metavar="TIME", help="Keep a video from here: seconds or HH:MM:SS.")
    ] = None,
    end: Annotated[str | None, Option(metavar="TIME", help="Keep a video up to here.")] = None,
    copy_other_files: options.CopyOtherFiles = False,
    review: Annotated[
        Path | None,
        Option(file_okay=False, help="Save contact sheets, and a result file to edit."),
    ] = None,
    faces: options.Faces = None,
    classes: options.FaceClasses = None,
    model: options.Model = "fast",
    threshold: options.BlurThreshold = None,
    min_face: options.MinFace = None,
    scan: options.Scan = "guided",
    device: options.Device = None,
    max_pixels: options.MaxPixels = MAX_PIXELS,
    threads: options.Threads = None,
    resume: options.Resume = False,
    overwrite: options.Overwrite = False,
    keep_partial: options.KeepPartial = False,
    list_skipped: options.ListSkipped = False,
    ray: options.Ray = None,
    live: Live = None,
    delay: Delay = LIVE_DELAY,
    reconnect: Reconnect = RECONNECT_TIMEOUT,
) -> None:
    """Redact the faces in images and videos, and remove their metadata.

    No detector finds every face, so check what you publish.

    Example: fuseface blur holiday/ -o blurred/ --review review/
    """
    inputs = open_inputs(context, paths, copy_other_files)
    if copy_other_files and inputs.is_single_file:
        raise UsageError("`copy_other_files` needs a directory or several files as its input")
    stream = get_output_stream(context, inputs, output)
    if format and not stream:
        raise UsageError("`format` is for `-o -`; the suffix of `output` selects a file's format")
    if format:
        output = output.with_suffix(parse_output_format(format, next(iter(inputs))))
    detector_options = DetectorOptions.for_redaction(
        threshold,
        threads=1,
        model=model,
        min_face=min_face,
        device=device,
        scan=scan,
        max_pixels=max_pixels,
    )
    with _translate_option_errors():
        redactor = Redactor(style, shape, margin, cover, feather, overlay and overlay.absolute())
    job = BlurJob(
        output.absolute(),
        bool(stream) or _is_single_output_file(inputs, output),
        redactor,
        keep_metadata,
        audio,
        keep_partial,
        keep_layout=copy_other_files,
        masks=masks and _parse_output_path(masks, "--masks"),
        start=start,
        end=end,
    )
    review = review and _parse_output_path(review, "--review")
    result_file = _read_faces(faces, classes, inputs)
    runner = BatchRunner(
        job,
        inputs,
        detector_options,
        result_file,
        resume,
        overwrite,
        threads,
        ray,
        output_stream=stream,
    )
    with report_run(runner, "redacted", list_skipped):
        if review:
            from fuseface.batch.review import run_with_review

            run_with_review(runner, review)
        else:
            deque(runner.iter_results(), maxlen=0)
        if copy_other_files:
            from fuseface.batch import other_files

            other_files.copy_other_files(runner, job.output)


def crop(
    context: Context,
    paths: options.Paths,
    output: Annotated[
        Path, Option("--output", "-o", file_okay=False, help="A directory, or - for one face.")
    ],
    select: Annotated[
        Selection, Option(metavar="NAME", help="The faces to crop: all, largest or central.")
    ] = "all",
    margin: options.Margin = CROP_MARGIN,
    size: Annotated[
        str | None, Option(metavar="WxH", help="In pixels, such as 400x500, or a square's side.")
    ] = None,
    align: Annotated[
        bool, Option("--align", help="Align each face to the 112 px recognition template.")
    ] = False,
    face_height: Annotated[
        float | None,
        Option(metavar="FRACTION", help="Forehead to chin, relative to the crop's height."),
    ] = None,
    eye_line: Annotated[
        float | None,
        Option(
            metavar="FRACTION",
            help="The eyes' distance from the top, relative to the crop's height.",
            show_default=f"{PORTRAIT_EYE_LINE} with --face-height",
        ),
    ] = None,
    level: Annotated[bool, Option("--level", help="Rotate so that the eyes are level.")] = False,
    pad: Annotated[
        bool, Option("--pad", help="Pad with black instead of staying inside the photo.")
    ] = False,
    dpi: Annotated[int | None, Option(min=1, max=MAX_DPI, help="The print resolution.")] = None,
    name: Annotated[
        str | None,
        Option(
            metavar="TEMPLATE",
            help="The file name. A suffix .jpg, .png or .webp selects the format.",
            show_default=DEFAULT_NAME,
        ),
    ] = None,
    faces: options.Faces = None,
    classes: options.FaceClasses = None,
    model: options.Model = "fast",
    threshold: options.Threshold = DEFAULT_THRESHOLD,
    min_face: options.MinFace = None,
    scan: options.Scan = "guided",
    device: options.Device = None,
    max_pixels: options.MaxPixels = MAX_PIXELS,
    threads: options.Threads = None,
    resume: options.Resume = False,
    overwrite: options.Overwrite = False,
    keep_partial: options.KeepPartial = False,
    list_skipped: options.ListSkipped = False,
    ray: options.Ray = None,
    live: Live = None,
    delay: Delay = LIVE_DELAY,
    reconnect: Reconnect = RECONNECT_TIMEOUT,
) -> None:
    """Save each face of an image, and the best frame of each track of a video.

    Example: fuseface crop portraits/ -o faces/ --select largest --align
    """
    with _translate_option_errors():
        crop_size = None if size is None else parse_size(size)
        cropper = Cropper(select, margin, crop_size, align, face_height, eye_line, level, pad)
    inputs = open_inputs(context, paths)
    stream = get_output_stream(context, inputs, output)
    job = CropJob(output.absolute(), cropper, keep_partial, name, dpi)
    detector_options = DetectorOptions(
        model, threshold, min_face, device, scan, max_pixels=max_pixels
    )
    result_file = _read_faces(faces, classes, inputs)
    runner = BatchRunner(
        job,
        inputs,
        detector_options,
        result_file,
        resume,
        overwrite,
        threads,
        ray,
        output_stream=stream,
    )
    with report_run(runner, "cropped", list_skipped):
        deque(runner.iter_results(), maxlen=0)


def _read_faces(
    path: Path | None, classes: list[str] | None, inputs: Inputs
) -> ResultFileSource | None:
    if classes and not path:
        raise UsageError("`classes` selects among the labels of `faces`, which is not set")
    return (
        ResultFileSource.from_path(path, Path(inputs.root or ""), classes or ()) if path else None
    )


@contextmanager
def _translate_option_errors() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise UsageError(str(error)) from None


def _parse_output_path(path: Path, flag: str) -> Path:
    if path == STANDARD_STREAM:
        raise UsageError(f"{flag} expects a directory, got '-'")
    return path.absolute()


def _is_single_output_file(inputs: Inputs, output: Path) -> bool:
    """Return whether `output` names a file for the only input, instead of a directory."""
    suffix = output.suffix.lower()
    is_media_suffix = suffix in IMAGE_FORMATS or suffix in VIDEO_FORMATS
    if output.is_dir() or not (is_media_suffix or (inputs.is_single_file and suffix[1:].isalpha())):
        return False
    if not inputs.is_single_file:
        raise UsageError(f"{output} is one file; expected a directory for several inputs")
    input_file = next(iter(inputs))
    suffixes = input_file.output_formats
    if suffix not in suffixes and not input_file.error:
        raise UsageError(f"cannot write {output}; expected a directory, or {' '.join(suffixes)}")
    if inputs.contains_file(output):
        raise UsageError(f"{output} is the input, which is never overwritten")
    return True
