"""The endpoints of `fuseface review`. Files are addressed by ID, never by path."""

import threading
from dataclasses import asdict
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import Annotated, Any, Literal

import fastapi
import numpy as np
from fastapi import APIRouter, Body, Depends, FastAPI, HTTPException, Query, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, Response
from pydantic import BaseModel, Field, field_validator

from fuseface.detection.detector import DEFAULT_THRESHOLD
from fuseface.editing.masks import Cover
from fuseface.editing.redaction import BLUR_MARGIN, Shape, Style
from fuseface.editing.validation import MAX_MARGIN
from fuseface.errors import FusefaceError, OutputError
from fuseface.formats.escaping import escape_unprintable
from fuseface.web.editor.catalog import NotFoundError, ReviewFile
from fuseface.web.editor.edits import Edit
from fuseface.web.editor.export import ExportOptions
from fuseface.web.editor.lifecycle import Review
from fuseface.web.editor.rendering import CROP_SIZE, get_crop_side, render_crop, render_region
from fuseface.web.editor.session import (
    Propagation,
    format_faces,
    parse_faces,
)
from fuseface.web.security import AccessPolicy, create_secure_app, is_same_token

STATIC_DIRECTORY = Path(__file__).with_name("static")
MAX_BODY_SIZE = 2**20
GRID_PAGE_SIZE = 120
# The `mimetypes` module reads the Windows registry, where .js is often text/plain.
_MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}

Coordinate = Annotated[float, Field(ge=-1e6, le=1e6)]
BoxField = Annotated[list[Coordinate], Field(min_length=4, max_length=4)]
Index = Annotated[int, Field(ge=0, lt=2**31)]
FrameIndex = Annotated[int, fastapi.Path(ge=0, lt=2**31)]


class FaceEdit(BaseModel):
    file_id: int
    face_id: int
    start: Index = 0
    stop: Index | None = None


class EditRequest(BaseModel):
    action: Literal["keep", "cover", "delete", "split"]
    faces: Annotated[list[FaceEdit], Field(min_length=1)]


class AddFacesRequest(BaseModel):
    boxes: Annotated[list[BoxField], Field(min_length=1)]
    propagation: Propagation = "follow"
    frame_range: tuple[Index, Index] | None = None


class RedactorSettings(BaseModel):
    """The fields of `Redactor` that the page may set. None of them may name a file."""

    style: Style = "blur"
    shape: Shape = "ellipse"
    cover: Cover = "face"
    margin: Annotated[float, Field(ge=0, le=MAX_MARGIN)] = BLUR_MARGIN


class PreviewQuery(BaseModel):
    max_size: Annotated[int, Field(ge=16, le=8192)] = 2048
    original: bool = False
    region: BoxField | None = None

    @field_validator("region")
    @classmethod
    def validate_region(cls, region: list[float] | None) -> list[float] | None:
        if region and min(region[2] - region[0], region[3] - region[1]) < 1:
            raise ValueError("expected x1, y1, x2, y2 that span at least one pixel")
        return region


def create_review_app(review: Review) -> FastAPI:
    policy = AccessPolicy(review.token, public_paths=("/", "/static/*", "/api/launch"))
    app = create_secure_app(policy, openapi_url=None, max_body_size=MAX_BODY_SIZE)
    app.state.review = review
    app.include_router(_router)
    for error_type in (FusefaceError, NotFoundError, RequestValidationError):
        app.add_exception_handler(error_type, _format_error_response)
    return app


def _format_error_response(request: Request, error: Exception) -> Response:
    status, message = 422, str(error)
    if isinstance(error, RequestValidationError):
        details = error.errors()
        message = "; ".join(f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in details)
    elif isinstance(error, NotFoundError | OutputError):
        status = 404 if isinstance(error, NotFoundError) else 507
    return JSONResponse({"detail": escape_unprintable(message)}, status)


async def _get_review(request: Request) -> Review:
    return request.app.state.review


CurrentReview = Annotated[Review, Depends(_get_review)]


async def _get_file(review: CurrentReview, file_id: int) -> ReviewFile:
    return review.session.catalog.get_file(file_id)


CurrentFile = Annotated[ReviewFile, Depends(_get_file)]
_router = APIRouter()
_candidate_lock = threading.Lock()
_FRAME = "/api/files/{file_id}/frames/{frame_index}"


@_router.get("/")
def get_page() -> Response:
    return get_static_file("index.html")


@_router.get("/static/{name}")
def get_static_file(name: str) -> Response:
    for path in STATIC_DIRECTORY.iterdir():
        if path.name == name and path.suffix in _MEDIA_TYPES:
            return Response(path.read_bytes(), media_type=_MEDIA_TYPES[path.suffix])
    raise NotFoundError("no such static file")


@_router.post("/api/launch")
async def exchange_launch_code(
    review: CurrentReview, code: Annotated[str, Body(embed=True, pattern=r"^[\w-]*$")]
) -> dict[str, str]:
    if not (review.launch_code and is_same_token(code, review.launch_code)):
        raise HTTPException(401, "the launch code is invalid, or was already used")
    review.launch_code = None
    return {"token": review.token}


@_router.get("/api/state")
def get_state(review: CurrentReview, after_revision: int = 0) -> Response:
    """Return the review's status, with the files that changed after a revision."""
    session, analyzer = review.session, review.analyzer
    # These are read before the files, so that no change is missed.
    is_discovering, revision = analyzer.is_discovering, session.catalog.revision
    return JSONResponse(
        {
            "revision": revision,
            "is_discovering": is_discovering,
            "error": analyzer.error and escape_unprintable(analyzer.error),
            "files": [file.to_json() for file in session.catalog.list_files(after_revision)],
            "redactor": {
                key: getattr(session.redactor, key) for key in RedactorSettings.model_fields
            },
            "can_undo": session.store.find_step(is_active=True) is not None,
            "can_redo": session.store.find_step(is_active=False) is not None,
            "export": asdict(review.exporter.status),
            "output_directory": escape_unprintable(str(session.options.output_directory)),
            "result_path": escape_unprintable(str(session.options.result_path)),
        }
    )


@_router.put("/api/redactor")
def set_redactor(review: CurrentReview, settings: RedactorSettings) -> None:
    review.session.set_redactor(**settings.model_dump())


@_router.post("/api/files/{file_id}/focus")
def focus_file(review: CurrentReview, file: CurrentFile) -> None:
    review.analyzer.focus_file(file)


@_router.put("/api/files/{file_id}/checked")
def set_checked(
    review: CurrentReview, file: CurrentFile, is_checked: Annotated[bool, Body(embed=True)]
) -> None:
    if is_checked and not file.is_ready:
        raise HTTPException(409, "a file cannot be checked until its detection has finished")
    review.session.catalog.update_file(file, is_checked=is_checked)


@_router.get("/api/files/{file_id}/tracks")
def get_tracks(review: CurrentReview, file: CurrentFile) -> Response:
    session = review.session
    first_frame = session.get_frame(file, 0).record
    frame_count = session.store.count_frames(file.id)
    duration = session.get_frame(file, frame_count - 1).record.get("time", 0)
    duration -= first_frame.get("time", 0)
    return JSONResponse(
        {
            "tracks": [vars(track) for track in session.store.get_tracks(file.id).values()],
            "frame_rate": (frame_count - 1) / duration if duration > 0 else None,
            "suggestion_frames": sorted(map(int, file.state.suggestion_counts)),
        }
    )


@_router.get(_FRAME)
def get_frame(review: CurrentReview, file: CurrentFile, frame_index: FrameIndex) -> Response:
    record = review.session.get_frame(file, frame_index).record
    suggestions = review.session.get_suggestions(file, frame_index)
    if len(suggestions or ()) != file.state.suggestion_counts.get(str(frame_index), 0):
        review.session.update_counts(file, [frame_index])  # The shape or the margin has changed.
    return JSONResponse(
        {key: record.get(key) for key in ("width", "height", "time", "faces")}
        | {"suggestions": None if suggestions is None else format_faces(suggestions)}
    )


@_router.post(f"{_FRAME}/candidates")
def detect_candidates(review: CurrentReview, file: CurrentFile, frame_index: FrameIndex) -> None:
    """Search a frame that the background sampling skips. Requests run one at a time."""
    with _candidate_lock:
        review.analyzer.detect_candidates(file, frame_index, review.session.frame_reader)


@_router.get(f"{_FRAME}/preview")
def get_preview(
    review: CurrentReview,
    file: CurrentFile,
    frame_index: FrameIndex,
    query: Annotated[PreviewQuery, Query()],
) -> Response:
    session = review.session
    record = session.get_frame(file, frame_index).record
    region = np.array(query.region or (0, 0, record["width"], record["height"]), float)
    frame = session.decode_frame(file, frame_index, query.max_size / max(region[2:] - region[:2]))
    pixels = frame.pixels
    if not query.original:
        pixels = frame.redact_faces(parse_faces(record["faces"]), session.redactor)
    content = render_region(pixels, region * frame.scale, query.max_size)
    return Response(content, media_type="image/jpeg")


@_router.get(f"{_FRAME}/crop")
def get_crop(
    review: CurrentReview,
    file: CurrentFile,
    frame_index: FrameIndex,
    box: Annotated[BoxField, Query()],
) -> Response:
    frame = review.session.decode_frame(file, frame_index, CROP_SIZE / get_crop_side(box))
    content = render_crop(frame.pixels, [value * frame.scale for value in box])
    return Response(content, media_type="image/jpeg")


@_router.post(f"{_FRAME}/faces")
def add_faces(
    review: CurrentReview, file: CurrentFile, frame_index: FrameIndex, request: AddFacesRequest
) -> dict[str, list[int]]:
    face_ids = review.session.add_faces(
        file, frame_index, request.boxes, request.propagation, request.frame_range
    )
    return {"face_ids": face_ids}


@_router.put(_FRAME + "/faces/{face_id}")
def set_box(
    review: CurrentReview,
    file: CurrentFile,
    frame_index: FrameIndex,
    face_id: int,
    box: Annotated[BoxField, Body(embed=True)],
) -> None:
    review.session.set_box(file, face_id, frame_index, box)


@_router.post(f"{_FRAME}/dismissals")
def dismiss_suggestions(
    review: CurrentReview,
    file: CurrentFile,
    frame_index: FrameIndex,
    boxes: Annotated[list[BoxField], Body(embed=True, min_length=1)],
) -> None:
    review.session.dismiss_suggestions(file, frame_index, list(boxes))


@_router.post("/api/edits")
def edit_faces(review: CurrentReview, request: EditRequest) -> dict[str, Any]:
    groups = groupby(request.faces, lambda face: (face.file_id, face.start, face.stop))
    edits = [
        Edit(file_id, request.action, [face.face_id for face in faces], start, stop)
        for (file_id, start, stop), faces in groups
    ]
    return _describe_step(review.session.edit_faces(edits))


@_router.post("/api/history/{direction}")
def move_in_history(review: CurrentReview, direction: Literal["undo", "redo"]) -> dict[str, Any]:
    return _describe_step(review.session.toggle_step(is_active=direction == "undo"))


@_router.get("/api/faces")
def list_faces(
    review: CurrentReview,
    file_id: int | None = None,
    subset: Literal["all", "low_confidence", "kept"] = "all",
    page: Annotated[int, Query(ge=0)] = 0,
) -> Response:
    """Return one page of the grid: each face of an image, and each track's best frame."""
    catalog = review.session.catalog
    files = catalog.list_files() if file_id is None else [catalog.get_file(file_id)]
    start, faces = page * GRID_PAGE_SIZE, list[dict[str, Any]]()
    face_count = 0
    for file in files:
        if not file.is_verified or (subset == "kept" and not file.state.kept_count):
            continue
        is_on_page = start - file.state.face_count < face_count < start + GRID_PAGE_SIZE
        if subset == "all" and not is_on_page:
            face_count += file.state.face_count
            continue
        for track in sorted(
            review.session.store.get_tracks(file.id).values(), key=attrgetter("frame")
        ):
            is_low_confidence = track.score < DEFAULT_THRESHOLD
            if {"all": True, "low_confidence": is_low_confidence, "kept": track.is_kept}[subset]:
                if start <= face_count < start + GRID_PAGE_SIZE:
                    face = {key: vars(track)[key] for key in ("id", "frame", "box", "score")}
                    faces.append(face | {"file_id": file.id, "keep": track.is_kept})
                face_count += 1
    return JSONResponse({"faces": faces, "face_count": face_count, "page_size": GRID_PAGE_SIZE})


@_router.post("/api/export")
def start_export(review: CurrentReview, options: ExportOptions) -> None:
    review.exporter.start(options)


@_router.delete("/api/export")
def cancel_export(review: CurrentReview) -> None:
    review.exporter.cancel()


def _describe_step(edits: list[Edit]) -> dict[str, Any]:
    """Return where a step's first edit applies, so that the page can show it."""
    keys = "file_id", "action", "start", "stop", "new_id"
    return {key: getattr(edits[0], key) for key in keys} if edits else {}
