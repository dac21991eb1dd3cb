"""The proposal network's batches: mosaics of tiles, most of them placed on an anchor face."""

from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from fuseface import box_ops
from fuseface.detection.rois import MIN_ROTATION
from fuseface.training.compact.atlas import Atlas
from fuseface.training.compact.config import MosaicConfig
from fuseface.training.compact.render import RenderTable, render_crops, sample_reflections
from fuseface.training.data.augmentation import (
    sample_indices,
    sample_lighting,
    sample_log_uniform,
    sample_occluders,
)

TILES_PER_CROP = 4
"""In a crop of a single tile, the other three are empty."""
_IS_AFTER_SPLIT = np.array([[0, 0], [1, 0], [0, 1], [1, 1]], bool)


class FaceTargets(NamedTuple):
    """The faces of B crops, padded to G in each. A padding row is in neither mask."""

    boxes: Tensor
    """(B, G, 4) x1, y1, x2, y2."""
    orientations: Tensor
    """(B, G, 2) cosines and sines."""
    is_face: Tensor
    is_ignored: Tensor


class MosaicBatch(NamedTuple):
    crops: Tensor
    """(B, size, size, 3) uint8."""
    targets: FaceTargets
    table: RenderTable


class _Placement(NamedTuple):
    """For N tiles: the image's point p, flipped about x = 0 or not, goes to p × factor + offset."""

    image_indices: ndarray
    is_flipped: ndarray
    scale_rotations: ndarray
    translations: ndarray

    def transform_boxes(self, rows: ndarray | slice, boxes: ndarray) -> ndarray:
        boxes = np.where(self.is_flipped[rows, None], box_ops.flip_boxes(boxes, 0), boxes)
        return box_ops.transform_boxes(boxes, self.scale_rotations[rows], self.translations[rows])


class MosaicSampler:
    def __init__(self, atlas: Atlas, config: MosaicConfig) -> None:
        self._atlas, self._config = atlas, config
        weights = np.minimum(atlas.face_sizes, config.size_cap, dtype=float) ** config.size_exponent
        weights *= np.where(atlas.face_is_profile, config.profile_weight, 1) * ~atlas.face_ignored
        totals = np.bincount(atlas.face_image_indices, weights, len(atlas.face_counts))
        crowd_weights = atlas.face_counts.clip(1, config.crowd_cap) ** config.crowd_exponent
        weights *= (atlas.image_weights * crowd_weights / totals.clip(1e-6))[
            atlas.face_image_indices
        ]
        large_weights = np.minimum(atlas.face_sizes, config.large_size_cap) ** config.size_exponent
        image_weights = np.where(atlas.face_counts, 1, config.background_image_weight)
        self._cumulative_face_weights = np.cumsum(weights)
        self._cumulative_large_face_weights = np.cumsum(weights * large_weights)
        self._cumulative_image_weights = np.cumsum(atlas.image_weights * image_weights)

    def sample_batch(self, count: int, rng: np.random.Generator) -> MosaicBatch:
        """Return `count` crops and their targets, on the atlas's device."""
        config, size = self._config, self._config.crop_size
        is_single = rng.random(count) < config.single_tile_probability
        splits = (rng.uniform(*config.split_fraction, (count, 1, 2)) * size).round()
        splits[is_single] = size
        corners = np.where(_IS_AFTER_SPLIT, splits, 0), np.where(_IS_AFTER_SPLIT, size, splits)
        bounds = np.concatenate(corners, -1).reshape(-1, 4)
        placement, anchors = self._place_tiles(bounds, is_single.repeat(TILES_PER_CROP), rng)
        table = self._build_render_table(bounds, placement, anchors, rng)
        crops = render_crops(self._atlas, table, count, size, rng)
        return MosaicBatch(crops, self._build_targets(placement, table, count), table)

    def _place_tiles(
        self, bounds: ndarray, is_single: ndarray, rng: np.random.Generator
    ) -> tuple[_Placement, ndarray]:
        """Also return the index of each tile's anchor face, which is -1 for background."""
        atlas, config, count = self._atlas, self._config, len(bounds)
        is_large = is_single & (rng.random(count) < config.large_face_probability)
        anchors = np.where(
            is_large,
            sample_indices(self._cumulative_large_face_weights, count, rng),
            sample_indices(self._cumulative_face_weights, count, rng),
        )
        is_background = rng.random(count) < config.background_probability
        is_background |= atlas.face_ignored[anchors]  # Only if the atlas has no faces.
        image_indices = np.where(
            is_background,
            sample_indices(self._cumulative_image_weights, count, rng),
            atlas.face_image_indices[anchors],
        )
        face_sizes, image_sizes = atlas.face_sizes[anchors], atlas.image_sizes[image_indices]
        scales = self._sample_scales(face_sizes, is_large, is_background, rng)
        tilt, rotation = config.tilt_probability, config.rotation_probability
        max_angles = rng.choice(
            [0, config.max_tilt, np.pi], count, p=[1 - tilt - rotation, tilt, rotation]
        )
        angles = rng.uniform(-1, 1, count) * max_angles
        scale_rotations = scales * np.exp(1j * angles)
        is_flipped = rng.random(count) < config.flip_probability

        tile_sizes = box_ops.get_sizes(bounds)
        margins = config.anchor_margin * face_sizes * scales / tile_sizes.min(1).clip(1)
        extents = (0.5 - margins.clip(max=config.max_margin_fraction))[:, None] * tile_sizes
        offsets = box_ops.as_complex(rng.uniform(-1, 1, (count, 2)) * extents) / scale_rotations
        centers = np.where(  # The point of the image at the tile's center.
            is_background[:, None],
            rng.uniform(*config.background_center, (count, 2)) * image_sizes,
            box_ops.get_centers(atlas.face_boxes[anchors]) + box_ops.as_xy(offsets),
        )
        radii = tile_sizes / 2 / scales[:, None]
        is_moved = (np.abs(angles) < MIN_ROTATION) & (rng.random(count) < config.inside_probability)
        centers[is_moved] = np.median([radii, centers, image_sizes - radii], 0)[is_moved]
        translations = box_ops.as_complex(box_ops.get_centers(bounds)) - (
            _flip_points(box_ops.as_complex(centers), is_flipped) * scale_rotations
        )
        placement = _Placement(image_indices, is_flipped, scale_rotations, translations)
        return placement, np.where(is_background, -1, anchors)

    def _sample_scales(
        self, sizes: ndarray, is_large: ndarray, is_background: ndarray, rng: np.random.Generator
    ) -> ndarray:
        config, count = self._config, len(sizes)
        target_sizes = np.where(
            is_large,
            sample_log_uniform(config.large_face_size, count, rng),
            sample_log_uniform(config.face_size, count, rng),
        )
        scales = (target_sizes / sizes).clip(
            config.min_scale, rng.uniform(*config.max_scale, count)
        )
        is_close_up = is_large & (sizes > config.large_size_cap)
        is_close_up &= rng.random(count) < config.close_up_probability
        scales = np.where(is_close_up, rng.uniform(*config.close_up_scale, count), scales)
        background_scales = sample_log_uniform(config.background_scale, count, rng)
        return np.where(is_background, background_scales, scales)

    def _build_render_table(
        self, bounds: ndarray, placement: _Placement, anchors: ndarray, rng: np.random.Generator
    ) -> RenderTable:
        atlas, config, count = self._atlas, self._config, len(bounds)
        boxes = placement.transform_boxes(slice(None), atlas.face_boxes[anchors])
        sides, sizes = np.tile(box_ops.get_sizes(boxes), 2), box_ops.get_rms_sizes(boxes)

        def select_anchors(probability: float, min_size: float) -> ndarray:
            return ((anchors >= 0) & (sizes > min_size) & (rng.random(count) < probability))[
                :, None
            ]

        margins = sides * rng.uniform(*config.tight_crop_margin, (count, 4)) * (-1, -1, 1, 1)
        is_tight = select_anchors(config.tight_crop_probability, config.tight_crop_min_size)
        frames = np.where(is_tight, _clip_to_frames(boxes + margins, bounds), bounds)
        occluders = sample_occluders(count, rng, 0.5, config.occluder_size) * sides
        occluders += np.tile(box_ops.get_centers(boxes), 2)
        occluders *= select_anchors(config.occlusion_probability, config.occlusion_min_size)
        _, is_flipped, scale_rotations, translations = placement
        min_steps = sample_log_uniform(config.defocus_step, count, rng)
        min_steps = np.where(
            anchors >= 0, np.minimum(min_steps, sizes / config.defocus_min_size), min_steps
        )
        min_steps *= (rng.random(count) < config.defocus_probability) / np.abs(scale_rotations)
        lighting = sample_lighting(config.lighting, count, rng)
        sharp_sizes = np.where(min_steps > 0, 0, np.where(anchors >= 0, sizes, np.inf))
        return RenderTable(
            placement.image_indices,
            _flip_points(-translations / scale_rotations, is_flipped),
            _flip_points(1 / scale_rotations, is_flipped),
            _flip_points(1j / scale_rotations, is_flipped),
            min_steps,
            frames,
            occluders,
            lighting,
            *sample_reflections(atlas, config.reflection, sharp_sizes, lighting, rng),
        )

    def _build_targets(self, placement: _Placement, table: RenderTable, count: int) -> FaceTargets:
        atlas, config = self._atlas, self._config
        rows, faces = atlas.list_faces(placement.image_indices)
        whole_boxes = placement.transform_boxes(rows, atlas.face_boxes[faces])
        boxes = _clip_to_frames(whole_boxes, table.frames[rows])
        sizes = box_ops.get_rms_sizes(boxes)
        visibilities = box_ops.get_areas(boxes) / box_ops.get_areas(whole_boxes).clip(1e-6)
        min_steps = table.min_steps[rows]
        is_ignored = (
            atlas.face_ignored[faces]
            | (visibilities < config.min_visibility)
            | (sizes < config.min_size)
            | (sizes < config.min_size_per_opacity * table.reflection_opacities[rows])
            | ((min_steps >= 2) & (atlas.face_sizes[faces] < config.min_defocused_size * min_steps))
        )
        orientations = atlas.face_orientations[faces]
        orientations = np.where(placement.is_flipped[rows], orientations.conj(), orientations)
        orientations = box_ops.as_xy(orientations * np.sign(placement.scale_rotations[rows]))

        is_kept = (visibilities > config.min_ignored_visibility) & (
            sizes >= config.min_ignored_size
        )
        crop_indices = rows // TILES_PER_CROP
        order = np.lexsort((-sizes, crop_indices))
        order = order[is_kept[order]]
        ranks = np.arange(len(order)) - crop_indices[order].searchsorted(crop_indices[order])
        order, ranks = (array[ranks < config.max_face_count] for array in (order, ranks))

        def pad_column(column: ndarray) -> Tensor:
            dtype = bool if column.dtype == bool else np.float32
            padded = np.zeros((count, config.max_face_count, *column.shape[1:]), dtype)
            padded[crop_indices[order], ranks] = column[order]
            return torch.as_tensor(padded, device=atlas.pixels.device)

        return FaceTargets(*map(pad_column, (boxes, orientations, ~is_ignored, is_ignored)))


def _flip_points(points: ndarray, mask: ndarray) -> ndarray:
    return np.where(mask, -points.conj(), points)


def _clip_to_frames(boxes: ndarray, frames: ndarray) -> ndarray:
    return np.clip(boxes, frames[:, [0, 1, 0, 1]], frames[:, [2, 3, 2, 3]])
