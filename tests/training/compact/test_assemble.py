import math
from pathlib import Path

import numpy as np
from rich.progress import Progress
from support import PORTRAIT, PORTRAIT_FACE

from fuseface.detection.model_file import load_model
from fuseface.formats.annotations import ImageAnnotation
from fuseface.training.compact.assemble import extract_background_sets
from fuseface.training.compact.config import ExtractionConfig
from fuseface.training.data.sources import DataSource
from fuseface.training.run import TrainingRun


def test_background_sets_have_only_negatives_from_the_background_sources():
    """The portrait stands in for a background image, because it always gives proposals."""
    labelled = [ImageAnnotation.from_arrays("a", PORTRAIT, [PORTRAIT_FACE])]
    empty = [ImageAnnotation.from_arrays("b", PORTRAIT)]
    sources = [
        DataSource("faces", labelled, validation_records=labelled),
        DataSource("unlabelled", empty, is_fully_annotated=False, validation_records=empty),
        DataSource("background", empty, validation_records=empty),
    ]
    config = ExtractionConfig(8, 4, background_ratio=0.5)
    run = TrainingRun(1, 0, Path(), Progress(disable=True))
    training, validation = extract_background_sets(
        run, config, load_model("fast"), sources, math.inf
    )
    assert (len(training), len(validation)) == (4, 2)
    assert not np.concatenate([each.proposals.ious for each in training + validation]).any()
