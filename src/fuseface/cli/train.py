"""The `train` command."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, get_args

from typer import Argument, Option

from fuseface.cli.reporting import print_message
from fuseface.errors import UsageError

if TYPE_CHECKING:
    from fuseface.training.validation import ValidationReport

RecipeName = Literal["fast", "accurate", "paper"]

_COMPACT_PANEL = "fast and accurate"
_PAPER_PANEL = "The paper's model"


def train(
    name: Annotated[RecipeName, Argument(metavar="fast|accurate|paper", help="The recipe.")],
    output: Annotated[Path, Option("--output", "-o", dir_okay=False, help="The model file.")],
    data: Annotated[
        list[Path] | None,
        Option(
            exists=True,
            file_okay=False,
            metavar="PATH...",
            help="Labelled directories, or the collection of public datasets.",
        ),
    ] = None,
    background: Annotated[
        list[Path] | None,
        Option(
            exists=True,
            file_okay=False,
            metavar="PATH...",
            help="Directories of images that contain no faces.",
        ),
    ] = None,
    classes: Annotated[
        list[str] | None, Option(metavar="NAME...", help="The label classes that are faces.")
    ] = None,
    initial_model: Annotated[
        str | None, Option("--from", metavar="MODEL", help="Fine-tune this model's networks.")
    ] = None,
    minutes: Annotated[
        float | None, Option(min=0.01, help="The time budget.", show_default="the recipe's")
    ] = None,
    steps: Annotated[
        int | None,
        Option(min=1, help="Bound training by optimizer steps, so that it repeats exactly."),
    ] = None,
    head_only: Annotated[
        bool,
        Option("--head-only", help="Keep the networks, and refit PCA, the SVM and the regressors."),
    ] = False,
    features_only: Annotated[
        bool,
        Option("--features-only", help="Keep the proposal network, and train the later stages."),
    ] = False,
    seed: Annotated[int, Option(min=0, help="Sets the initial weights and every batch.")] = 0,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the model file.")] = False,
    teacher: Annotated[
        Path | None,
        Option(
            exists=True,
            dir_okay=False,
            help="ImageNet's ResNet-34, as safetensors, to train a teacher that pseudo-labels "
            "the datasets that are not fully annotated.",
            rich_help_panel=_COMPACT_PANEL,
        ),
    ] = None,
    resnet: Annotated[
        Path | None,
        Option(
            exists=True,
            dir_okay=False,
            help="ImageNet's ResNet-18, as safetensors, to initialize accurate's global network.",
            rich_help_panel=_COMPACT_PANEL,
        ),
    ] = None,
    mobilenet: Annotated[
        Path | None,
        Option(
            exists=True,
            dir_okay=False,
            help="ImageNet's MobileNetV4-Conv-Small, as safetensors, for a new proposal network.",
            rich_help_panel=_COMPACT_PANEL,
        ),
    ] = None,
    as_published: Annotated[
        bool,
        Option(
            "--as-published",
            help="Fine-tune every weight by the paper's SGD. It needs a GPU.",
            rich_help_panel=_PAPER_PANEL,
        ),
    ] = False,
    clarifai: Annotated[
        Path | None,
        Option(
            exists=True,
            dir_okay=False,
            help="A pretrained ZFNet, as safetensors.",
            rich_help_panel=_PAPER_PANEL,
        ),
    ] = None,
) -> None:
    """Train a model. The same command resumes a run that was interrupted.

    Example: fuseface train fast --from fast --data labelled/ --minutes 10 -o mine.fuseface
    """
    if not data and not background:
        raise UsageError("give --data, --background or both")
    if minutes and steps:
        raise UsageError("give --minutes or --steps, not both")
    if output.exists() and not overwrite:
        raise UsageError(f"{output} exists; give --overwrite to replace it")
    if str(output) in get_args(RecipeName):
        raise UsageError(f"--model {output} would mean the built-in model; name another output")
    if as_published and name != "paper":
        raise UsageError(f"--as-published is for paper, not {name}")
    from fuseface.cli.progress import progress_bars
    from fuseface.training import recipes
    from fuseface.training.run import TrainingOptions
    from fuseface.training.train import train_model

    paper_recipe = recipes.PAPER_AS_PUBLISHED if as_published else recipes.PAPER
    recipe = recipes.COMPACT_RECIPES.get(name) or paper_recipe
    default_minutes = recipes.HEAD_ONLY_MINUTES if head_only and name != "paper" else recipe.minutes
    options = TrainingOptions(
        initial_model=initial_model,
        head_only=head_only,
        features_only=features_only,
        steps=steps,
        seed=seed,
        classes=classes or (),
        background=background or (),
        teacher=teacher,
        resnet=resnet,
        mobilenet=mobilenet,
        clarifai=clarifai,
    )
    recipe = replace(recipe, minutes=minutes or default_minutes)
    with progress_bars() as progress:
        report = train_model(recipe, data or (), output, progress, options)
    if report:
        _print_report(report)


def _print_report(report: ValidationReport) -> None:
    if report.average_precisions:
        figures = ", ".join(f"{ap:.1%} {key}" for key, ap in report.average_precisions.items())
        print(f"AP on {report.validation_image_count:,} validation images: {figures}")
    if report.false_positive_counts:
        figures = ", ".join(f"{n:,} {key}" for key, n in report.false_positive_counts.items())
        image_count = report.background_image_count
        print(f"False positives in {image_count:,} background images used in training: {figures}")
    if report.plot_path:
        print_message(f"Wrote the precision-recall curves to {report.plot_path}")
