"""Reading an uploaded image into memory, and naming it."""

import io
import logging
import re
from collections.abc import AsyncGenerator
from pathlib import Path
from typing import NamedTuple

import python_multipart
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request

from fuseface.batch.inputs import InputFile
from fuseface.errors import MediaError
from fuseface.media.file_types import IMAGE_FORMATS, format_unsupported_error, identify_content
from fuseface.web.api_schema import MAX_NAME_LENGTH

_DEFAULT_SUFFIXES = {name: suffix for suffix, name in reversed(IMAGE_FORMATS.items())}
"""The first suffix that is listed for each format."""
_FORM_MESSAGE = (
    "expected a multipart body with one part, named `file` and with a filename; "
    "options go in the query"
)

# Its warnings quote bytes of the body.
logging.getLogger(python_multipart.__name__).setLevel(logging.CRITICAL)


class Upload(NamedTuple):
    content: bytes
    name: str | None = None

    def to_input_file(self) -> InputFile:
        """Return the name as it was sent, and a path that is safe in a ZIP file and a header.

        Raises:
            MediaError: The content is not an image in a supported format.
        """
        if not self.content:
            raise MediaError("expected an image's bytes, got an empty file")
        base_name = re.split(r"[/\\:]", self.name or "")[-1]
        base_name = "".join(each if each.isprintable() else "_" for each in base_name)
        file_type = identify_content(io.BytesIO(self.content), Path(base_name).suffix)
        if file_type.category == "unsupported":
            raise MediaError(format_unsupported_error(file_type))
        if file_type.category == "video":
            raise MediaError("expected an image, got a video; only the commands process videos")
        if not base_name.strip(". "):
            base_name = "image" + _DEFAULT_SUFFIXES.get(file_type.format, "")
        return InputFile(self.name or base_name, Path(base_name), Path(base_name))


class _MemoryMultiPartParser(MultiPartParser):
    spool_max_size = 0
    """Never roll a file over to the disk."""


async def read_upload(request: Request, max_body_bytes: int) -> Upload:
    """Read a multipart `file`, or for any other content type the body itself."""
    chunks = _iter_body(request, max_body_bytes)
    if not request.headers.get("content-type", "").lower().startswith("multipart/"):
        return Upload(b"".join([chunk async for chunk in chunks]))
    parser = _MemoryMultiPartParser(request.headers, chunks, max_files=1, max_fields=0)
    try:
        form = await parser.parse()
    except MultiPartException as error:
        raise HTTPException(422, f"{_FORM_MESSAGE} ({error.message})") from None
    try:
        if not isinstance(file := form.get("file"), UploadFile):
            raise HTTPException(422, _FORM_MESSAGE)
        if len(file.filename or "") > MAX_NAME_LENGTH:
            raise HTTPException(422, f"expected a filename of at most {MAX_NAME_LENGTH} characters")
        return Upload(await file.read(), file.filename)
    finally:
        await form.close()


async def _iter_body(request: Request, max_body_bytes: int) -> AsyncGenerator[bytes]:
    message = f"expected a body of at most {max_body_bytes:,} bytes"
    if (declared_size := int(request.headers.get("content-length", 0))) > max_body_bytes:
        raise HTTPException(413, f"{message}, got {declared_size:,}")
    size = 0
    async for chunk in request.stream():
        size += len(chunk)
        if size > max_body_bytes:
            raise HTTPException(413, message)
        yield chunk
