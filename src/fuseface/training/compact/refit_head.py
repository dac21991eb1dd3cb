"""Refits a compact model's head on new images, together with the examples that it stores."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fuseface.detection.detector import DEFAULT_THRESHOLD
from fuseface.detection.model_file import CompactModel
from fuseface.detection.onnx_runtime import OnnxSession
from fuseface.detection.refinement import run_head
from fuseface.errors import DataError
from fuseface.training.compact.assemble import extract_feature_sets, merge_feature_sets
from fuseface.training.compact.examples import FeatureSet, deserialize_examples
from fuseface.training.compact.head import attach_head
from fuseface.training.data.sources import DataSource
from fuseface.training.recipes import CompactRecipe
from fuseface.training.run import TrainingRun

TRAINING_TIME_FRACTION = 0.8
"""The rest is for the validation images."""
CONFIDENT_SCORE = 0.9
MAX_LOST_FRACTION = 0.025
"""Of the stored faces that the previous head gives `CONFIDENT_SCORE`."""


def refit_head(
    run: TrainingRun,
    recipe: CompactRecipe,
    sources: Sequence[DataSource],
    model: CompactModel,
    provenance: dict[str, Any],
) -> CompactModel:
    """Return `model` with a new head. False positives in background sources weigh the most."""
    background = [source for source in sources if source.is_background]
    labelled = [source for source in sources if not source.is_background]
    seconds = run.get_seconds(TRAINING_TIME_FRACTION) / (2 if background and labelled else 1)
    training = extract_feature_sets(run, recipe.extraction, model, labelled, seconds)
    for examples in extract_feature_sets(run, recipe.extraction, model, background, seconds):
        training.append(examples._replace(is_user_negative=np.ones_like(examples.is_user_negative)))
    seconds = run.get_seconds(1 - TRAINING_TIME_FRACTION)
    validation = extract_feature_sets(run, recipe.extraction, model, labelled, seconds, True)
    stored = deserialize_examples(model.examples) if model.examples else []
    refitted = attach_head(
        replace(model, provenance=provenance),
        merge_feature_sets(stored[:1] + training, "training"),
        merge_feature_sets(stored[1:] + validation, "validation"),
        recipe.head,
        run.seed,
    )
    if stored:
        check_recall(model, refitted, stored[1])
    return refitted


def check_recall(previous: CompactModel, refitted: CompactModel, examples: FeatureSet) -> None:
    """Reject a head that has learned to miss faces, as it does when labels are missing."""
    previous_scores, scores = (
        run_head(OnnxSession(model.head), **examples.get_head_inputs())[0]
        for model in (previous, refitted)
    )
    is_lost = scores[previous_scores >= CONFIDENT_SCORE] < DEFAULT_THRESHOLD
    if (lost_fraction := is_lost.sum() / max(len(is_lost), 1)) > MAX_LOST_FRACTION:
        raise DataError(
            f"the new head would miss {lost_fraction:.0%} of the faces that the previous head "
            f"detects confidently (limit {MAX_LOST_FRACTION:.1%}); label every face in `data`, "
            "and keep faces out of `background`"
        )
