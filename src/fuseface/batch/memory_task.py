"""Applying a job to an image's bytes. Nothing is read from or written to the disk."""

import io
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, BinaryIO

from PIL import Image

from fuseface.batch.file_task import FileTask
from fuseface.batch.fingerprints import fingerprint_bytes
from fuseface.batch.jobs import Job
from fuseface.batch.photo_jobs import process_photo
from fuseface.errors import MediaError
from fuseface.media.codecs import load_codec
from fuseface.media.image_reader import open_image
from fuseface.result import Result


@dataclass(kw_only=True)
class MemoryTask(FileTask):
    """The paths of `input_file` and of the job only name the outputs."""

    content: bytes
    max_total_pixels: int
    """The limit for all frames of the input, and separately for all outputs."""
    max_frames: int
    outputs: dict[Path, bytes] = field(default_factory=dict)
    _output_pixel_count: int = field(default=0, init=False)

    def run_job(self, job: Job) -> Result:
        """Return the result that a batch run gives for the same file, and fill `outputs`."""
        result = process_photo(job, self)
        frame_count = 1 + len(result.later_frames) if result.later_frames else None
        return replace(result, fingerprint=fingerprint_bytes(self.content), frame_count=frame_count)

    def open_image(self) -> AbstractContextManager[Image.Image]:
        return open_image(self.content)

    def iter_frames(self, image: Image.Image) -> Iterator[Image.Image]:
        self._check_frame_count(getattr(image, "n_frames", 1))
        self._check_pixel_count(load_codec(str(image.format)).count_pixels(image), "its frames")
        pixel_count = 0
        for frame in super().iter_frames(image):  # A GIF's frames may exceed its declared size.
            pixel_count += frame.width * frame.height
            self._check_pixel_count(pixel_count, "its frames")
            yield frame

    def create_spool_file(self) -> IO[bytes]:
        return io.BytesIO()

    @contextmanager
    def open_output(self, path: Path) -> Iterator[BinaryIO]:
        file = io.BytesIO()
        yield file
        self.outputs[path] = file.getvalue()

    def write_output(self, path: Path, content: bytes) -> None:
        with open_image(content) as image:
            self._output_pixel_count += image.width * image.height
        self._check_pixel_count(self._output_pixel_count, "its outputs")
        self.outputs[path] = content

    def _check_frame_count(self, frame_count: int) -> None:
        if frame_count > self.max_frames:
            raise MediaError(f"expected at most {self.max_frames:,} frames, got {frame_count:,}")

    def _check_pixel_count(self, pixel_count: int, subject: str) -> None:
        if pixel_count > (limit := self.max_total_pixels):
            raise MediaError(f"expected at most {limit:,} pixels in {subject}, got {pixel_count:,}")
