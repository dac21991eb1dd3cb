"""The query options and the response schemas of the HTTP API."""

from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from fuseface.batch.jobs import BlurJob, CropJob
from fuseface.detection.detector import DEFAULT_THRESHOLD, MIN_FACE_LIMIT
from fuseface.editing.cropping import CROP_MARGIN, MIN_FACE_HEIGHT, Cropper, Selection, parse_size
from fuseface.editing.masks import Cover, Shape
from fuseface.editing.redaction import BLUR_MARGIN, BLUR_THRESHOLD, MAX_FEATHER, Redactor, Style
from fuseface.editing.validation import MAX_MARGIN
from fuseface.media.image_writer import MAX_DPI

MAX_NAME_LENGTH = 1024
MAX_MIN_FACE = 100_000
FACE_COUNT_HEADER = "X-Face-Count"
NOTICES_HEADER = "X-Notices"
MAX_NOTICE_COUNT = 5
"""It keeps the header within the size that proxies accept."""

OutputFormat = Literal["jpg", "png", "webp", "avif", "heic", "jxl", "tiff", "gif", "bmp", "ppm"]
Threshold = Annotated[float, Field(ge=0, le=1, description="The minimum score.")]
Margin = Annotated[
    float,
    Field(ge=0, le=MAX_MARGIN, description="Added on each side, relative to the face's size."),
]


class DetectQuery(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    name: str | None = Field(
        None,
        max_length=MAX_NAME_LENGTH,
        description="The file name in the response. By default the multipart file's.",
    )
    threshold: Threshold = DEFAULT_THRESHOLD
    min_face: float | None = Field(
        None, ge=MIN_FACE_LIMIT, le=MAX_MIN_FACE, description="The minimum face size in pixels."
    )


class BlurQuery(DetectQuery):
    """No option may be a path, which would let a client read the server's files."""

    threshold: Threshold = BLUR_THRESHOLD
    style: Style = "blur"
    shape: Shape = "ellipse"
    margin: Margin = BLUR_MARGIN
    cover: Cover = Field("face", description="`head` includes the hair and the ears.")
    feather: float | None = Field(
        None,
        ge=0,
        le=MAX_FEATHER,
        description="The soft edge's width, relative to the face.",
    )
    keep_metadata: bool = Field(False, description="Keep the time, location, camera and captions.")
    format: OutputFormat | None = Field(None, description="By default the input's format.")

    def create_job(self, input_path: Path) -> BlurJob:
        output_path = input_path.with_suffix(f".{self.format}") if self.format else Path()
        redactor = Redactor(**self.model_dump(include={each.name for each in fields(Redactor)}))
        return BlurJob(output_path, self.format is not None, redactor, self.keep_metadata)


class CropQuery(DetectQuery):
    select: Selection = Field("all", description="`all` gives a ZIP file, and the others an image.")
    margin: Margin = CROP_MARGIN
    size: str | None = Field(
        None, description="In pixels: WxH, or a square's side.", examples=["400x500", "256"]
    )
    align: bool = Field(False, description="Align each face to the 112 px recognition template.")
    face_height: float | None = Field(
        None, ge=MIN_FACE_HEIGHT, le=1, description="Forehead to chin, relative to the height."
    )
    eye_line: float | None = Field(
        None, ge=0, le=1, description="The eyes' distance from the top, relative to the height."
    )
    level: bool = Field(False, description="Rotate so that the eyes are level.")
    pad: bool = Field(False, description="Pad with black instead of staying inside the image.")
    dpi: int | None = Field(None, ge=1, le=MAX_DPI, description="The print resolution.")

    @model_validator(mode="after")
    def validate_combination(self) -> Self:
        self.create_job()
        return self

    def create_job(self) -> CropJob:
        options = self.model_dump(include={each.name for each in fields(Cropper)})
        options["size"] = None if self.size is None else parse_size(self.size)
        return CropJob(Path(), Cropper(**options), dpi=self.dpi)


class FaceRecord(BaseModel):
    box: Annotated[list[float], Field(min_length=4, max_length=4, description="x1, y1, x2, y2.")]
    score: float
    landmarks: list[tuple[float, float]] | None = Field(
        description="x, y of the eyes, the nose and the corners of the mouth."
    )


class FrameRecord(BaseModel):
    """Coordinates are pixels of the image as displayed, after its EXIF orientation."""

    file: str
    width: int
    height: int
    faces: list[FaceRecord]


class ImageRecord(FrameRecord):
    """The record that `fuseface detect` writes."""

    later_frames: list[FrameRecord] = Field([], description="The frames after the first.")
    frame_count: int = 1
    fingerprint: str = Field(description="A hash of the file's content.")


class HealthRecord(BaseModel):
    status: Literal["ok"]
    version: str


class ErrorRecord(BaseModel):
    detail: str


_BINARY_SCHEMA = {"type": "string", "format": "binary"}
_FORM_SCHEMA = {
    "type": "object",
    "properties": {"file": _BINARY_SCHEMA},
    "required": ["file"],
    "additionalProperties": False,
}
UPLOAD_BODY = {
    "required": True,
    "content": {
        "application/octet-stream": {"schema": _BINARY_SCHEMA},
        "multipart/form-data": {"schema": _FORM_SCHEMA},
    },
}
ERROR_RESPONSES: dict[int | str, dict[str, Any]] = {
    status: {"model": ErrorRecord, "description": description}
    for status, description in {
        401: "The token is missing or wrong.",
        403: "The Host or Origin header is not accepted.",
        408: "The body did not arrive in time.",
        413: "The body is over the size limit.",
        422: "An option is invalid, or the image is unreadable or over a limit.",
        503: "The queue is full.",
    }.items()
}


def describe_file_response(description: str, *media_types: str) -> dict[int | str, dict[str, Any]]:
    """Return the OpenAPI description of a 200 response whose body is a file."""
    headers = {
        FACE_COUNT_HEADER: {"description": "The number of faces.", "schema": {"type": "integer"}},
        NOTICES_HEADER: {"description": "Warnings, as a JSON array.", "schema": {"type": "string"}},
    }
    content = {media_type: {"schema": _BINARY_SCHEMA} for media_type in media_types}
    return {200: {"description": description, "content": content, "headers": headers}}
