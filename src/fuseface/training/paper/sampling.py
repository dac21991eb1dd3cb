"""The paper's training samples: RoIs and sliding windows, labelled by their IoU with a face."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from fuseface import box_ops
from fuseface.detection.onnx_runtime import OnnxSession
from fuseface.detection.paper.feature_extractor import PaperFeatureExtractor
from fuseface.detection.paper.sliding_window import (
    MAX_SCALE,
    WINDOW_SIZE,
    WINDOW_STRIDE,
    make_window_rois,
)
from fuseface.detection.rois import CropSpec, Rois, crop_rois
from fuseface.errors import DataError
from fuseface.training.data.array_records import concatenate_rows, select_rows
from fuseface.training.data.augmentation import jitter_rois, sample_indices
from fuseface.training.data.images import ImageDataset, TrainingImage
from fuseface.training.data.matching import (
    MatchedProposals,
    make_ground_truth_rois,
    match_to_ground_truth,
    mine_proposals,
)
from fuseface.training.data.sources import DataSource

POSITIVE_IOU_THRESHOLD = 0.65
NEGATIVE_IOU_THRESHOLD = 0.3
REGRESSION_IOU_THRESHOLD = 0.6
CROP_SPEC = CropSpec(WINDOW_SIZE, 1.12)
"""An RoI's side is the RMS of its face's two sides. This context scale contains the longer."""
FULL_WEIGHT_SIZE = 48
"""A smaller RoI is sampled less often, in proportion to its area."""
PATCH_TYPE_PROBABILITIES = {
    "face": 0.68,
    "face at another scale": 0.1,
    "false positive": 0.16,
    "random": 0.06,
}
"""What a patch of sliding windows is centered on."""

_MAX_ATTEMPT_COUNT = 2000
_PATCH_WINDOW_COUNT = 11  # On each side.
_PATCH_SIZE = WINDOW_STRIDE * (_PATCH_WINDOW_COUNT - 1) + WINDOW_SIZE


class Samples(NamedTuple):
    """Parallel arrays, with one row for each RoI."""

    proposals: MatchedProposals
    is_ground_truth: ndarray
    """(N,) true for a face's own crop, or for its sliding windows of highest IoU."""
    global_inputs: ndarray
    local_inputs: ndarray
    """The input of each backbone's next stage: crops, frozen activations, or fc6 features."""


class SampleCounts(NamedTuple):
    """The maximum number of RoIs of each type to take from one image."""

    ground_truth: int
    true_positives: int
    jittered_positives: int
    false_positives: int
    random_negatives: int


class RandomImageSampler:
    """Samples images of the fully annotated sources, and decodes each on demand."""

    def __init__(self, sources: Sequence[DataSource], validation: bool = False) -> None:
        sources = [_ignore_small_faces(source) for source in sources if source.is_fully_annotated]
        self._dataset = ImageDataset(sources, validation, max_face_size=WINDOW_SIZE)
        self._cumulative_weights = np.cumsum([source.weight for source, _ in self._dataset.entries])

    def sample_image(self, rng: np.random.Generator, augment: bool = True) -> TrainingImage:
        """With `augment`, half of the images are augmented."""
        if not len(self._dataset):
            raise DataError("expected fully annotated training and validation images, got none")
        for _ in range(_MAX_ATTEMPT_COUNT):
            (index,) = sample_indices(self._cumulative_weights, 1, rng)
            if image := self._dataset[index]:
                return image.augment(rng) if augment and rng.random() < 0.5 else image
        raise DataError(f"none of {_MAX_ATTEMPT_COUNT} sampled images could be read")


def _ignore_small_faces(source: DataSource) -> DataSource:
    max_size = source.min_face_size
    records, validation_records = (
        [
            replace(r, ignored=r.ignored | (box_ops.get_sizes(r.boxes).max(1) <= max_size))
            for r in split
        ]
        for split in (source.records, source.validation_records)
    )
    return replace(source, records=records, validation_records=validation_records)


def match_rois(image: TrainingImage, rois: Rois) -> MatchedProposals:
    """Match RoIs that are not proposals to the faces, by the IoU of their own squares."""
    boxes = box_ops.cxcywh_to_xyxy(box_ops.as_xy(rois.centers), rois.sizes[:, None])
    return match_to_ground_truth(image, boxes, np.zeros(len(boxes), np.float32), rois)


def sample_proposals(
    proposals: MatchedProposals, mask: ndarray | bool, max_count: int, rng: np.random.Generator
) -> MatchedProposals:
    """Sample up to `max_count` rows in `mask`, favoring large RoIs and high-scoring negatives."""
    weights = np.minimum(proposals.rois.sizes / FULL_WEIGHT_SIZE, 1) ** 2 * mask
    is_negative = proposals.ious < NEGATIVE_IOU_THRESHOLD
    weights *= np.where(is_negative, np.exp(3 * np.minimum(proposals.logits, 0)), 1)
    order = np.argsort(rng.exponential(size=len(weights)) / (weights + 1e-12))
    return select_rows(proposals, order[weights[order] > 0][:max_count])


def sample_crops(
    image: TrainingImage, network: OnnxSession, counts: SampleCounts, rng: np.random.Generator
) -> Samples:
    """Crop up to `counts` RoIs of each type. `network` is the proposal network."""
    faces, proposals = make_ground_truth_rois(image), mine_proposals(network, image)
    anchors = concatenate_rows([sample_proposals(faces, True, 4, rng).rois] * 3)
    positives = match_rois(image, jitter_rois(anchors, rng, center_std=0.06, log_scale_std=0.12))
    negative_rois = [
        jitter_rois(anchors, rng, center_std=0.3, log_scale_std=0.7),
        sample_random_rois(image, 6, rng),
    ]
    negatives = match_rois(image, concatenate_rows(negative_rois))
    candidates: list[tuple[MatchedProposals, ndarray | bool]] = [
        (faces, True),
        (proposals, proposals.ious > POSITIVE_IOU_THRESHOLD),
        (positives, positives.ious > POSITIVE_IOU_THRESHOLD),
        (proposals, proposals.ious < NEGATIVE_IOU_THRESHOLD),
        (negatives, negatives.ious < NEGATIVE_IOU_THRESHOLD),
    ]
    groups = [
        sample_proposals(rows, mask, count, rng)
        for (rows, mask), count in zip(candidates, counts, strict=True)
    ]
    return crop_samples(image, concatenate_rows(groups), len(groups[0].logits))


def crop_samples(
    image: TrainingImage, proposals: MatchedProposals, ground_truth_count: int = 0
) -> Samples:
    """Crop the rows of `proposals`, of which the first `ground_truth_count` are faces' own."""
    crops = crop_rois(image.pyramid, proposals.rois, CROP_SPEC)
    return Samples(proposals, np.arange(len(crops)) < ground_truth_count, crops, crops)


def sample_batch_from_images(
    images: RandomImageSampler,
    network: OnnxSession,
    positive_count: int,
    negative_count: int,
    rng: np.random.Generator,
) -> Samples:
    """Sample a batch of crops from images that are decoded for this batch alone."""
    pool, missing_counts = [], np.array([positive_count, negative_count])
    for _ in range(_MAX_ATTEMPT_COUNT):
        samples = sample_crops(images.sample_image(rng), network, SampleCounts(1, 1, 2, 2, 2), rng)
        pool.append(samples)
        missing_counts -= np.bincount(samples.proposals.ious < NEGATIVE_IOU_THRESHOLD, minlength=2)
        if (missing_counts <= 0).all():
            return sample_batch(concatenate_rows(pool), positive_count, negative_count, rng)
    raise DataError(f"expected {positive_count} faces in {_MAX_ATTEMPT_COUNT} images, got fewer")


def sample_batch(
    pool: Samples, positive_count: int, negative_count: int, rng: np.random.Generator
) -> Samples:
    """Sample the positives, then the negatives; with replacement only if `pool` has too few."""
    is_negative = pool.proposals.ious < NEGATIVE_IOU_THRESHOLD
    indices = [
        rng.choice(np.flatnonzero(mask), count, replace=int(mask.sum()) < count)
        for mask, count in ((~is_negative, positive_count), (is_negative, negative_count))
    ]
    return select_rows(pool, np.concatenate(indices))


def sample_random_rois(image: TrainingImage, count: int, rng: np.random.Generator) -> Rois:
    """Sample upright RoIs inside the image, log-uniform in size from 6% of its shorter side."""
    width, height = image.pyramid.width, image.pyramid.height
    sizes = min(width, height) * 0.06 ** rng.random(count)
    x, y = sizes / 2 + rng.random((2, count)) * (np.array([[width], [height]]) - sizes)
    return Rois((x + 1j * y).astype(np.complex64), sizes.astype(np.complex64))


def sample_window_features(
    image: TrainingImage,
    network: OnnxSession,
    extractor: PaperFeatureExtractor,
    rng: np.random.Generator,
) -> Samples | None:
    """Run the sliding window on one patch, so that each sample's features have their context."""
    center_roi = _sample_patch_center(image, network, rng)
    if not len(center_roi.centers):
        return None
    scale = WINDOW_SIZE / float(center_roi.sizes[0])
    origin = complex(center_roi.centers[0]) - _PATCH_SIZE * (0.5 + 0.5j) / scale
    rows, columns = np.divmod(np.arange(_PATCH_WINDOW_COUNT**2), _PATCH_WINDOW_COUNT)
    rois = make_window_rois(rows, columns, scale, origin)
    # As at inference, a window overhangs the image by less than a stride.
    centers, margin = box_ops.as_xy(rois.centers), (WINDOW_SIZE / 2 - WINDOW_STRIDE) / scale
    image_size = np.array([image.pyramid.width, image.pyramid.height])
    is_inside = ((centers > margin) & (centers < image_size - margin)).all(1)
    windows, ground_truth_count = _select_windows(match_rois(image, rois.select(is_inside)), rng)
    if not len(windows.centers):
        return None
    positions = ((windows.centers - origin) * scale - WINDOW_SIZE * (0.5 + 0.5j)) / WINDOW_STRIDE
    rows, columns = np.rint([positions.imag, positions.real]).astype(int)
    pixels = image.pyramid.warp(scale, -origin * scale, _PATCH_SIZE, _PATCH_SIZE)
    ((_, features),) = extractor.iter_dense_features(pixels, rows, columns)
    is_ground_truth = np.arange(len(rows)) < ground_truth_count
    return Samples(windows, is_ground_truth, *(array.astype(np.float16) for array in features))


def _sample_patch_center(
    image: TrainingImage, network: OnnxSession, rng: np.random.Generator
) -> Rois:
    """Return the patch's central window, or no RoI if the image lacks the sampled type."""
    patch_type = rng.choice(
        list(PATCH_TYPE_PROBABILITIES), p=list(PATCH_TYPE_PROBABILITIES.values())
    )
    if patch_type == "random":
        return sample_random_rois(image, 1, rng)
    if patch_type == "false positive":
        rows = mine_proposals(network, image)
        rows = select_rows(rows, rows.ious < 0.1)
    else:
        rows = make_ground_truth_rois(image)
    mask = (rows.rois.sizes >= WINDOW_SIZE / MAX_SCALE) & (rows.scale_rotations.imag == 0)
    centers, scale_rotations = sample_proposals(rows, mask, 1, rng).rois
    if patch_type == "face at another scale":
        log_scale = rng.choice([-1, 1]) * rng.uniform(0.65, 1.2)
    else:
        log_scale = rng.uniform(-0.12, 0.12)
    translation = scale_rotations * complex(*rng.uniform(-0.1, 0.1, 2))
    return Rois(centers + translation, scale_rotations * np.exp(log_scale))


def _select_windows(
    windows: MatchedProposals, rng: np.random.Generator
) -> tuple[MatchedProposals, int]:
    """Return up to two positives, then regression samples and negatives; and the first count."""
    best_indices = np.argsort(-windows.ious)[:2]
    best_indices = best_indices[windows.ious[best_indices] > POSITIVE_IOU_THRESHOLD]
    regression_mask = windows.ious >= REGRESSION_IOU_THRESHOLD
    regression_mask[best_indices] = False
    groups = [
        select_rows(windows, best_indices),
        sample_proposals(windows, regression_mask, 3, rng),
        sample_proposals(windows, windows.ious < NEGATIVE_IOU_THRESHOLD, 12, rng),
    ]
    return concatenate_rows(groups), len(best_indices)
