"""Applying the `detect`, `blur` and `crop` jobs to one video."""

from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO

import cv2
import numpy as np

from fuseface.batch.file_task import FileTask
from fuseface.batch.jobs import BlurJob, CropJob, DetectJob, Job
from fuseface.batch.staging import translate_write_errors
from fuseface.batch.video_crops import TrackCropper
from fuseface.editing.drawing import draw_faces
from fuseface.editing.redaction import Redactor
from fuseface.errors import MediaError
from fuseface.faces import Faces
from fuseface.media.file_types import VIDEO_FORMATS
from fuseface.media.frames import Frame, Plane, compute_color_matrix, get_planes
from fuseface.media.live_source import LiveSource
from fuseface.media.time_range import TimeRange
from fuseface.media.video_formats import DEFAULT_MUXERS
from fuseface.media.video_projection import VideoProjection
from fuseface.media.video_reader import open_video
from fuseface.media.video_source import VideoSource
from fuseface.media.video_writer import (
    CanvasTooSmallError,
    OutputOptions,
    measure_canvas_size,
    write_video,
)
from fuseface.result import Result
from fuseface.tracking.frame_detection import split_views
from fuseface.tracking.video import track_faces

MASK_ENCODER_OPTIONS = {"crf": "8"}
"""H.264, which every editor reads, at a quality that keeps a mask's core white."""

type _FramesWithFaces = Generator[tuple[Frame, Faces]]
type _FrameEditor = Callable[[Frame, Faces, VideoProjection], Frame]


def process_video(job: Job, task: FileTask) -> Iterator[Result]:
    """Yield one result per displayed frame."""
    output_path = job.get_output_path(task.input_file)
    match job:
        case BlurJob() if output_path:
            editor = partial(_redact_frame, job.redactor)
            frames = _rewrite_video(job, task, output_path, editor, job.audio, job.time_range)
        case DetectJob() if output_path:
            frames = _rewrite_video(job, task, output_path, _draw_frame, True, TimeRange())
        case _:
            frames = _search_video(job, task)
    for frame, faces in frames:
        yield Result(task.input_file.name, *frame.size, faces, frame.index, frame.time)


def _search_video(job: Job, task: FileTask) -> _FramesWithFaces:
    """Run a job that writes no video."""
    with _open_input(job, task) as video:
        frames = _iter_faces(task, video, TimeRange())
        if isinstance(job, CropJob):
            frames = TrackCropper(job, task, video).crop_tracks(frames)
        yield from frames
        for stream_name in video.list_unsearched_streams():
            task.add_notice(f"did not search {stream_name}")
    for notice in video.notices:
        task.add_notice(notice)


def _rewrite_video(
    job: Job,
    task: FileTask,
    output_path: Path,
    edit_frame: _FrameEditor,
    audio: bool,
    time_range: TimeRange,
) -> _FramesWithFaces:
    """Encode at the first frame's size, and start again on a larger canvas if a frame needs it.

    Measuring every video first would decode it twice, and few change their size.
    """
    source, canvas_size, next_index = task.video_source, None, 0
    can_reopen = isinstance(source, Path) or (
        not isinstance(source, LiveSource) and source.seekable()
    )
    while True:
        try:
            with _open_input(job, task) as video, _open_output(task, output_path, video) as output:
                muxer = VIDEO_FORMATS.get(output_path.suffix.lower()) or DEFAULT_MUXERS.get(
                    video.demuxer, "matroska"
                )
                can_restart = can_reopen and task.output_stream is None
                options = OutputOptions(muxer, audio, canvas_size, can_restart, time_range)
                frames = _iter_faces(task, video, time_range)
                if isinstance(job, BlurJob) and job.masks:
                    frames = _write_masks(job, task, video, options, frames)
                with write_video(output, video, options) as writer, closing(frames):
                    for frame, faces in frames:
                        writer.write_frame(edit_frame(frame, faces, video.projection))
                        if frame.index >= next_index:
                            next_index = frame.index + 1
                            yield frame, faces
                    if not next_index and time_range.is_bounded:
                        raise MediaError("it has no frame between `start` and `end`")
                notices = video.notices + writer.list_notices()
            break
        except CanvasTooSmallError:
            with _open_input(job, task) as video:
                video.time_range = time_range
                canvas_size = measure_canvas_size(video.iter_frames())
    for notice in notices:
        task.add_notice(notice)


def _write_masks(
    job: BlurJob,
    task: FileTask,
    video: VideoSource,
    options: OutputOptions,
    frames: _FramesWithFaces,
) -> _FramesWithFaces:
    """Pass on `frames`, and encode their masks with the size and the times of the output."""
    assert job.masks
    path = Path(job.masks, f"{task.input_file.relative}.mov")
    options = replace(options, muxer="mov", audio=False, encoder_options=MASK_ENCODER_OPTIONS)
    with (
        task.stage_output(path) as staged,
        write_video(staged, video, options) as writer,
        closing(frames),
    ):
        for frame, faces in frames:
            writer.write_frame(_render_mask_frame(job.redactor, frame, faces, video.projection))
            yield frame, faces


def _open_input(job: Job, task: FileTask) -> AbstractContextManager[VideoSource]:
    source = task.video_source
    if isinstance(source, LiveSource):
        from fuseface.media.live_reader import open_live_source  # Files need no TLS or camera code.

        return open_live_source(source, job.keep_partial, task.max_pixels)
    name = None if isinstance(source, Path) else task.input_file.name
    return open_video(source, job.keep_partial, task.max_pixels, name)


@contextmanager
def _open_output(task: FileTask, path: Path, video: VideoSource) -> Iterator[Path | IO[bytes]]:
    if task.output_stream is not None:
        with translate_write_errors("the output stream"):
            yield task.output_stream
    elif video.is_live:  # It cannot be recorded again, so a failure must not discard the output.
        with translate_write_errors(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.unlink(missing_ok=True)  # The runner has checked that it may be replaced.
            yield path
    else:
        with task.stage_output(path) as temporary_path:
            yield temporary_path


def _iter_faces(task: FileTask, video: VideoSource, time_range: TimeRange) -> _FramesWithFaces:
    if task.has_edited_faces:
        video.time_range = time_range
        return ((f, task.get_edited_faces(f.index, *f.size)) for f in video.iter_frames())
    face_source = task.face_source
    return track_faces(video, face_source.get_video_detector(), face_source.workers, time_range)


def _redact_frame(
    redactor: Redactor, frame: Frame, faces: Faces, projection: VideoProjection
) -> Frame:
    if not len(faces):
        return frame
    matrix = None if redactor.overlay is None else compute_color_matrix(frame.native)

    def redact_plane(plane: Plane, channels: slice) -> None:
        rows = None if matrix is None else matrix[channels]
        for view, view_faces in split_views(plane.pixels, faces.scaled(plane.scale), projection):
            redactor.redact_faces(view, view_faces, plane.black, projection.equirectangular, rows)

    luma, u, v = get_planes(frame.native)
    redact_plane(luma, slice(0, 1))
    chroma = cv2.merge([u.pixels, v.pixels])  # One mask per face serves both.
    redact_plane(u._replace(pixels=chroma), slice(1, 3))
    u.pixels[:], v.pixels[:] = cv2.split(chroma)
    return frame


def _draw_frame(frame: Frame, faces: Faces, projection: VideoProjection) -> Frame:
    image = frame.image
    for view, view_faces in split_views(image, faces, projection):
        view[:] = draw_faces(view, view_faces, projection.equirectangular)
    return frame.with_pixels(image)


def _render_mask_frame(
    redactor: Redactor, frame: Frame, faces: Faces, projection: VideoProjection
) -> Frame:
    mask = np.zeros(frame.size[::-1], np.uint8)
    for view, view_faces in split_views(mask, faces, projection):
        height, width = view.shape
        view[:] = redactor.render_mask(view_faces, width, height, projection.equirectangular)
    return frame.with_gray_levels(mask)
