"""The `review` command. FastAPI is imported only when it runs."""

import os
import threading
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fuseface.batch.face_source import DetectorOptions
from fuseface.cli import options
from fuseface.cli.reporting import print_message
from fuseface.editing.redaction import BLUR_THRESHOLD, VIDEO_BLUR_THRESHOLD
from fuseface.errors import UsageError
from fuseface.parallel import disable_opencv_threads

LOOPBACK_ADDRESS = "127.0.0.1"


def review(
    paths: Annotated[list[str], Argument(metavar="PATH", help="Images, videos and directories.")],
    output: Annotated[
        Path, Option("--output", "-o", file_okay=False, help="The directory to export to.")
    ],
    faces: Annotated[
        Path | None,
        Option(
            dir_okay=False,
            help="The JSON Lines result file to read, and to save edits to.",
            show_default="OUTPUT.faces.jsonl",
        ),
    ] = None,
    port: Annotated[
        int, Option(min=0, max=65535, help="The port to listen on.", show_default="a free port")
    ] = 0,
    browser: Annotated[bool, Option(help="Open the page in the default browser.")] = True,
    model: options.Model = "fast",
    threshold: options.BlurThreshold = None,
    min_face: options.MinFace = None,
    device: options.Device = None,
    threads: options.Threads = None,
) -> None:
    """Check and correct a redaction in the browser, then export it.

    Edits are saved as they are made. Run the same command again to continue.

    Example: fuseface review holiday/ -o blurred/
    """
    import webbrowser

    from fuseface.web.editor.lifecycle import open_review
    from fuseface.web.editor.session import ReviewOptions
    from fuseface.web.server import bind_socket, run_server

    for path in paths:
        if not os.path.lexists(path):
            raise UsageError(f"{path}: no such file or directory")
    if output == Path("-"):
        raise UsageError("-o expects a directory, got '-'")
    output_directory = Path(os.path.abspath(output))  # noqa: PTH100  It also collapses "..".
    result_path = _get_result_path(faces, output_directory)
    image_threshold, video_threshold = (
        (BLUR_THRESHOLD, VIDEO_BLUR_THRESHOLD) if threshold is None else (threshold, None)
    )
    detector_options = DetectorOptions(
        model, image_threshold, min_face, device, video_threshold=video_threshold
    )
    review_options = ReviewOptions(paths, output_directory, result_path, detector_options, threads)
    with (
        bind_socket(LOOPBACK_ADDRESS, port) as listener,
        disable_opencv_threads(),
        open_review(review_options) as running,
    ):
        origin = f"http://{LOOPBACK_ADDRESS}:{listener.getsockname()[1]}"
        print(f"{origin}/#token={running.token}", flush=True)
        print_message(f"Edits are saved to {result_path}. Press Ctrl+C to stop.")
        if browser:  # Opening some browsers blocks until they exit.
            url = f"{origin}/#launch={running.launch_code}"
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
        from fuseface.web.review import create_review_app  # Detection and the browser start first.

        run_server(create_review_app(running), listener)


def _get_result_path(faces: Path | None, output_directory: Path) -> Path:
    """By default it is beside the output directory, so that it is not published with it."""
    path = (faces or Path(f"{output_directory}.faces.jsonl")).resolve()
    if path.suffix.lower() != ".jsonl":
        raise UsageError(f"expected `faces` to be a .jsonl file, got {faces}")
    return path
