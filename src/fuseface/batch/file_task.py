"""The context in which a job processes one input file."""

import io
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, BinaryIO

from PIL import Image

from fuseface.batch.face_source import FaceSource
from fuseface.batch.fingerprints import fingerprint_bytes, fingerprint_file, fingerprint_file_object
from fuseface.batch.inputs import InputFile
from fuseface.batch.staging import StagedOutput, create_run_id, stage_file, translate_write_errors
from fuseface.errors import MediaError, OutputError, format_error
from fuseface.faces import Faces
from fuseface.media.image_reader import iter_frames, open_image
from fuseface.media.live_source import LiveSource


@dataclass
class FileTask:
    """Outputs are staged under temporary names; the runner commits them if the job succeeds."""

    input_file: InputFile
    face_source: FaceSource
    run_id: str = field(default_factory=create_run_id)
    staged_outputs: dict[Path, Path] = field(default_factory=dict)
    """The temporary path of each output path."""
    notices: list[str] = field(default_factory=list)
    output_stream: IO[bytes] | None = None
    """Receives the only output instead of its path. A video is written to it as it is encoded."""
    _stream_outputs: dict[Path, bytes] = field(default_factory=dict, init=False)
    _fingerprints: dict[Path, str] = field(default_factory=dict, init=False)

    @property
    def has_edited_faces(self) -> bool:
        """Whether faces come from `get_edited_faces` instead of the detector."""
        return self.face_source.result_file is not None

    @property
    def max_pixels(self) -> int:
        """The limit on one frame's width × height."""
        return self.face_source.detector.max_pixels

    @property
    def video_source(self) -> Path | BinaryIO | LiveSource:
        """The input to demux. A file object may be unseekable."""
        return self.input_file.live_source or self.input_file.file or self.input_file.path

    def fingerprint_input(self) -> str | None:
        """Return None for a pipe that is streamed, a camera and a URL."""
        if self.input_file.live_source:
            return None
        file = self.input_file.file
        try:
            return fingerprint_file_object(file) if file else fingerprint_file(self.input_file.path)
        except OSError as error:
            raise MediaError(f"{self.input_file.name}: {format_error(error)}") from None

    def get_edited_faces(self, frame_index: int, width: int, height: int) -> Faces:
        """Return the result file's faces for a page or frame of `width`×`height` pixels."""
        assert self.face_source.result_file
        return self.face_source.result_file.get_faces(self.input_file, frame_index, width, height)

    def open_image(self) -> AbstractContextManager[Image.Image]:
        """Open the input. Photo jobs do all their I/O through the task, which may be in memory."""
        return open_image(self.input_file.file or self.input_file.path, self.max_pixels)

    def iter_frames(self, image: Image.Image) -> Iterator[Image.Image]:
        return iter_frames(image, self.max_pixels)

    def create_spool_file(self) -> IO[bytes]:
        return tempfile.TemporaryFile()

    def add_notice(self, message: str) -> None:
        """Report something non-fatal, such as a dropped stream. The caller adds the file name."""
        self.notices.append(message)

    @contextmanager
    def stage_output(self, path: Path) -> Iterator[Path]:
        """Yield the temporary path to write `path` to. It has the same directory and suffix."""
        with stage_file(path, self.run_id) as temporary_path:
            self.staged_outputs[path] = temporary_path
            self._fingerprints.pop(path, None)
            yield temporary_path

    @contextmanager
    def open_output(self, path: Path) -> Iterator[BinaryIO]:
        """Yield the staged file of `path`, open for reading and writing."""
        if self.output_stream is not None:
            yield (buffer := io.BytesIO())
            self._stream_outputs[path] = buffer.getvalue()
            return
        with self.stage_output(path) as temporary_path, temporary_path.open("w+b") as file:
            yield file

    def write_output(self, path: Path, content: bytes) -> None:
        """Stage `content` for `path`, replacing what this task staged for it before."""
        if self.output_stream is not None:
            self._stream_outputs[path] = content
            return
        with self.stage_output(path) as temporary_path:
            temporary_path.write_bytes(content)
        self._fingerprints[path] = fingerprint_bytes(content)

    def flush_output_stream(self, requires_image: bool) -> None:
        """Write the buffered image to `output_stream`, after the job has succeeded."""
        if self.output_stream is None:
            return
        if requires_image and not self._stream_outputs:
            raise OutputError("no face found, so nothing was written")
        if len(self._stream_outputs) > 1:
            raise OutputError(
                f"a stream holds one image, but there are {len(self._stream_outputs)}; "
                "choose one face with `select`"
            )
        with translate_write_errors("the output stream"):
            for content in self._stream_outputs.values():
                self.output_stream.write(content)
            self.output_stream.flush()

    def discard_outputs(self) -> None:
        """Delete the staged files that were not renamed."""
        for temporary_path in self.staged_outputs.values():
            temporary_path.unlink(missing_ok=True)

    def fingerprint_outputs(self) -> list[StagedOutput]:
        """Return the staged outputs. Only those that `write_output` did not write are read back."""
        return [
            StagedOutput(
                path, staged, self._fingerprints.get(path) or str(fingerprint_file(staged))
            )
            for path, staged in self.staged_outputs.items()
        ]
