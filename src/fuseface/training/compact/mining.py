"""Detection with a proposal network in PyTorch, and mining of its proposals on mosaics."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor, nn

from fuseface import box_ops
from fuseface.detection.proposals import STRIDES, apply_box_voting, decode_outputs
from fuseface.detection.rois import Rois
from fuseface.parallel import map_ordered
from fuseface.training.compact.assigner import MAX_LOG_SIZE
from fuseface.training.compact.atlas import Atlas
from fuseface.training.compact.mosaic_sampler import TILES_PER_CROP, MosaicSampler
from fuseface.training.compact.render import RenderTable, to_network_input
from fuseface.training.data.array_records import concatenate_rows, select_rows
from fuseface.training.data.matching import FOREGROUND_IOU_THRESHOLD
from fuseface.training.loop import autocast
from fuseface.training.recipes import CompactRecipe

_BATCH_SIZES = {"cpu": 8, "cuda": 32}


class AtlasRois(NamedTuple):
    """N RoIs on an atlas's images, in pixels of level 0."""

    image_indices: ndarray
    rois: Rois
    logits: ndarray
    face_indices: ndarray
    """-1 for a false positive."""
    steps: ndarray
    """Pixels of the image per pixel of the crop in which it was proposed."""


@torch.no_grad()
def predict_boxes(network: nn.Module, images: Tensor, min_logit: float) -> list[ndarray]:
    """Return each image's (N, 7) predictions after box voting; see `detection.proposals`.

    Args:
        network: A proposal network or the teacher, in evaluation mode.
        images: (B, H, W, 3) uint8 on the network's device. Both sides are multiples of 32.
        min_logit: The minimum objectness logit.
    """
    with autocast(images.device):
        output_maps = network(to_network_input(images))
    parts = []
    for stride, output_map in zip(STRIDES, output_maps, strict=True):
        outputs = output_map.flatten(2).mT.float().cpu().numpy()
        image_indices, locations = np.nonzero(outputs[..., 0] >= min_logit)
        outputs = outputs[image_indices, locations]
        outputs[:, 3:5] = outputs[:, 3:5].clip(-MAX_LOG_SIZE, MAX_LOG_SIZE)
        parts.append(
            (image_indices, decode_outputs(outputs, locations, output_map.shape[3], stride))
        )
    image_indices = np.concatenate([indices for indices, _ in parts])
    predictions: ndarray = np.concatenate([rows for _, rows in parts])
    order = np.argsort(-predictions[:, 0], kind="stable")
    return [
        apply_box_voting(predictions[order[image_indices[order] == n]]) for n in range(len(images))
    ]


def mine_atlas_proposals(
    network: nn.Module, atlas: Atlas, recipe: CompactRecipe, crop_count: float, seed: list[int]
) -> AtlasRois:
    """Return the network's true and false positives on at least `crop_count` mosaics.

    Args:
        network: The proposal network, in evaluation mode, on the atlas's device.
        atlas: The images.
        recipe: It gives the mosaics' distribution and the proposals' limits.
        crop_count: It is rounded up to whole batches.
        seed: It determines the mosaics.
    """
    sampler = MosaicSampler(atlas, replace(recipe.mosaics, flip_probability=0))
    batch_size = _BATCH_SIZES[atlas.pixels.device.type]

    def mine_batch(index: int) -> AtlasRois:
        batch = sampler.sample_batch(batch_size, np.random.default_rng([*seed, index]))
        predictions = predict_boxes(network, batch.crops, recipe.rois.mining_min_logit)
        return _match_predictions(atlas, batch.table, predictions)

    worker_count = 2 if atlas.pixels.is_cuda else None  # Each holds a batch in device memory.
    batch_indices = range(math.ceil(crop_count / batch_size))
    mined = concatenate_rows(list(map_ordered(mine_batch, batch_indices, worker_count)))
    is_known = (mined.face_indices < 0) | ~atlas.face_ignored[mined.face_indices]
    return select_rows(mined, is_known & (mined.rois.sizes >= recipe.rois.mining_min_size))


def _match_predictions(atlas: Atlas, table: RenderTable, per_crop: list[ndarray]) -> AtlasRois:
    """Map each prediction to the image of the nearest tile, and match it to a face there."""
    predictions = np.concatenate(per_crop)
    crop_indices: ndarray = np.repeat(range(len(per_crop)), [len(rows) for rows in per_crop])
    frames = table.frames.reshape(-1, TILES_PER_CROP, 4)[crop_indices]
    centers: ndarray = predictions[:, None, 1:3]
    nearest_points: ndarray = centers.clip(frames[..., :2], frames[..., 2:])
    offsets: ndarray = centers - nearest_points
    distances: ndarray = np.abs(offsets).sum(-1)
    distances[box_ops.get_areas(frames) == 0] = np.inf
    nearest_tiles: ndarray = distances.argmin(1)
    tiles: ndarray = crop_indices * TILES_PER_CROP + nearest_tiles
    image_indices, origins, steps = (column[tiles] for column in table[:3])

    boxes = box_ops.cxcywh_to_xyxy(predictions[:, 1:3], predictions[:, 3:5])
    rois = Rois.from_boxes(boxes, box_ops.as_complex(predictions[:, 5:]))
    rois = Rois(origins + rois.centers * steps, rois.scale_rotations * steps)
    rows, faces = atlas.list_faces(image_indices)
    boxes = box_ops.transform_boxes(boxes, steps, origins)
    ious = box_ops.compute_iou(boxes[rows], atlas.face_boxes[faces])
    max_ious = np.full(len(boxes), FOREGROUND_IOU_THRESHOLD, ious.dtype)
    np.maximum.at(max_ious, rows, ious)
    face_indices, is_best = np.full(len(boxes), -1), ious == max_ious[rows]
    face_indices[rows[is_best]] = faces[is_best]
    return AtlasRois(image_indices, rois, predictions[:, 0], face_indices, np.abs(steps))
