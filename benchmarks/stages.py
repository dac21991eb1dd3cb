"""What box regression, the SVM, fusion and flip TTA each add to a compact model, on WIDER dev."""

import copy
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from benchmarks.datasets import load_wider_dev
from benchmarks.options import DataDirectory
from fuseface import Detector, read_image
from fuseface.detection.model_file import load_model
from fuseface.detection.pipeline import TwoStagePipeline
from fuseface.evaluation.benchmark import CURVE_THRESHOLD
from fuseface.evaluation.markdown_table import MarkdownTable
from fuseface.formats.annotations import ImageAnnotation
from fuseface.formats.detections import Detections
from fuseface.media.pyramid import Pyramid
from fuseface.parallel import map_ordered

_FEATURE_FIELDS = ("global_features", "local_features")


def stages(data: DataDirectory, model: str = "fast") -> None:
    """Refit the head on the model's stored examples, with one part omitted at a time."""
    # Only this benchmark needs PyTorch.
    from fuseface.training.compact.examples import deserialize_examples
    from fuseface.training.compact.head import fit_compact_head
    from fuseface.training.export import export_head

    dev, table = load_wider_dev(data), MarkdownTable("AP on WIDER dev, in %")
    loaded_model = load_model(model)
    splits = deserialize_examples(loaded_model.examples)
    # Legacy scoring is for the stored head only, not for refitted ones.
    config = replace(loaded_model.config, legacy_scoring=None)
    pipeline = TwoStagePipeline.from_model(replace(loaded_model, config=config), threads=1)

    def add_row(title: str, detections: Iterable[Detections]) -> None:
        for level, precision in dev.score_detections(list(detections)).metrics.items():
            table[title, level] = 100 * precision

    def add_head_row(title: str, head, flip_tta: bool = False) -> None:
        variant = replace(
            loaded_model, head=export_head(head), config=replace(config, flip_tta=flip_tta)
        )
        add_row(title, dev.run_detector(Detector(variant, CURVE_THRESHOLD, threads=1)))

    def generate_proposals(record: ImageAnnotation) -> Detections:
        proposals = pipeline.generate_proposals(Pyramid(read_image(record.path)))
        return Detections.from_arrays(proposals.boxes, proposals.logits)

    def fit_head_without(field: str):
        head = fit_compact_head(
            *(split._replace(**{field: np.zeros_like(getattr(split, field))}) for split in splits)
        )
        head.feature_scales[_FEATURE_FIELDS.index(field)] = 0
        return head

    fused_head = fit_compact_head(*splits)
    # Its score increases with the proposal logit, and depends on nothing else.
    regression_head = copy.deepcopy(fused_head)
    regression_head.svm_weight, regression_head.bias = 0.0, 2.0
    regression_head.covariate_weights.zero_()[0] = 2

    add_row("Proposals alone", map_ordered(generate_proposals, dev.records))
    add_head_row("With box regression", regression_head)
    add_head_row("With the SVM: global network alone", fit_head_without("local_features"))
    add_head_row("With the SVM: local network alone", fit_head_without("global_features"))
    add_head_row("With the SVM: both, fused", fused_head)
    if config.flip_tta:
        add_head_row("With flip TTA", fused_head, flip_tta=True)
    table.show()
