"""Adding a run's faces to XMP sidecars, beside the photos or in a mirrored directory."""

import os
import shutil
from collections import defaultdict
from functools import lru_cache
from pathlib import Path

from fuseface.atomic_write import atomic_path
from fuseface.batch.inputs import InputFile
from fuseface.batch.runner import BatchRunner, ResultSink
from fuseface.batch.staging import translate_write_errors
from fuseface.errors import DataError, MediaError, OutputError, UsageError
from fuseface.formats.xmp import add_face_regions
from fuseface.media.codecs import load_codec
from fuseface.media.file_types import IMAGE_FORMATS, RAW_SUFFIXES
from fuseface.media.image_reader import open_image
from fuseface.media.photo_sphere import get_xmp_packet
from fuseface.result import Result

MAX_SIDECAR_BYTES = 64 << 20


class SidecarSink(ResultSink):
    """A sidecar is the user's data: it is only ever extended, so no overwrite rule applies.

    Args:
        runner: A detection run that has been entered.
        directory: Mirrors the inputs. By default each sidecar is beside its photo.
        region_name: The name of each new region.
    """

    def __init__(
        self, runner: BatchRunner, directory: Path | None, region_name: str | None
    ) -> None:
        if directory and directory.exists() and not directory.is_dir():
            raise UsageError(f"{directory} is a file; expected an output directory")
        if region_name and any(c < " " or "\ud800" <= c <= "\udfff" for c in region_name):
            raise UsageError(f"expected `region_name` to be printable text, got {region_name!r}")
        self._directory, self._region_name = directory, region_name
        self._list_files = lru_cache(maxsize=16)(_list_files_by_stem)
        # The manifest locks the run and stores detections for `resume`. No file has this name.
        root = Path(directory or runner.inputs.root or "").absolute()
        runner.open_destination(root / "sidecars.xmp", is_directory=False)

    def validate_input(self, input_file: InputFile) -> None:
        if input_file.file:
            raise OutputError("xmp needs the photo's path, and a stream has none")
        if input_file.is_video:
            raise OutputError("xmp cannot hold a video; use jsonl or csv")

    def write_result(self, input_file: InputFile, result: Result) -> None:
        if not len(result.faces):
            return
        source = path = self._find_sidecar(input_file.path)
        if self._directory:  # The copy starts from the photo's sidecar, which it may later replace.
            path = self._directory / input_file.relative.with_name(source.name)
            source = path if os.path.lexists(path) else source
        try:
            with open_image(input_file.path) as image:
                orientation = load_codec(str(image.format)).read_stored_orientation(image)
                embedded_packet = get_xmp_packet(image)
            content = add_face_regions(
                _read_sidecar(source),
                result.faces.boxes,
                (result.width, result.height),
                orientation,
                embedded_packet,
                self._region_name,
            )
        except MediaError as error:
            raise OutputError(str(error)) from None
        except DataError as error:
            raise OutputError(f"{source} was left unchanged: {error}") from None
        if content:
            _replace_sidecar(path.resolve(), content)

    def _find_sidecar(self, photo: Path) -> Path:
        """Return a.jpg.xmp, unless only a.xmp exists and no other photo could be its subject."""
        with translate_write_errors(photo.parent):
            files = self._list_files(photo.parent)
        photo_count = sum(
            suffix in IMAGE_FORMATS or suffix in RAW_SUFFIXES
            for suffix in (path.suffix.lower() for path in files[photo.stem])
        )
        candidates = files[photo.name] + (files[photo.stem] if photo_count <= 1 else [])
        sidecars = (path for path in candidates if path.suffix.lower() == ".xmp")
        return next(sidecars, photo.with_name(f"{photo.name}.xmp"))


def _list_files_by_stem(directory: Path) -> defaultdict[str, list[Path]]:
    files = defaultdict(list)
    for path in directory.iterdir():
        files[path.stem].append(path)
    return files


def _read_sidecar(path: Path) -> bytes:
    if not os.path.lexists(path):
        return b""
    with translate_write_errors(path):
        if not path.is_file() or path.stat().st_size > MAX_SIDECAR_BYTES:
            raise DataError(f"expected a regular file of at most {MAX_SIDECAR_BYTES >> 20} MB")
        return path.read_bytes()


def _replace_sidecar(path: Path, content: bytes) -> None:
    """Write durably and atomically, with the permissions of the file that is replaced."""
    with translate_write_errors(path), atomic_path(path) as temporary_path:
        if path.exists() and not path.stat().st_mode & 0o222:
            raise OutputError(f"{path} was left unchanged: it is read-only")
        with temporary_path.open("wb") as file:
            if path.exists():
                shutil.copymode(path, temporary_path)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
