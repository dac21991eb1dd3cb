"""`-` as the standard input or output of `detect`, `blur` and `crop`."""

import sys
from pathlib import Path
from typing import BinaryIO

from typer import Context

from fuseface.batch.inputs import Inputs, StreamInputs
from fuseface.batch.stream_input import open_stream_input
from fuseface.cli.live import open_live_inputs, reject_url_outputs
from fuseface.errors import UsageError

STANDARD_STREAM = Path("-")


def open_inputs(context: Context, paths: list[str], has_other_files: bool = False) -> Inputs:
    """Return the command's inputs. Standard input stays open as long as `context`."""
    reject_url_outputs(context)
    if live_inputs := open_live_inputs(context, paths):
        return live_inputs
    if "-" not in paths:
        return Inputs(paths, has_other_files)
    if len(paths) > 1:
        raise UsageError("- is standard input, and must be the only input")
    _reject_options(context, "standard input", "ray", "resume")
    if sys.stdin.isatty():
        raise UsageError("standard input is a terminal; expected a piped image or video")
    input_file = context.with_resource(open_stream_input(sys.stdin.buffer, "-"))
    return StreamInputs(input_file, sys.stdin.buffer)


def get_output_stream(context: Context, inputs: Inputs, output: Path) -> BinaryIO | None:
    """Return standard output if `output` is `-`, and otherwise None."""
    if output != STANDARD_STREAM:
        return None
    if not inputs.is_single_file:
        raise UsageError("standard output holds one file; expected a directory for several inputs")
    _reject_options(context, "standard output", "ray", "resume", "review", "masks")
    if sys.stdout.isatty():
        raise UsageError("standard output is a terminal; redirect it to a file or a pipe")
    if inputs.contains_file(sys.stdout.buffer):
        raise UsageError("standard output is the input, which is never overwritten")
    return sys.stdout.buffer


def _reject_options(context: Context, stream_name: str, *names: str) -> None:
    for name in filter(context.params.get, names):
        raise UsageError(f"`{name}` cannot be used with {stream_name}")
