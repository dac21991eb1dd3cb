"""The features that a head is fitted on, and the sample of them that a model file stores.

With that sample the head can be refitted without the images. It holds no pixels.
"""

import io
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from fuseface.errors import ModelError, format_error
from fuseface.training.data.array_records import build_record, save_record, select_rows
from fuseface.training.data.matching import MatchedProposals

STORED_COUNTS = (9000, 3000)
"""Of the training and of the validation examples."""
HARD_EXAMPLE_LOGIT_SLOPE = 2
HARD_EXAMPLE_MAX_LOGIT = -0.5
"""An example's sampling weight is exp(slope × its proposal logit, clamped to this)."""
USER_NEGATIVE_SAMPLING_WEIGHT = 10
_MAX_TRAINING_LEVEL = 127  # Of 255, which leaves room for larger validation features.


class FeatureSet(NamedTuple):
    """N proposals, with each network's (N, D) features."""

    proposals: MatchedProposals
    global_features: ndarray
    local_features: ndarray
    is_user_negative: ndarray
    """(N,) true for a false positive in a user's background images."""

    def get_head_inputs(self) -> dict[str, ndarray]:
        """Return the inputs that the pipeline gives the head for these proposals."""
        levels = self.proposals.pyramid_levels
        return {
            "global_features": self.global_features,
            "local_features": self.local_features,
            "proposal_logits": self.proposals.logits,
            "roi_sizes": self.proposals.rois.sizes / np.exp2(levels),
            "pyramid_levels": levels,
        }


class _QuantizedExamples(NamedTuple):
    """The features are uint8, to be multiplied by their column's scale."""

    training: FeatureSet
    validation: FeatureSet
    global_scales: ndarray
    local_scales: ndarray


def sample_hard_examples(examples: FeatureSet, max_count: int, seed: int) -> ndarray:
    """Return row indices, favoring confident proposals, whose class the SVM will decide."""
    logits = np.minimum(examples.proposals.logits, HARD_EXAMPLE_MAX_LOGIT, dtype=float)
    weights = np.exp(HARD_EXAMPLE_LOGIT_SLOPE * logits)
    weights[examples.is_user_negative] *= USER_NEGATIVE_SAMPLING_WEIGHT
    count = min(max_count, len(weights))
    return np.random.default_rng(seed).choice(len(weights), count, False, weights / weights.sum())


def serialize_examples(training: FeatureSet, validation: FeatureSet, seed: int = 0) -> bytes:
    """Return a sample of both sets as a model's `examples`."""
    global_scales, local_scales = (
        np.maximum(features.max(0), 1e-6) / _MAX_TRAINING_LEVEL
        for features in (training.global_features, training.local_features)
    )

    def quantize_features(features: ndarray, scales: ndarray) -> ndarray:
        return (features / scales).round().clip(0, 255).astype(np.uint8)

    def quantize_sample(examples: FeatureSet, count: int) -> FeatureSet:
        examples = select_rows(examples, sample_hard_examples(examples, count, seed))
        return examples._replace(
            global_features=quantize_features(examples.global_features, global_scales),
            local_features=quantize_features(examples.local_features, local_scales),
        )

    training, validation = map(quantize_sample, (training, validation), STORED_COUNTS, strict=True)
    file = io.BytesIO()
    record = _QuantizedExamples(training, validation, global_scales, local_scales)
    save_record(record, file, compress=True)
    return file.getvalue()


def deserialize_examples(content: bytes) -> list[FeatureSet]:
    """Return the training and the validation examples of a model."""
    try:
        with np.load(io.BytesIO(content), allow_pickle=False) as archive:
            arrays = dict(archive)
        for split in ("training", "validation"):  # Formats 1 to 3 lack this column.
            default = np.zeros_like(arrays[f"{split}.is_user_negative"])
            arrays.setdefault(f"{split}.proposals.has_precise_landmarks", default)
        stored = build_record(_QuantizedExamples, arrays)
        return [
            examples._replace(
                global_features=examples.global_features * stored.global_scales,
                local_features=examples.local_features * stored.local_scales,
            )
            for examples in (stored.training, stored.validation)
        ]
    except Exception as error:  # ZIP, NumPy and the arrays' shapes each fail in many ways.
        raise ModelError(f"the model's examples are damaged ({format_error(error)})") from None
