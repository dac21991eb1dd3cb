"""Processing one input file on a worker thread or a Ray node. It never touches the manifest."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import IO, NamedTuple

from fuseface.batch.face_source import FaceSource
from fuseface.batch.file_task import FileTask
from fuseface.batch.inputs import InputFile
from fuseface.batch.jobs import BlurJob, CropJob, Job
from fuseface.batch.photo_jobs import process_photo
from fuseface.batch.staging import StagedOutput
from fuseface.errors import MediaError, format_error
from fuseface.media.file_objects import get_file_name
from fuseface.result import Result


class FileOutcome(NamedTuple):
    last_result: Result
    """An image's result, a video's last frame, or the error."""
    staged_outputs: Sequence[StagedOutput] = ()
    notices: Sequence[str] = ()


def process_file(
    job: Job,
    input_file: InputFile,
    face_source: FaceSource,
    run_id: str,
    output_stream: IO[bytes] | None = None,
) -> Iterator[Result | FileOutcome]:
    """Yield a result for every video frame but the last, then the outcome. It does not raise."""
    task = FileTask(input_file, face_source, run_id, output_stream=output_stream)
    if input_file.error:
        yield FileOutcome(Result(input_file.name, error=input_file.error))
        return
    try:
        for result in iter_task_results(job, task):
            if input_file.is_video and result.frame_count is None:
                yield result
        staged_outputs = task.fingerprint_outputs()
    except Exception as error:  # Any failure is confined to this file.
        task.discard_outputs()
        message = format_error(error)
        for prefix in (input_file.path, input_file.name, get_file_name(input_file.file)):
            message = message.removeprefix(f"{prefix}: ")
        yield FileOutcome(Result(input_file.name, error=message))
    else:
        yield FileOutcome(result, staged_outputs, task.notices)


def iter_task_results(job: Job, task: FileTask) -> Iterator[Result]:
    """Yield an image's result, or one for each video frame. The last has the `frame_count`."""
    input_file, result_file = task.input_file, task.face_source.result_file
    pending_result, frame_count = None, 0
    fingerprint = task.fingerprint_input()
    if result_file and (input_file.file or input_file.path.exists()):
        result_file.validate_fingerprint(input_file, fingerprint)
    try:
        for result in _run_job(job, task):
            if pending_result:
                yield pending_result
            pending_result = replace(result, fingerprint=fingerprint)
            frame_count += 1 + len(result.later_frames)
        if pending_result is None:
            raise MediaError("it has no frames")
        is_trimmed = input_file.is_video and isinstance(job, BlurJob) and job.time_range.is_bounded
        if result_file and not is_trimmed:
            result_file.validate_frame_count(input_file, frame_count)
        task.flush_output_stream(requires_image=isinstance(job, CropJob))
    except Exception:
        if pending_result and input_file.is_video:
            yield pending_result
        raise
    has_frames = input_file.is_video or frame_count > 1
    yield replace(pending_result, frame_count=frame_count) if has_frames else pending_result


def _run_job(job: Job, task: FileTask) -> Iterator[Result]:
    if task.input_file.is_video:
        from fuseface.batch.video_jobs import process_video  # Images need not load FFmpeg.

        yield from process_video(job, task)
    else:
        yield process_photo(job, task)
