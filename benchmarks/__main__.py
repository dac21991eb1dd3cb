"""The benchmarks' command line. Each command prints Markdown tables."""

import typer

from benchmarks.coverage import coverage
from benchmarks.detectors import detectors
from benchmarks.directories import directories
from benchmarks.editing import mask_cost, mask_coverage, portraits
from benchmarks.features import batches, dataset_copies, features
from benchmarks.live import live
from benchmarks.paper import paper
from benchmarks.recognition import recognition
from benchmarks.review import review
from benchmarks.scaling import scaling
from benchmarks.server import server
from benchmarks.stages import stages
from benchmarks.videos import videos
from fuseface.cli.command_classes import Command, Group

app = typer.Typer(
    cls=Group, add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False
)
for command in (
    detectors,
    directories,
    coverage,
    videos,
    live,
    features,
    batches,
    dataset_copies,
    mask_cost,
    mask_coverage,
    portraits,
    recognition,
    review,
    scaling,
    server,
    stages,
    paper,
):
    app.command(cls=Command)(command)
app()
