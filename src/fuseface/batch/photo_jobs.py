"""Applying the `detect`, `blur` and `crop` jobs to one image file, one frame at a time."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from itertools import count
from pathlib import Path

from numpy import ndarray
from PIL import Image

from fuseface.batch.file_task import FileTask
from fuseface.batch.jobs import BlurJob, CropJob, DetectJob, Job
from fuseface.detection.panorama import detect_panorama
from fuseface.detection.postprocess import merge_faces
from fuseface.editing.cropping import Cropper
from fuseface.editing.drawing import draw_faces
from fuseface.faces import Faces
from fuseface.media.image_reader import get_projection, read_downscaled, read_frame
from fuseface.media.image_writer import Encoding, ImageWriter, encode_image
from fuseface.media.pixels import ImageFrame
from fuseface.media.projection import Equirectangular
from fuseface.media.pyramid import Pyramid
from fuseface.result import Result

type _FrameEditor = Callable[[ImageFrame, Result, Equirectangular | None], ImageFrame]


def process_photo(job: Job, task: FileTask) -> Result:
    """Return the primary frame's result, with the other frames' in `later_frames`."""
    with task.open_image() as image:
        match job:
            case DetectJob():
                first, *others = _detect_photo(job, task, image)
            case BlurJob():
                first, *others = _blur_photo(job, task, image)
            case CropJob():
                first, *others = _crop_photo(job, task, image)
    return replace(first, later_frames=tuple(others)) if others else first


def _detect_photo(job: DetectJob, task: FileTask, image: Image.Image) -> Iterator[Result]:
    def draw_frame(
        frame: ImageFrame, result: Result, projection: Equirectangular | None
    ) -> ImageFrame:
        return ImageFrame(
            draw_faces(frame.to_rgb(), result.faces, projection), "RGB", frame.duration
        )

    if output_path := job.get_output_path(task.input_file):
        yield from _write_edited_copy(task, image, draw_frame, output_path)
        return
    detector = task.face_source.detector
    for index, page in enumerate(task.iter_frames(image)):
        factor = 1 if get_projection(page) else detector.get_max_downscale_factor(*page.size)
        decoded = read_downscaled(page, factor)
        if decoded.downscale_factor == 1:
            yield _get_frame_result(task, index, decoded.pixels, get_projection(page))
        else:
            faces = detector.detect_downscaled(*decoded)
            yield Result(task.input_file.name, decoded.width, decoded.height, faces)


def _blur_photo(job: BlurJob, task: FileTask, image: Image.Image) -> Iterator[Result]:
    def redact_frame(
        frame: ImageFrame, result: Result, projection: Equirectangular | None
    ) -> ImageFrame:
        matrix = None if job.redactor.overlay is None else frame.compute_color_matrix()
        job.redactor.redact_faces(frame.pixels, result.faces, frame.black, projection, matrix)
        if mask_path := job.get_mask_path(task.input_file, next(frame_indices)):
            mask = job.redactor.render_mask(result.faces, result.width, result.height, projection)
            task.write_output(mask_path, encode_image(mask, mask_path.suffix))
        return frame

    frame_indices = count()
    output_path = job.get_output_path(task.input_file)
    suffix = output_path.suffix if job.to_file else None
    return _write_edited_copy(
        task, image, redact_frame, output_path, suffix, job.keep_metadata, job.keep_layout
    )


def _crop_photo(job: CropJob, task: FileTask, image: Image.Image) -> Iterator[Result]:
    suffix, crop_count = job.get_output_path(task.input_file).suffix, 0
    for index, page in enumerate(task.iter_frames(image)):
        pyramid, projection = Pyramid(read_downscaled(page, 1).pixels), get_projection(page)
        result = _get_frame_result(task, index, pyramid[0], projection)
        faces = job.cropper.select_faces(result.faces, result.width, result.height, projection)
        encoding = Encoding.from_suffix(suffix, page if len(faces) else None)
        encoding = encoding.with_resolution(job.dpi)
        _report_portrait_problems(job.cropper, task, result, faces, projection)
        for face in faces:
            crop_count += 1
            content = encoding.encode(ImageFrame(job.cropper.crop_face(pyramid, face, projection)))
            task.write_output(job.get_output_path(task.input_file, crop_count), content)
        yield replace(result, faces=faces)
    if not crop_count:
        task.add_notice("no face")


def _report_portrait_problems(
    cropper: Cropper,
    task: FileTask,
    result: Result,
    selected: Faces,
    projection: Equirectangular | None,
) -> None:
    notices = []
    if cropper.is_portrait and len(result.faces) > 1:
        cropped = "each" if cropper.select == "all" else f"the {cropper.select} one"
        notices.append(f"{len(result.faces)} faces; cropped {cropped}")
    for face in () if projection else selected:
        notices.append(cropper.describe_framing_error(face, result.width, result.height) or "")
    for notice in notices:
        if notice and notice not in task.notices:  # The frames of an animation repeat them.
            task.add_notice(notice)


def _write_edited_copy(
    task: FileTask,
    image: Image.Image,
    edit_frame: _FrameEditor,
    output_path: Path,
    suffix: str | None = None,
    keep_metadata: bool = False,
    keep_layout: bool = False,
) -> Iterator[Result]:
    """Yield each frame's result, and then stage the edited frames as `Encoding.from_image` says."""
    with ExitStack() as stack:
        for index, page in enumerate(task.iter_frames(image)):
            frame, projection = read_frame(page), get_projection(page)
            if index == 0:
                encoding = Encoding.from_image(page, suffix, keep_metadata)
                encoding = encoding.with_stored_layout(page) if keep_layout else encoding
                writer = stack.enter_context(ImageWriter(encoding, task.create_spool_file))
            result = _get_editable_frame_result(task, index, frame, projection)
            writer.add_frame(edit_frame(frame, result, projection))
            yield result
        if content := writer.encode_single_frame():
            task.write_output(output_path, content)
        else:
            with task.open_output(output_path) as file:
                writer.write_frames(file)


def _get_editable_frame_result(
    task: FileTask, index: int, frame: ImageFrame, projection: Equirectangular | None
) -> Result:
    """A copy keeps alpha and deep samples, so the faces that only they show are included."""
    pixels = frame.to_rgb()
    result = _get_frame_result(task, index, pixels, projection)
    for rendering in () if task.has_edited_faces else frame.iter_other_renderings(pixels):
        faces = _get_frame_result(task, index, rendering, projection).faces
        result = replace(result, faces=merge_faces(result.faces, faces))
    return result


def _get_frame_result(
    task: FileTask, index: int, pixels: ndarray, projection: Equirectangular | None
) -> Result:
    height, width = pixels.shape[:2]
    if task.has_edited_faces:
        faces = task.get_edited_faces(index, width, height)
    elif projection:
        faces = detect_panorama(task.face_source.detector.detect, pixels, projection)
    else:
        faces = task.face_source.detector.detect(pixels)
    return Result(task.input_file.name, width, height, faces)
