"""The HTTP API of `fuseface serve`: the photo jobs of the commands, run in memory."""

import asyncio
import io
import json
import zipfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote

from fastapi import APIRouter, FastAPI, Query, Request, Response, Security
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse, PlainTextResponse

import fuseface
from fuseface.batch.face_source import FaceSource
from fuseface.batch.jobs import DetectJob
from fuseface.batch.memory_task import MemoryTask
from fuseface.detection.detector import Detector
from fuseface.errors import MediaError
from fuseface.formats.jsonl import format_json_line
from fuseface.media.file_types import identify_content
from fuseface.result import Result
from fuseface.web import api_schema
from fuseface.web.admission import AdmissionMiddleware, DrainMiddleware
from fuseface.web.api_limits import ApiLimits
from fuseface.web.api_schema import BlurQuery, CropQuery, DetectQuery, describe_file_response
from fuseface.web.metrics import MetricsMiddleware
from fuseface.web.security import AccessPolicy, create_secure_app
from fuseface.web.uploads import read_upload

_CLIENT_CLOSED_REQUEST = 499
"""nginx's status for a client that disconnected. It appears only in the metrics."""
_ZIP_MEDIA_TYPE = "application/zip"
_UPLOAD_OPERATION = {"requestBody": api_schema.UPLOAD_BODY}

_router = APIRouter(prefix="/v1", responses=api_schema.ERROR_RESPONSES)


def create_api_app(
    detector: Detector, workers: int, limits: ApiLimits, token: str | None = None
) -> FastAPI:
    """Return the ASGI application.

    Args:
        detector: Shared by the workers. Each request sets its own threshold and `min_face`.
        workers: The number of images that are processed at once, from 1.
        limits: The limits of a request, and of the queue.
        token: Required for every path but /health. Without it, the Host must be a loopback address.
    """
    executor, registry = ThreadPoolExecutor(workers), CollectorRegistry()
    policy = AccessPolicy(token, require_loopback_host=token is None, public_paths=("/health",))
    admission = Middleware(AdmissionMiddleware, workers + limits.max_queue, limits.transfer_timeout)
    app = create_secure_app(
        policy,
        middleware=[admission],
        exception_handlers={RequestValidationError: _respond_to_invalid_query},
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.service = _ImageService(detector, executor, limits)
    # It only declares the scheme in the schema; `policy` enforces it.
    security = [Security(HTTPBearer(auto_error=False))] if token else []
    app.include_router(_router, dependencies=security)

    @app.get("/health")
    async def get_health() -> api_schema.HealthRecord:
        """Answer once the model is loaded, also when the queue is full."""
        return api_schema.HealthRecord(status="ok", version=fuseface.__version__)

    @app.get("/metrics", response_class=PlainTextResponse, dependencies=security)
    async def get_metrics() -> Response:
        """Return the metrics in Prometheus's text format."""
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    app.add_middleware(MetricsMiddleware, registry, {"/v1/detect", "/v1/blur", "/v1/crop"})
    app.add_middleware(DrainMiddleware)
    return app


@_router.post("/detect", response_model=api_schema.ImageRecord, openapi_extra=_UPLOAD_OPERATION)
async def detect_faces(request: Request, query: Annotated[DetectQuery, Query()]) -> Any:
    """Detect the faces in an image."""

    def respond(task: MemoryTask) -> Response:
        return Response(format_json_line(task.run_job(DetectJob())), media_type="application/json")

    return await request.app.state.service.process_upload(request, query, respond)


@_router.post(
    "/blur",
    response_class=Response,
    responses=describe_file_response("The redacted image.", "image/*"),
    openapi_extra=_UPLOAD_OPERATION,
)
async def blur_faces(request: Request, query: Annotated[BlurQuery, Query()]) -> Response:
    """Redact the faces in an image, and remove its metadata."""

    def respond(task: MemoryTask) -> Response:
        result = task.run_job(query.create_job(task.input_file.relative))
        [(path, content)] = task.outputs.items()
        return _make_file_response(path, content, _get_media_type(content), _count_faces(result))

    return await request.app.state.service.process_upload(request, query, respond)


@_router.post(
    "/crop",
    response_class=Response,
    responses=describe_file_response("The crops, or the selected one.", _ZIP_MEDIA_TYPE, "image/*"),
    openapi_extra=_UPLOAD_OPERATION,
)
async def crop_faces(request: Request, query: Annotated[CropQuery, Query()]) -> Response:
    """Crop the faces in an image."""

    def respond(task: MemoryTask) -> Response:
        task.run_job(query.create_job())
        if query.select == "all":
            path, content = task.input_file.relative.with_suffix(".zip"), _create_zip(task.outputs)
            return _make_file_response(path, content, _ZIP_MEDIA_TYPE, len(task.outputs))
        if not task.outputs:
            raise MediaError(f"no face to select at a threshold of {query.threshold}")
        path, content = next(iter(task.outputs.items()))
        return _make_file_response(path, content, _get_media_type(content), 1)

    return await request.app.state.service.process_upload(request, query, respond)


@dataclass(frozen=True)
class _ImageService:
    detector: Detector
    executor: ThreadPoolExecutor
    limits: ApiLimits

    async def process_upload(
        self, request: Request, query: DetectQuery, respond: Callable[[MemoryTask], Response]
    ) -> Response:
        """Read the upload, and call `respond` on a worker unless the client has disconnected."""
        limits = self.limits
        try:
            async with asyncio.timeout(limits.transfer_timeout):
                upload = await read_upload(request, limits.max_body_bytes)
        except TimeoutError:
            message = f"expected the whole body within {limits.transfer_timeout:g} seconds"
            raise HTTPException(408, message, {"Connection": "close"}) from None
        except ClientDisconnect:
            return Response(status_code=_CLIENT_CLOSED_REQUEST)
        disconnect = asyncio.ensure_future(request.receive())  # The only message after the body.

        def run_task() -> Response:
            if disconnect.done():
                return Response(status_code=_CLIENT_CLOSED_REQUEST)
            detector = self.detector.with_threshold(query.threshold)  # A copy.
            detector.min_face = query.min_face
            try:
                task = MemoryTask(
                    upload._replace(name=query.name or upload.name).to_input_file(),
                    FaceSource(detector, 1),
                    content=upload.content,
                    max_total_pixels=limits.max_pixels,
                    max_frames=limits.max_frames,
                )
                response = respond(task)
            except MediaError as error:
                # Raising it through the future would keep the frames in a reference cycle.
                return JSONResponse({"detail": str(error)}, 422)
            if notices := task.notices[: api_schema.MAX_NOTICE_COUNT]:
                response.headers[api_schema.NOTICES_HEADER] = json.dumps(notices)
            return response

        try:
            return await asyncio.wrap_future(self.executor.submit(run_task))
        finally:
            disconnect.cancel()


async def _respond_to_invalid_query(request: Request, error: RequestValidationError) -> Response:
    return JSONResponse({"detail": "; ".join(map(_format_query_error, error.errors()))}, 422)


def _format_query_error(error: dict[str, Any]) -> str:
    if error["type"] == "value_error":  # The job's own message, which names the options.
        return str(error["ctx"]["error"])
    cause = "unknown option" if error["type"] == "extra_forbidden" else error["msg"].lower()
    return f"`{error['loc'][-1]}`: {cause}, got {error['input']!r}"


def _make_file_response(path: Path, content: bytes, media_type: str, face_count: int) -> Response:
    encoded_name = quote(path.name, safe="")
    parameter = f'filename="{path.name}"'
    if encoded_name != path.name:
        parameter = f"filename*=UTF-8''{encoded_name}"
    headers = {
        "Content-Disposition": f"attachment; {parameter}",
        api_schema.FACE_COUNT_HEADER: str(face_count),
    }
    return Response(content, headers=headers, media_type=media_type)


def _get_media_type(content: bytes) -> str:
    format_name = identify_content(io.BytesIO(content)).format
    return "image/x-portable-anymap" if format_name == "PPM" else f"image/{format_name.lower()}"


def _count_faces(result: Result) -> int:
    return sum(len(frame.faces) for _, frame in result.frames())


def _create_zip(contents: dict[Path, bytes]) -> bytes:
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for path, content in contents.items():
            archive.writestr(path.as_posix(), content)
    return file.getvalue()
