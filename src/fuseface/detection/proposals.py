"""The proposal stage: a fully convolutional network over an image pyramid, then box voting.

A prediction is a row of seven values: logit, center x and y, width, height, cosine and sine.
"""

import math
from itertools import product
from typing import NamedTuple

import cv2
import numpy as np
from numpy import ndarray

from fuseface import box_ops
from fuseface.detection.config import ScalePlan
from fuseface.detection.onnx_runtime import OnnxSession
from fuseface.detection.postprocess import assign_nms_clusters, average_clusters
from fuseface.detection.rois import Rois
from fuseface.media.pyramid import Pyramid

STRIDES = (8, 16, 32)
"""Of the network's three output maps, in pixels."""
BOX_SIZE_PRIOR = 3.0
"""The box side, in strides, that a log size of 0 encodes."""
OUTPUT_GAINS = np.array([1, 4, 4, 4, 4, 4, 4], np.float32)
"""The outputs share the logit's 8-bit scale. Multiplied by these, they all use its range."""
MIN_PROPOSAL_LOGIT = -2.2
"""Below this the network responds to nearly any texture, and the head is not fitted there."""

LEVELS_PER_PASS = 2
"""A pass detects faces of up to about 200 px, so the next runs at a quarter of the resolution."""
NEXT_PASS_MIN_SIZE = 96
"""A later pass keeps boxes from this size, in pixels of the previous pass's level."""
VOTING_IOU_THRESHOLD = 0.45
"""The IoU above which predictions vote for one proposal."""
VOTING_SHARPNESS = 2
"""A prediction's voting weight is exp(this × its logit)."""
MAX_UNTILED_PIXELS = 26e6
"""A larger pass runs in tiles, which bounds the memory of the network's activations."""
TILE_SIZE = 4096
TILE_HALO = 256
"""The context on each side of a tile, in pixels. It covers the network's receptive field."""
MAX_REGRESSION_GROWTH = 1.5
"""The factor by which refinement may enlarge a box; smaller proposals cannot reach `min_face`."""


class Proposals(NamedTuple):
    """N proposals by descending logit, in pixels of the pyramid's level 0."""

    boxes: ndarray
    """(N, 4) x1, y1, x2, y2."""
    logits: ndarray
    """(N,) float32 objectness logits."""
    rois: Rois
    roi_sizes: ndarray
    """(N,) float32: each RoI's side, in pixels of the first pass."""
    pyramid_levels: ndarray
    """(N,) float32: log2 of the first pass's downscale factor, relative to the original image."""

    def select(self, index: ndarray | slice) -> Proposals:
        return Proposals(
            self.boxes[index],
            self.logits[index],
            self.rois.select(index),
            self.roi_sizes[index],
            self.pyramid_levels[index],
        )


def generate_proposals(
    network: OnnxSession, pyramid: Pyramid, plan: ScalePlan, min_logit: float = MIN_PROPOSAL_LOGIT
) -> Proposals:
    """Return one proposal for each cluster of locations whose logit reaches `min_logit`.

    Args:
        network: Maps a (1, H, W, 3) uint8 image to a (1, H / s, W / s, 7) map for each stride s.
        pyramid: The decoded image.
        plan: The scales to search, usually from `plan_scales`.
        min_logit: The minimum objectness logit.
    """
    predictions = apply_box_voting(run_pyramid(network, pyramid, plan, min_logit))
    if plan.min_face:
        max_sizes = predictions[:, 3:5].max(1) * MAX_REGRESSION_GROWTH
        predictions = predictions[max_sizes >= plan.min_face]
    boxes = box_ops.cxcywh_to_xyxy(predictions[:, 1:3], predictions[:, 3:5])
    rois = Rois.from_boxes(boxes, box_ops.as_complex(predictions[:, 5:]))
    level = math.log2(plan.first_pass_stride * plan.downscale_factor)
    return Proposals(
        boxes,
        predictions[:, 0],
        rois,
        roi_sizes=rois.sizes / np.float32(plan.first_pass_stride),
        pyramid_levels=np.full(len(boxes), level, np.float32),
    )


def run_pyramid(
    network: OnnxSession, pyramid: Pyramid, plan: ScalePlan, min_logit: float
) -> ndarray:
    """Return the (N, 7) predictions of all passes, by descending logit."""
    level, image = plan.start_level, pyramid[plan.start_level]
    if plan.input_scale != 1:
        image = cv2.resize(image, None, fx=plan.input_scale, fy=plan.input_scale)
    passes = [run_level(network, image, plan.first_pass_stride, min_logit)]
    while min(pyramid[level].shape[:2]) > NEXT_PASS_MIN_SIZE:
        min_size = NEXT_PASS_MIN_SIZE * 2.0**level
        level += LEVELS_PER_PASS
        predictions = run_level(network, pyramid[level], 2.0**level, min_logit)
        passes.append(predictions[np.maximum(predictions[:, 3], predictions[:, 4]) >= min_size])
    predictions = np.concatenate(passes)
    return predictions[np.argsort(-predictions[:, 0], kind="stable")]


def run_level(
    network: OnnxSession, image: ndarray, downscale_factor: float, min_logit: float
) -> ndarray:
    """Return the (N, 7) predictions on one image, with coordinates times `downscale_factor`."""
    height, width = image.shape[:2]
    if height * width <= MAX_UNTILED_PIXELS:
        return _run_tile(network, image, downscale_factor, min_logit)
    tiles = []
    for y, x in product(range(0, height, TILE_SIZE), range(0, width, TILE_SIZE)):
        top, left = max(y - TILE_HALO, 0), max(x - TILE_HALO, 0)
        tile = image[top : y + TILE_SIZE + TILE_HALO, left : x + TILE_SIZE + TILE_HALO]
        predictions = _run_tile(network, tile, downscale_factor, min_logit, (y - top, x - left))
        predictions[:, 1:3] += np.array([left, top]) * downscale_factor
        tiles.append(predictions)
    return np.concatenate(tiles)


def _run_tile(
    network: OnnxSession,
    image: ndarray,
    downscale_factor: float,
    min_logit: float,
    origin: tuple[int, int] | None = None,
) -> ndarray:
    """With an `origin` (y, x), only the locations of the tile that starts there are decoded."""
    bottom_padding, right_padding = (-side % STRIDES[-1] for side in image.shape[:2])
    if bottom_padding or right_padding:
        image = cv2.copyMakeBorder(image, 0, bottom_padding, 0, right_padding, cv2.BORDER_CONSTANT)
    predictions = [np.empty((0, 7), np.float32)]
    for stride, output_map in zip(STRIDES, network(image[None]), strict=True):
        outputs, column_count = output_map.reshape(-1, 7), output_map.shape[2]
        (indices,) = np.nonzero(outputs[:, 0] >= min_logit)
        if origin:
            positions = np.column_stack(np.divmod(indices, column_count)) * stride - origin
            indices = indices[((positions >= 0) & (positions < TILE_SIZE)).all(1)]
        if len(indices):
            outputs = outputs[indices] / OUTPUT_GAINS
            predictions.append(
                decode_outputs(outputs, indices, column_count, stride * downscale_factor)
            )
    return np.concatenate(predictions)


def decode_outputs(outputs: ndarray, indices: ndarray, column_count: int, stride: float) -> ndarray:
    """Convert center offsets and log sizes to pixels, in place. Other columns pass through.

    Args:
        outputs: (N, 7) network outputs, without `OUTPUT_GAINS`.
        indices: (N,) row-major indices of their locations in the output map.
        column_count: The width of the output map.
        stride: Pixels per location.
    """
    rows, columns = np.divmod(indices, column_count)
    outputs[:, 1] += columns + 0.5
    outputs[:, 2] += rows + 0.5
    outputs[:, 3:5] = np.exp(outputs[:, 3:5]) * BOX_SIZE_PRIOR
    outputs[:, 1:5] *= stride
    return outputs


def apply_box_voting(predictions: ndarray) -> ndarray:
    """Reduce each cluster of sorted (N, 7) predictions to its top logit and weighted mean box.

    The top location alone changes with slight noise, which would make the box jitter in a video.
    """
    boxes = box_ops.cxcywh_to_xyxy(predictions[:, 1:3], predictions[:, 3:5])
    clusters = assign_nms_clusters(boxes, VOTING_IOU_THRESHOLD)
    weights = np.exp(VOTING_SHARPNESS * (predictions[:, :1] - predictions[clusters, :1]))
    keep_mask, means = average_clusters(predictions, clusters, weights)
    means[:, 0] = predictions[keep_mask, 0]
    return means
