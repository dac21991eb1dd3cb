"""The refinement stage: global and local features of each RoI, then the head.

The head graph holds feature fusion, PCA, the SVM, Platt scaling and the regressors.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from fuseface.detection.box_coder import decode_deltas, flip_deltas
from fuseface.detection.config import InferenceConfig
from fuseface.detection.migration import LEGACY_HEAD_INPUTS, rename_head_inputs
from fuseface.detection.onnx_runtime import OnnxSession
from fuseface.detection.postprocess import RawDetections
from fuseface.detection.proposals import Proposals
from fuseface.detection.rois import CropSpec, Rois, crop_rois
from fuseface.errors import ModelError
from fuseface.media.pyramid import Pyramid

type FeatureFunction = Callable[..., list[ndarray]]
"""Maps one batch of uint8 crops for each `CropSpec` to the global and the local features."""

TTA_MIN_SCORE = 0.1
"""The score from which an RoI is refined again under `flip_tta`."""
_BATCH_SIZE = 64  # Small enough for the crops and their activations to stay in cache.


def extract_features(
    feature_extractor: FeatureFunction,
    crop_specs: Sequence[CropSpec],
    pyramid: Pyramid,
    rois: Rois,
    flip: bool = False,
) -> list[ndarray]:
    """Return the (N, D) global and local features.

    Args:
        feature_extractor: Both networks.
        crop_specs: One for each of its inputs.
        pyramid: The image.
        rois: N RoIs, at least one.
        flip: Whether to flip each crop horizontally.
    """
    batches = []
    for start in range(0, len(rois.centers), _BATCH_SIZE):
        batch = rois.select(slice(start, start + _BATCH_SIZE))
        crops = (crop_rois(pyramid, batch, spec, flip) for spec in crop_specs)
        batches.append(feature_extractor(*crops))
    return [np.concatenate(features) for features in zip(*batches, strict=True)]


def run_head(head: OnnxSession, **inputs: ndarray) -> list[ndarray]:
    """Return the (N,) scores and (N, 14) deltas. The head receives only the inputs it declares.

    Args:
        head: The head graph.
        inputs: float32 arrays: (N, D) `global_features` and `local_features`; and, after a
            proposal stage, (N,) `proposal_logits`, `roi_sizes` and `pyramid_levels`.
    """
    if head.input_names == LEGACY_HEAD_INPUTS:
        inputs = rename_head_inputs(inputs)
    try:
        return head(*[inputs[name] for name in head.input_names])
    except KeyError as error:
        raise ModelError(f"expected head inputs among {list(inputs)}, got {error}") from None


class RefinementStage(NamedTuple):
    """Scores proposals, and regresses their boxes and landmarks."""

    feature_extractor: FeatureFunction
    head: OnnxSession
    config: InferenceConfig

    def refine_proposals(self, pyramid: Pyramid, proposals: Proposals) -> RawDetections:
        """Return one detection for each proposal, with the head's probability as its score.

        Under `flip_tta` a likely face is refined again from its regressed box, horizontally
        flipped so that the errors decorrelate, and both predictions are averaged.
        """
        if not len(proposals.logits):
            return RawDetections.make_empty()
        detections = self._predict(pyramid, proposals, flip=False)
        if self.config.flip_tta and (mask := detections.scores >= TTA_MIN_SCORE).any():
            likely = proposals.select(mask)
            rois = Rois.from_boxes(detections.boxes[mask], likely.rois.scale_rotations)
            roi_sizes = likely.roi_sizes * (rois.sizes / likely.rois.sizes)
            flipped = self._predict(pyramid, likely._replace(rois=rois, roi_sizes=roi_sizes), True)
            for column, flipped_column in zip(detections, flipped, strict=True):
                column[mask] = (column[mask] + flipped_column) / 2
        return detections

    def _predict(self, pyramid: Pyramid, proposals: Proposals, flip: bool) -> RawDetections:
        global_features, local_features = extract_features(
            self.feature_extractor, self.config.crop_specs, pyramid, proposals.rois, flip
        )
        scores, deltas = run_head(
            self.head,
            global_features=global_features,
            local_features=local_features,
            proposal_logits=proposals.logits,
            roi_sizes=proposals.roi_sizes,
            pyramid_levels=proposals.pyramid_levels,
        )
        boxes, landmarks = decode_deltas(proposals.rois, flip_deltas(deltas) if flip else deltas)
        return RawDetections(boxes, scores, landmarks)
