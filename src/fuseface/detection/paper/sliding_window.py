"""Sliding-window detection: every 224 px window of the paper's image pyramid, at a stride of 16."""

import logging
import math
import threading
import time
from collections.abc import Iterator
from datetime import timedelta
from itertools import product
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np
from numpy import ndarray

from fuseface.detection.box_coder import decode_deltas
from fuseface.detection.config import InferenceConfig, ScalePlan
from fuseface.detection.onnx_runtime import OnnxSession
from fuseface.detection.postprocess import RawDetections
from fuseface.detection.refinement import run_head
from fuseface.detection.rois import Rois
from fuseface.media.pyramid import Pyramid

if TYPE_CHECKING:  # `get_pipeline_type` imports this module, and must work without PyTorch.
    from fuseface.detection.paper.feature_extractor import PaperFeatureExtractor

WINDOW_SIZE = 224
WINDOW_STRIDE = 16
"""In both backbones, window n starts at pixel 16 n."""
MAX_SCALE = 8
SCALE_STEP = 0.9057
MIN_SCORE = 0.01
"""Applied at any threshold, because NMS over every window would not fit in memory."""
AVERAGING_IOU_THRESHOLD = 0.3
"""For NMS-Average. With one proposal for each face, so low a value would merge adjacent faces."""

_TILE_SIZE = 80  # In windows.
_HALO_SIZE = 6  # In windows. A feature depends on pixels up to 90 outside its window.
_FC6_COST_IN_PIXELS = 600  # fc6 on one window takes as long as the convolutions on so many pixels.
_LOG_INTERVAL_SECONDS = 5

_logger = logging.getLogger(__name__)


class RoiFeatures(NamedTuple):
    """N windows of one level."""

    rois: Rois
    global_features: ndarray
    local_features: ndarray
    is_offset: ndarray
    """(N,) true for the windows that exist only with offset pooling."""


class _TileSpan(NamedTuple):
    """A tile's window indices along one axis, without and with the halo."""

    windows: range
    padded_windows: range

    @property
    def pixel_count(self) -> int:
        return WINDOW_STRIDE * (len(self.padded_windows) - 1) + WINDOW_SIZE


class SlidingWindowPipeline:
    """Scores every window. A lock serializes images, so that threads do not multiply the memory."""

    is_sequential: ClassVar[bool] = True

    def __init__(
        self, extractor: PaperFeatureExtractor, head: OnnxSession, config: InferenceConfig
    ) -> None:
        self.config, self._extractor, self._head = config, extractor, head
        self._lock = threading.Lock()

    def get_max_downscale_factor(self, plan: ScalePlan) -> int:
        return 1

    def predict(self, pyramid: Pyramid, plan: ScalePlan, threshold: float) -> RawDetections:
        batches = [RawDetections.make_empty()]
        with self._lock:
            for batch in iter_window_features(self._extractor, pyramid, plan.min_face):
                scores, deltas = run_head(
                    self._head,
                    global_features=batch.global_features,
                    local_features=batch.local_features,
                )
                mask = scores >= max(threshold, MIN_SCORE)
                boxes, landmarks = decode_deltas(batch.rois.select(mask), deltas[mask])
                batches.append(RawDetections(boxes, scores[mask], landmarks))
        return RawDetections(*map(np.concatenate, zip(*batches, strict=True)))


def compute_scales(width: int, height: int, min_face: float | None = None) -> list[float]:
    """Return the scales from the one where `min_face` fills a window, to the last that fits one."""
    scale, scales = min(WINDOW_SIZE / min_face, MAX_SCALE) if min_face else MAX_SCALE, []
    while min(width, height) * scale >= WINDOW_SIZE:
        scales.append(scale)
        scale *= SCALE_STEP
    return scales


def make_window_rois(rows: ndarray, columns: ndarray, scale: float, origin: complex = 0) -> Rois:
    """Return windows as RoIs in the image.

    Args:
        rows: (N,) window rows.
        columns: (N,) window columns.
        scale: The level's scale.
        origin: The image point at the level's top left corner.
    """
    centers = origin + (WINDOW_STRIDE * (columns + 1j * rows) + WINDOW_SIZE * (0.5 + 0.5j)) / scale
    return Rois(centers.astype(np.complex64), np.full(len(rows), WINDOW_SIZE / scale, np.complex64))


def iter_window_features(
    extractor: PaperFeatureExtractor,
    pyramid: Pyramid,
    min_face: float | None = None,
    tile_size: int = _TILE_SIZE,
) -> Iterator[RoiFeatures]:
    """Yield the features of every window, tile by tile, and log the estimated remaining time.

    Args:
        extractor: Both backbones.
        pyramid: The image.
        min_face: The minimum face size in pixels; by default 28.
        tile_size: A tile's side, in windows.
    """
    tiles = [
        (scale, y_span, x_span)
        for scale in compute_scales(pyramid.width, pyramid.height, min_face)
        for y_span, x_span in product(
            _split_axis(pyramid.height * scale, tile_size),
            _split_axis(pyramid.width * scale, tile_size),
        )
    ]
    tiles.reverse()  # The small levels come first, for an early estimate of the time.
    total_cost = sum(_estimate_cost(y_span, x_span) for _, y_span, x_span in tiles)
    finished_cost = 0.0
    start_time = log_time = time.monotonic()
    for scale, y_span, x_span in tiles:
        top, left = y_span.padded_windows.start, x_span.padded_windows.start
        translation = -WINDOW_STRIDE * complex(left, top)
        pixels = pyramid.warp(scale, translation, x_span.pixel_count, y_span.pixel_count)
        rows, columns = map(np.ravel, np.meshgrid(y_span.windows, x_span.windows, indexing="ij"))
        for batch, features in extractor.iter_dense_features(pixels, rows - top, columns - left):
            rois = make_window_rois(rows[batch], columns[batch], scale)
            yield RoiFeatures(rois, features[0], features[1], (rows | columns)[batch] % 2 == 1)
        finished_cost, now = finished_cost + _estimate_cost(y_span, x_span), time.monotonic()
        if now - log_time > _LOG_INTERVAL_SECONDS and finished_cost < total_cost:
            fraction = finished_cost / total_cost
            remaining = timedelta(seconds=round((now - start_time) * (1 / fraction - 1)))
            _logger.info(f"Sliding window: {fraction:.0%} done, about {remaining} remaining")
            log_time = now


def _split_axis(pixel_count: float, tile_size: int) -> list[_TileSpan]:
    """Split a level's side into spans of equal length. The last window may overhang the image."""
    count = math.ceil(pixel_count / WINDOW_STRIDE - 1e-6) - WINDOW_SIZE // WINDOW_STRIDE + 1
    length = math.ceil(count / math.ceil(count / tile_size))
    return [
        _TileSpan(
            range(start, min(start + length, count)),
            range(max(start - _HALO_SIZE, 0), min(start + length + _HALO_SIZE, count)),
        )
        for start in range(0, count, length)
    ]


def _estimate_cost(y_span: _TileSpan, x_span: _TileSpan) -> float:
    window_count = len(y_span.windows) * len(x_span.windows)
    return y_span.pixel_count * x_span.pixel_count + _FC6_COST_IN_PIXELS * window_count
