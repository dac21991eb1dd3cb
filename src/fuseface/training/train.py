"""Trains any recipe: reads the data, calls the recipe's trainer, saves and validates the model."""

import os
import zlib
from collections.abc import Sequence
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from rich.progress import Progress

from fuseface.detection.model_file import Model, PaperModel, load_model, save_model
from fuseface.errors import DataError, ModelError, UsageError
from fuseface.training import distributed
from fuseface.training.compact.train import CompactTrainer
from fuseface.training.data.sources import DataSource, read_sources
from fuseface.training.paper.train import train_paper
from fuseface.training.recipes import PaperRecipe, Recipe
from fuseface.training.run import TrainingOptions, TrainingRun
from fuseface.training.validation import ValidationReport, validate_model

MIN_LABELLED_IMAGE_COUNT = 20


class PaperTrainer:
    """The counterpart of `CompactTrainer`."""

    max_validation_count = 24
    has_checkpoints = needs_faces = True

    def __init__(
        self, recipe: PaperRecipe, options: TrainingOptions, initial_model: Model | None
    ) -> None:
        if names := options.list_compact_options():
            raise UsageError(f"`{names[0]}` is not for the recipe paper")
        if options.head_only and options.clarifai:
            raise UsageError("`clarifai` trains a network, which `head_only` keeps")
        if options.head_only and not isinstance(initial_model, PaperModel):
            raise ModelError(
                f"{options.initial_model}: expected the paper's model, got a compact one"
            )
        self._recipe, self._options, self._initial_model = recipe, options, initial_model

    def describe_recipe(self) -> dict[str, Any]:
        return asdict(self._recipe)

    def train(
        self, run: TrainingRun, sources: Sequence[DataSource], provenance: dict[str, Any]
    ) -> PaperModel | None:
        return train_paper(
            run,
            self._recipe,
            sources,
            self._initial_model,
            provenance,
            head_only=self._options.head_only,
            clarifai=self._options.clarifai,
        )


def train_model(
    recipe: Recipe,
    data: Sequence[Path],
    output: Path,
    progress: Progress,
    options: TrainingOptions | None = None,
) -> ValidationReport | None:
    """Train a model and save it. Under `torchrun`, only rank 0 returns a report.

    Args:
        recipe: Its `minutes` are the budget, unless `options.steps` is given.
        data: Labelled directories, or the collection of public datasets.
        output: The model file. The same call resumes from the directory `<output>.checkpoints`.
        progress: It receives the progress bars and messages.
        options: The initial weights, the seed and the other choices.
    """
    options = options or TrainingOptions()
    if (options.head_only or options.features_only) and not options.initial_model:
        options = replace(options, initial_model=recipe.name)
    initial_model = load_model(options.initial_model) if options.initial_model else None
    trainer = (
        PaperTrainer(recipe, options, initial_model)
        if isinstance(recipe, PaperRecipe)
        else CompactTrainer(recipe, options, initial_model)
    )
    output.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(output.parent, os.W_OK):
        raise UsageError(f"{output.parent}: cannot write to this directory")

    with distributed.init_process_group():
        progress.console.quiet |= distributed.get_rank() > 0
        sources = read_sources(data, classes=options.classes, background=options.background)
        for source in sources:
            progress.print(source.format_report(), highlight=False, markup=False)
        _check_image_count(sources, MIN_LABELLED_IMAGE_COUNT if trainer.needs_faces else 0)
        provenance = _build_provenance(trainer.describe_recipe(), options, sources, initial_model)
        checkpoint_directory = output.with_name(f"{output.name}.checkpoints")
        run = TrainingRun(
            recipe.minutes, options.seed, checkpoint_directory, progress, options.steps
        )
        if trainer.has_checkpoints:
            labels = b"".join(r.boxes.tobytes() for source in sources for r in source.records)
            run.validate_resume(provenance | {"labels_crc32": zlib.crc32(labels)})
        versions = {name: version(name) for name in ("fuseface", "torch", "scikit-learn")}
        model = trainer.train(run, sources, provenance | {"versions": versions})
        if model is None:
            return None
        save_model(model, output)
        progress.print(f"Saved {output}", highlight=False, markup=False)
        models = {"before": initial_model} if initial_model else {}
        plot_path = output.with_name(f"{output.name}.curves.png")
        return validate_model(
            sources, models | {"after": model}, trainer.max_validation_count, plot_path, progress
        )


def _check_image_count(sources: Sequence[DataSource], min_count: int) -> None:
    records = [r for source in sources for r in source.records + source.validation_records]
    if not records:
        raise DataError("none of the images can be read")
    if (count := sum(len(record.boxes) > 0 for record in records)) < min_count:
        raise DataError(
            f"too few images with a labelled face: expected {min_count} or more, got {count}"
        )


def _build_provenance(
    recipe: dict[str, Any],
    options: TrainingOptions,
    sources: Sequence[DataSource],
    initial_model: Model | None,
) -> dict[str, Any]:
    if options.steps:
        recipe = recipe | {"minutes": None, "steps": options.steps}
    provenance = {"recipe": recipe, "data": [s.get_counts() for s in sources], "seed": options.seed}
    if initial_model:
        checksum = zlib.crc32(initial_model.weights)
        provenance["from"] = initial_model.provenance | {"weights_crc32": checksum}
    if options.head_only:
        provenance["head_only"] = True
    if options.features_only:
        provenance["features_only"] = True
    paths = options.get_pretrained_paths()
    return provenance | {
        f"{name}_crc32": zlib.crc32(path.read_bytes()) for name, path in paths.items()
    }
