"""The feature extractor's batches: the global and local crops of jittered RoIs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from fuseface.detection.box_coder import encode_deltas, flip_deltas
from fuseface.detection.rois import CropSpec, Rois
from fuseface.media.pyramid import MAX_SAMPLING_STEP
from fuseface.training.compact.atlas import Atlas
from fuseface.training.compact.config import RoiConfig
from fuseface.training.compact.mining import AtlasRois
from fuseface.training.compact.render import RenderTable, render_crops, sample_reflections
from fuseface.training.data.array_records import concatenate_rows, select_rows
from fuseface.training.data.augmentation import (
    jitter_rois,
    sample_indices,
    sample_lighting,
    sample_occluders,
)
from fuseface.training.data.matching import MIN_GROUND_TRUTH_SIZE
from fuseface.training.head import check_sample_count


class RoiTargets(NamedTuple):
    deltas: Tensor
    """(B, 14); NaN for landmarks that are not labelled."""
    is_foreground: Tensor
    resolutions: Tensor
    """(B,) each RoI's side, in pixels of the level that limits its detail."""


class RoiBatch(NamedTuple):
    crops: list[Tensor]
    """(B, size, size, 3) uint8 for each `CropSpec`."""
    targets: RoiTargets


class RoiSampler:
    def __init__(
        self, atlas: Atlas, proposals: AtlasRois, config: RoiConfig, crop_specs: Sequence[CropSpec]
    ) -> None:
        """Sample from the mined `proposals`, and from RoIs on the atlas's faces."""
        self._atlas, self._config, self._crop_specs = atlas, config, crop_specs
        faces = np.flatnonzero(~atlas.face_ignored & (atlas.face_sizes >= MIN_GROUND_TRUTH_SIZE))
        rois = Rois.from_boxes(atlas.face_boxes[faces], atlas.face_orientations[faces])
        ones = np.ones(len(faces))
        ground_truth = AtlasRois(atlas.face_image_indices[faces], rois, ones, faces, ones)
        self._pool = concatenate_rows([proposals, ground_truth])
        check_sample_count(len(self._pool.logits), 1, "faces and proposals")
        self._is_ground_truth = np.arange(len(self._pool.logits)) >= len(proposals.logits)
        self._cumulative_weights = np.cumsum(self._compute_weights())

    def _compute_weights(self) -> ndarray:
        atlas, config, pool = self._atlas, self._config, self._pool
        is_truth, is_foreground = self._is_ground_truth, pool.face_indices >= 0
        sizes = pool.rois.sizes.astype(float)
        weights = (sizes / pool.steps.clip(1) / config.full_weight_size).clip(max=1)
        weights **= config.size_exponent
        foreground_logits = pool.logits.clip(min=config.foreground_min_logit)
        false_positive_logits = pool.logits.clip(max=config.false_positive_max_logit)
        weights *= np.where(
            is_foreground,
            np.exp(config.foreground_logit_slope * foreground_logits),
            np.exp(config.false_positive_logit_slope * false_positive_logits),
        )
        weights[is_truth] *= atlas.image_weights[pool.image_indices[is_truth]]
        weights[is_truth & atlas.face_is_profile[pool.face_indices]] *= config.profile_weight
        has_landmarks = np.isfinite(atlas.face_landmarks[pool.face_indices, 0])
        has_landmarks &= is_truth & (sizes >= config.landmark_min_size)
        weights[has_landmarks] *= sizes[has_landmarks].clip(max=config.landmark_size_cap)
        is_precise = has_landmarks & atlas.face_has_precise_landmarks[pool.face_indices]
        weights[is_precise] *= config.precise_landmark_weight
        for mask, fraction in (
            (~is_foreground, config.false_positive_fraction),
            (is_foreground & ~is_truth, config.foreground_fraction),
            (is_truth & ~has_landmarks, config.ground_truth_fraction),
            (has_landmarks, config.landmark_fraction),
        ):
            weights[mask] *= fraction / max(weights[mask].sum(), 1e-9)
        return weights

    def sample_batch(self, count: int, rng: np.random.Generator) -> RoiBatch:
        """Return the crops and targets of `count` RoIs, on the atlas's device."""
        atlas, config = self._atlas, self._config
        indices = sample_indices(self._cumulative_weights, count, rng)
        rows = select_rows(self._pool, indices)
        stds = np.where(
            self._is_ground_truth[indices],
            config.ground_truth_center_std,
            config.proposal_center_std,
        )
        rotation_stds = rng.choice(config.rotation_stds, count, p=config.rotation_probabilities)
        rois = jitter_rois(rows.rois, rng, stds, config.log_scale_std_ratio * stds, rotation_stds)
        is_flipped = rng.random(count) < config.flip_probability
        faces = rows.face_indices
        deltas = encode_deltas(rois, atlas.face_boxes[faces], atlas.face_landmarks[faces])
        deltas[faces < 0, :4] = 0
        deltas = np.where(is_flipped[:, None], flip_deltas(deltas), deltas)

        min_steps = rows.steps * (2 / MAX_SAMPLING_STEP)
        min_steps *= rng.random(count) < config.mined_resolution_probability
        min_steps = np.where(
            rng.random(count) < config.low_resolution_probability,
            rois.sizes / rng.uniform(*config.low_resolution_size, count),
            min_steps,
        )
        resolutions = rois.sizes / 2 ** np.floor(np.log2(min_steps.clip(1)))
        frames, occluders = self._sample_frames_and_occluders(resolutions, rng)
        lighting = sample_lighting(config.lighting, count, rng)
        reflections = sample_reflections(atlas, config.reflection, resolutions, lighting, rng)
        crops = []
        for size, context_scale in self._crop_specs:
            steps = rois.scale_rotations * (context_scale / size)
            x_steps, y_steps = np.where(is_flipped, -steps, steps), 1j * steps
            table = RenderTable(
                rows.image_indices,
                rois.centers - (x_steps + y_steps) * size / 2,
                x_steps,
                y_steps,
                min_steps,
                (frames / context_scale + 0.5) * size,
                (occluders / context_scale + 0.5) * size,
                lighting,
                *reflections,
            )
            crops.append(render_crops(atlas, table, count, size, rng))
        columns = deltas.astype(np.float32), faces >= 0, resolutions.astype(np.float32)
        targets = (torch.as_tensor(column, device=atlas.pixels.device) for column in columns)
        return RoiBatch(crops, RoiTargets(*targets))

    def _sample_frames_and_occluders(
        self, resolutions: ndarray, rng: np.random.Generator
    ) -> tuple[ndarray, ndarray]:
        """Return (N, 4) simulated image edges and (N, 4) occluders, in RoI coordinates."""
        config, count = self._config, len(resolutions)
        is_tight = rng.random(count) < config.tight_crop_probability
        is_tight &= resolutions >= config.tight_crop_min_size
        extents = rng.uniform(*config.tight_crop_extent, (count, 4))
        extents[~is_tight] = np.inf
        is_truncated = rng.random((count, 4)) < config.truncation_probability
        extents[is_truncated] = rng.uniform(*config.truncation_extent, is_truncated.sum())
        is_occluded = rng.random(count) < config.occlusion_probability
        is_occluded &= resolutions >= config.occlusion_min_size
        occluders = sample_occluders(
            count, rng, config.occluder_max_offset, config.occluder_size, 1
        )
        return extents * (-1, -1, 1, 1), occluders * is_occluded[:, None]
