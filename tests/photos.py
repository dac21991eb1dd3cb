"""Small generated photos, and running a job on one in-process."""

import io
import struct
import zlib
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image
from support import PORTRAIT_FACE, measure_sharpness, read_portrait

from fuseface import Detector
from fuseface.batch.face_source import FaceSource
from fuseface.batch.file_task import FileTask
from fuseface.batch.inputs import InputFile
from fuseface.batch.jobs import BlurJob
from fuseface.batch.photo_jobs import process_photo
from fuseface.media.codecs import load_codec

PHOTO = read_portrait()[:256, 96:384]
"""(256, 288, 3) uint8. Rows from 235 on are outside the redacted region."""
PHOTO.flags.writeable = False
PHOTO_FACE = PORTRAIT_FACE - [96, 0, 96, 0]

load_codec("HEIF")  # Registers the format with Pillow.


@cache
def _get_detector():
    return Detector(threads=1)


def run_job(job, path):
    """Return the result, and move the staged outputs to their paths."""
    task = FileTask(InputFile(str(path), path, Path(path.name)), FaceSource(_get_detector(), 1))
    result = process_photo(job, task)
    for output_path, temporary_path in task.staged_outputs.items():
        temporary_path.replace(output_path)
    return result


def blur_photo(path, suffix=None, **options):
    """Blur into `out` beside the input, in the format of `suffix` if given. Return the path."""
    output_path = path.parent / "out" / (f"converted{suffix}" if suffix else path.name)
    run_job(BlurJob(output_path if suffix else output_path.parent, bool(suffix), **options), path)
    return output_path


def is_redacted(pixels, original=PHOTO):
    return measure_sharpness(pixels, PHOTO_FACE) < measure_sharpness(original, PHOTO_FACE) / 2


def encode_with_pillow(pixels, format_name, **options):
    file = io.BytesIO()
    Image.fromarray(np.asarray(pixels)).save(file, format_name, **options)
    return file.getvalue()


def make_png_chunk(body):
    """`body` is the chunk type and the payload."""
    return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))
