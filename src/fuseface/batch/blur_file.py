"""The `blur` command for one file, as a function. It keeps no manifest."""

import logging
import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from functools import lru_cache
from pathlib import Path
from typing import IO, Any

from fuseface.batch.face_source import DetectorOptions, FaceSource, ResultFileSource
from fuseface.batch.file_task import FileTask
from fuseface.batch.inputs import InputFile, Inputs, get_file_id
from fuseface.batch.jobs import BlurJob, parse_output_format
from fuseface.batch.staging import translate_write_errors
from fuseface.batch.stream_input import open_stream_input
from fuseface.batch.worker import iter_task_results
from fuseface.detection.detector import Detector
from fuseface.detection.model_file import resolve_model_path
from fuseface.editing.redaction import Redactor
from fuseface.errors import MediaError, OutputError, UsageError
from fuseface.faces import Faces
from fuseface.media.file_objects import FileObject, get_file_name
from fuseface.result import Result

type _Path = str | os.PathLike[str]

_INTERNAL_FIELDS = {"output", "to_file", "redactor", "keep_layout", "video_threshold"}

_logger = logging.getLogger(__name__)


def blur_file(
    source: _Path | FileObject,
    destination: _Path | IO[bytes],
    *,
    format: str | None = None,
    faces: _Path | Faces | Iterable[Result] | None = None,
    classes: Collection[str] = (),
    overwrite: bool = False,
    **options: Any,
) -> list[Result]:
    """Redact the faces in one photo or video, and remove its metadata, as `fuseface blur` does.

    Args:
        source: A path, or a binary file object.
        destination: A file's path, whose suffix selects the format; an existing directory; or a
            binary file object. A path is written atomically.
        format: A suffix such as "png" or "mkv", for a destination that has none. By default the
            source's format.
        faces: Replaces detection: a result file, dataset labels, the `Faces` of a photo, or the
            results of this function or of `detect_files` for the source.
        classes: The classes that are faces, if `faces` has labels of several classes.
        overwrite: Replace an existing destination, unless it is an input.
        **options: The command's other options for one file, such as `style`, `keep_metadata`,
            `audio`, `model`, `threshold`, `max_pixels` and `threads`. The model stays loaded.

    Returns:
        One result for a photo, and one for each frame of a video.

    Raises:
        MediaError: The source is damaged, unsupported or over the size limit.
        OutputError: The destination exists, is an input, or cannot be written.
    """
    redactor = Redactor(**_pop_fields(options, Redactor))
    job = BlurJob(Path(), True, redactor, **_pop_fields(options, BlurJob))
    detector_options = DetectorOptions.for_redaction(**_pop_fields(options, DetectorOptions))
    if options:
        raise TypeError(f"blur_file() got an unexpected keyword argument {next(iter(options))!r}")
    with _open_input(source) as input_file:
        if input_file.error:
            raise MediaError(f"{input_file.name}: {input_file.error}")
        result_file = None if faces is None else _load_faces(faces, input_file, classes)
        job = replace(job, output=_get_output_path(destination, format, input_file))
        stream = None if isinstance(destination, str | os.PathLike) else destination
        read_only_ids = {get_file_id(source), *map(get_file_id, job.list_input_paths())}
        read_only_ids |= {get_file_id(resolve_model_path(detector_options.model))}
        read_only_ids |= {get_file_id(result_file.path) if result_file else None}
        if stream is source or (stream and get_file_id(stream) in read_only_ids - {None}):
            raise OutputError("the destination is an input, which is never overwritten")
        if stream and job.masks:
            raise UsageError("`masks` needs a path as the destination")
        if stream is None:
            _check_writable(job.output, read_only_ids, overwrite)
        face_source = _load_face_source(detector_options, input_file, result_file)
        task = FileTask(input_file, face_source, output_stream=stream)
        try:
            results = list(iter_task_results(job, task))
            for path in task.staged_outputs:
                _check_writable(path, read_only_ids, overwrite)
            for path, temporary_path in task.staged_outputs.items():
                with translate_write_errors(path):
                    temporary_path.replace(path)
        finally:
            task.discard_outputs()
    for notice in task.notices:
        _logger.warning("%s: %s", input_file.name, notice)
    return results


def _pop_fields(options: dict[str, Any], dataclass_type: type) -> dict[str, Any]:
    names = {field.name for field in fields(dataclass_type)} - _INTERNAL_FIELDS
    return {name: options.pop(name) for name in names & options.keys()}


@contextmanager
def _open_input(source: _Path | FileObject) -> Iterator[InputFile]:
    if isinstance(source, str | os.PathLike):
        inputs = Inputs([source])
        if not inputs.is_single_file:
            raise UsageError(f"expected `source` to be a file, got the directory {source}")
        yield next(iter(inputs))
    elif isinstance(source, FileObject):
        with open_stream_input(source) as input_file:
            yield input_file
    else:
        raise TypeError(f"expected a path or a binary file object, got {type(source).__name__}")


def _load_faces(
    faces: _Path | Faces | Iterable[Result], input_file: InputFile, classes: Collection[str]
) -> ResultFileSource:
    if isinstance(faces, str | os.PathLike):
        return ResultFileSource.from_path(Path(faces), input_file.path.parent, classes)
    results = [Result("", faces=faces)] if isinstance(faces, Faces) else faces
    return ResultFileSource(Path("`faces`"), (replace(r, file=input_file.name) for r in results))


def _get_output_path(destination: object, format_name: str | None, input_file: InputFile) -> Path:
    """Return the absolute path to write. For a file object, only its suffix is used."""
    suffix = parse_output_format(format_name, input_file) if format_name else ""
    if not isinstance(destination, str | os.PathLike):
        if not hasattr(destination, "write"):
            raise TypeError(
                f"expected a path or a binary file object, got {type(destination).__name__}"
            )
        named_suffix = Path(get_file_name(destination)).suffix.lower()
        is_media_suffix = named_suffix in input_file.output_formats
        return Path(f"output{suffix or named_suffix * is_media_suffix}")
    path = Path(destination).absolute()
    if path.is_dir() or os.fspath(destination).endswith(("/", os.sep)):
        return path / input_file.relative.with_suffix(suffix or input_file.relative.suffix)
    if format_name:
        raise UsageError(f"expected no `format` with the path {path}, whose suffix selects it")
    if path.suffix:
        parse_output_format(path.suffix, input_file)
    return path


def _check_writable(path: Path, read_only_ids: set[Any], overwrite: bool) -> None:
    if not os.path.lexists(path):
        return
    if get_file_id(path) in read_only_ids - {None}:
        raise OutputError(f"the output {path} is an input, which is never overwritten")
    if not (path.is_file() or path.is_symlink()):
        raise OutputError(f"the output {path} exists, and is not a regular file")
    if not overwrite:
        raise OutputError(f"{path} exists; use `overwrite=True` to replace it")


def _load_face_source(
    options: DetectorOptions, input_file: InputFile, result_file: ResultFileSource | None
) -> FaceSource:
    """A video's frames run concurrently, each on one thread; a photo runs on all the threads."""
    model_path = resolve_model_path(options.model)
    detector = _load_cached_detector(
        replace(options, threads=1) if input_file.is_video else options,
        model_path.stat().st_mtime_ns,
    )
    return FaceSource(detector, options.threads, result_file, options.video_threshold)


@lru_cache(maxsize=4)
def _load_cached_detector(options: DetectorOptions, model_mtime_ns: int) -> Detector:
    """`model_mtime_ns` is part of the cache key, so that a replaced model file is reloaded."""
    return options.load_detector()
