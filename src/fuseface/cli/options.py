"""The options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fuseface.detection import detector
from fuseface.editing.redaction import BLUR_THRESHOLD, VIDEO_BLUR_THRESHOLD
from fuseface.media.image_reader import MAX_PIXELS

_DETECTOR, _BATCH = "Detector", "Batch"

Paths = Annotated[
    list[str],
    Argument(
        metavar="PATH",
        help="Images, videos and directories; or -, camera:0, or an RTSP or HTTP URL.",
    ),
]
Model = Annotated[
    str,
    Option(
        metavar="MODEL", help="fast, accurate, paper, or a model file.", rich_help_panel=_DETECTOR
    ),
]
Threshold = Annotated[
    float,
    Option(min=0, max=1, metavar="SCORE", help="The minimum score.", rich_help_panel=_DETECTOR),
]
BlurThreshold = Annotated[
    float | None,
    Option(
        min=0,
        max=1,
        metavar="SCORE",
        help="The minimum score.",
        show_default=f"{BLUR_THRESHOLD}; in a video, {VIDEO_BLUR_THRESHOLD}",
        rich_help_panel=_DETECTOR,
    ),
]
MinFace = Annotated[
    float | None,
    Option(
        min=detector.MIN_FACE_LIMIT,
        metavar="PX",
        help="The minimum face size. Raising it saves time.",
        show_default="24 px or less",
        rich_help_panel=_DETECTOR,
    ),
]
Device = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="An ONNX Runtime provider, such as cuda.",
        show_default="cpu; for paper, cuda if available",
        rich_help_panel=_DETECTOR,
    ),
]
Scan = Annotated[
    detector.Scan,
    Option(
        help="dense is the paper model's sliding window, which takes minutes.",
        rich_help_panel=_DETECTOR,
    ),
]
MaxPixels = Annotated[
    int,
    Option(
        min=1,
        max=MAX_PIXELS,
        help="Reject an image or a video with a larger width × height.",
        rich_help_panel=_DETECTOR,
    ),
]
Threads = Annotated[
    int | None,
    Option(
        min=1, help="The number of cores to use.", show_default="all", rich_help_panel=_DETECTOR
    ),
]
Resume = Annotated[
    bool,
    Option(
        "--resume",
        help="Finish this job: redo only what failed, changed or is missing.",
        rich_help_panel=_BATCH,
    ),
]
Overwrite = Annotated[
    bool, Option("--overwrite", help="Replace existing outputs.", rich_help_panel=_BATCH)
]
KeepPartial = Annotated[
    bool,
    Option(
        "--keep-partial",
        help="Keep the readable part of a truncated video.",
        rich_help_panel=_BATCH,
    ),
]
CopyOtherFiles = Annotated[
    bool,
    Option(
        "--copy-other-files",
        help="Copy a dataset's labels and other text files too.",
        rich_help_panel=_BATCH,
    ),
]
ListSkipped = Annotated[
    bool, Option("--list-skipped", help="Name every skipped file.", rich_help_panel=_BATCH)
]
Ray = Annotated[
    str | None,
    Option(metavar="ADDRESS", help="Run on a Ray cluster, or 'local'.", rich_help_panel=_BATCH),
]
Faces = Annotated[
    Path | None,
    Option(
        exists=True,
        help="Read the faces from a result file (JSON Lines or CSV), or from COCO or YOLO labels.",
    ),
]
FaceClasses = Annotated[
    list[str] | None,
    Option(metavar="NAME...", help="The classes that are faces, in the labels of --faces."),
]
Margin = Annotated[
    float,
    Option(
        min=0, max=10, metavar="FRACTION", help="Added on each side, relative to the face's size."
    ),
]
