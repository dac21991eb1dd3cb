"""Utilities for tests that run the batch commands in-process on small generated images."""

import io
import shlex
from contextlib import redirect_stderr, redirect_stdout
from functools import cache
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
from PIL import Image
from support import read_portrait

from fuseface.batch.face_source import DetectorOptions
from fuseface.cli.app import main

_load_cached_detector = cache(DetectorOptions.load_detector)


class Invocation(NamedTuple):
    status: int
    stdout: str
    stderr: str


def invoke_cli(command_line, status=0):
    """Run a command in this process, and assert its exit status unless `status` is None."""
    stdout, stderr = io.StringIO(), io.StringIO()
    with (
        patch.object(DetectorOptions, "load_detector", lambda self: _load_cached_detector(self)),
        redirect_stdout(stdout),
        redirect_stderr(stderr),
    ):
        try:
            main(shlex.split(command_line))
        except SystemExit as exit_error:
            invocation = Invocation(exit_error.code or 0, stdout.getvalue(), stderr.getvalue())
    assert status in (None, invocation.status), invocation.stderr
    return invocation


@cache
def make_jpeg(face_count=1, variant=0):
    """Return an 80 px high JPEG with `face_count` faces. Each `variant` has different pixels."""
    tile = read_portrait()[40 + variant : 200 + variant : 2, 145:305:2]
    pixels = np.hstack([tile] * face_count) if face_count else np.full_like(tile, 90 + variant)
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", quality=90)
    return file.getvalue()


def write_files(contents):
    for name, content in contents.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content)


def read_tree(directory):
    """Return the content of every file under `directory`, hidden ones too, by relative path."""
    paths = sorted(path for path in Path(directory).rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}
