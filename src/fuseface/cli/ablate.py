"""The `ablate` command."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Option

from fuseface.cli.reporting import print_message
from fuseface.detection.model_file import PaperModel, load_model
from fuseface.errors import UsageError

Part = StrEnum("Part", "dev guided dense")


def ablate(
    data: Annotated[
        Path,
        Option(
            exists=True,
            file_okay=False,
            help="The directory of public datasets, with fddb and afw.",
        ),
    ],
    output: Annotated[
        Path, Option("--output", "-o", file_okay=False, help="A directory for the figures.")
    ],
    model: Annotated[str, Option(help="paper, or a model file from `train paper`.")] = "paper",
    part: Annotated[
        list[Part] | None, Option(help="Which tables. Repeatable.", show_default="all")
    ] = None,
    features: Annotated[
        Path | None,
        Option(
            file_okay=False,
            help="The feature cache. The model's checkpoints hold those it was fitted on.",
            show_default="OUTPUT/features",
        ),
    ] = None,
    minutes: Annotated[
        float | None,
        Option(
            min=0.01,
            help="The training budget that sets how many features the heads get.",
            show_default="the model's",
        ),
    ] = None,
    images: Annotated[
        int | None,
        Option(min=1, help="Subsample each test set to this many images.", show_default="all"),
    ] = None,
    dense_images: Annotated[int, Option(min=1, help="FDDB images for the sliding window.")] = 100,
    min_face: Annotated[
        float, Option(min=28, max=224, metavar="PX", help="The sliding window's minimum face size.")
    ] = 150,
    fddb_overlay: Annotated[
        list[Path] | None, Option(exists=True, help="Another detector's ROC file. Repeatable.")
    ] = None,
    afw_overlay: Annotated[
        list[Path] | None, Option(exists=True, help="Another detector's results. Repeatable.")
    ] = None,
) -> None:
    """Reproduce the paper's tables, as Markdown, and its figures. The same command resumes.

    Example: fuseface ablate --data data/ -o ablation/
    """
    from fuseface.cli.progress import progress_bars
    from fuseface.training.paper.ablation import Ablation
    from fuseface.training.run import TrainingRun

    paper_model, parts = load_model(model), part or list(Part)
    if not isinstance(paper_model, PaperModel):
        raise UsageError(f"{model} is not the paper's model")
    recipe, seed = paper_model.provenance["recipe"], paper_model.provenance["seed"]
    steps = None if minutes else recipe.get("steps")  # A model has either minutes or steps.
    minutes = minutes or recipe["minutes"] or 0
    with progress_bars() as progress:
        run = TrainingRun(minutes, seed, features or output / "features", progress, steps)
        ablation = Ablation(paper_model, data, run, images)
        if "dev" in parts:
            for table in ablation.evaluate_on_dev():
                table.show()
        if "guided" in parts:
            for table in ablation.evaluate_two_stage(output, fddb_overlay or [], afw_overlay or []):
                table.show()
            print_message(f"Drew fddb.png and afw.png in {output}")
        if "dense" in parts:
            ablation.evaluate_sliding_window(dense_images, min_face).show()
