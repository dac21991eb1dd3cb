"""A benchmark whose features are extracted once, so that any number of heads can be evaluated."""

import time
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import batched
from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray
from scipy.special import expit

from fuseface.detection.box_coder import DELTA_COUNT, decode_deltas
from fuseface.detection.config import plan_scales
from fuseface.detection.model_file import PaperModel
from fuseface.detection.onnx_runtime import OnnxSession
from fuseface.detection.paper import sliding_window
from fuseface.detection.paper.feature_extractor import PaperFeatureExtractor
from fuseface.detection.paper.pipeline import build_two_stage_pipeline
from fuseface.detection.pipeline import TwoStagePipeline
from fuseface.detection.postprocess import RawDetections, postprocess_detections
from fuseface.detection.proposals import Proposals
from fuseface.detection.refinement import extract_features, run_head
from fuseface.detection.rois import Rois
from fuseface.evaluation.benchmark import CURVE_THRESHOLD, Benchmark
from fuseface.evaluation.metrics import EvaluationResult
from fuseface.formats.annotations import ImageAnnotation
from fuseface.formats.detections import Detections
from fuseface.media.image_reader import read_displayed_size, read_image
from fuseface.media.pyramid import Pyramid
from fuseface.parallel import get_core_count, map_ordered
from fuseface.training.data.array_records import concatenate_rows, load_or_compute, select_rows
from fuseface.training.paper.head import PaperHead
from fuseface.training.run import TrainingRun

_PROPOSAL_SHARD_SIZE = 100  # Images in each cache file.
_WINDOW_SHARD_SIZE = 5


class ProposalFeatures(NamedTuple):
    """The proposals of every image, with their float16 features."""

    image_indices: ndarray
    proposals: Proposals
    global_features: ndarray
    local_features: ndarray


class WindowPredictions(NamedTuple):
    """The sliding windows to which any of H heads gives the minimum score."""

    image_indices: ndarray
    rois: Rois
    is_offset: ndarray
    scores: ndarray
    """(N, H)."""
    deltas: ndarray
    """(N, H, 14)."""


class _TimedPredictions(NamedTuple):
    predictions: WindowPredictions
    seconds: ndarray


def apply_head(
    head: PaperHead | OnnxSession, global_features: ndarray, local_features: ndarray
) -> list[ndarray]:
    """Return the scores and deltas of a fitted head, or of a model file's."""
    features = global_features.astype(np.float32), local_features.astype(np.float32)
    if isinstance(head, OnnxSession):
        return run_head(head, global_features=features[0], local_features=features[1])
    return [output.numpy() for output in head(*map(torch.from_numpy, features))]


@dataclass(frozen=True)
class CachedBenchmark:
    """Its features are cached in the run's checkpoint directory."""

    benchmark: Benchmark
    model: PaperModel
    extractor: PaperFeatureExtractor
    run: TrainingRun
    min_face: float | None = None

    def evaluate_head(
        self, head: PaperHead | OnnxSession, regress: bool = True, average: bool = True
    ) -> EvaluationResult:
        """Evaluate the proposal-based pipeline, optionally without regression or NMS-Average."""
        rows = self._proposal_features
        scores, deltas = apply_head(head, rows.global_features, rows.local_features)
        return self.evaluate_rois(
            rows.image_indices,
            rows.proposals.rois,
            scores,
            deltas if regress else None,
            self.model.config.averaging_iou_threshold if average else 1,
        )

    def evaluate_proposals(self) -> EvaluationResult:
        """Evaluate the proposal stage alone."""
        image_indices, proposals, _, _ = self._proposal_features
        landmarks = np.zeros((len(image_indices), 5, 2))
        detections = RawDetections(proposals.boxes, expit(proposals.logits), landmarks)
        iou_threshold = self.model.config.averaging_iou_threshold
        return self._evaluate_detections(image_indices, detections, self.min_face, iou_threshold)

    def evaluate_rois(
        self,
        image_indices: ndarray,
        rois: Rois,
        scores: ndarray,
        deltas: ndarray | None,
        averaging_iou_threshold: float,
    ) -> EvaluationResult:
        """Evaluate scored RoIs.

        Without `deltas` the boxes are the RoIs. Those are shorter than their faces, so `min_face`
        does not apply to them.
        """
        min_face = None if deltas is None else self.min_face
        deltas = np.zeros((len(scores), DELTA_COUNT)) if deltas is None else deltas
        boxes, landmarks = decode_deltas(rois, deltas)
        detections = RawDetections(boxes, scores, landmarks)
        return self._evaluate_detections(
            image_indices, detections, min_face, averaging_iou_threshold
        )

    def time_two_stage_pipeline(self) -> float:
        """Return the mean seconds for an image, one at a time on all cores."""
        pipeline = build_two_stage_pipeline(self.model, self.extractor.with_threads(None), None)
        start_time = time.perf_counter()
        for record in self.benchmark.records:
            pipeline.refine_proposals(*self._generate_proposals(pipeline, record))
        return (time.perf_counter() - start_time) / len(self.benchmark.records)

    def run_sliding_window(self, heads: Sequence[PaperHead]) -> tuple[WindowPredictions, float]:
        """Return the predictions of the model's own head and then `heads`, and the mean seconds.

        The time is that of one image at a time on all cores, without what `heads` took.
        """
        extractor = self.extractor.with_threads(None)
        model_head = OnnxSession(self.model.sliding_window_head)

        def process_image(index: int, record: ImageAnnotation) -> _TimedPredictions:
            batches, start_time = [], time.perf_counter()
            pyramid = Pyramid(read_image(record.path))
            for batch in sliding_window.iter_window_features(extractor, pyramid, self.min_face):
                features = batch.global_features, batch.local_features
                outputs = [apply_head(model_head, *features)]
                pause_time = time.perf_counter()
                outputs += [apply_head(head, *features) for head in heads]
                scores, deltas = (np.stack(column, 1) for column in zip(*outputs, strict=True))
                image_indices = np.full(len(scores), index)
                rows = WindowPredictions(image_indices, batch.rois, batch.is_offset, scores, deltas)
                batches.append(select_rows(rows, scores.max(1) >= sliding_window.MIN_SCORE))
                start_time += time.perf_counter() - pause_time
            seconds = np.array([time.perf_counter() - start_time])
            return _TimedPredictions(concatenate_rows(batches), seconds)

        predictions, seconds = self._map_images(
            _TimedPredictions, process_image, self.model.sliding_window_head, 1, _WINDOW_SHARD_SIZE
        )
        return predictions, float(seconds.mean())

    @cached_property
    def _proposal_features(self) -> ProposalFeatures:
        pipeline = build_two_stage_pipeline(self.model, self.extractor, threads=1)

        def process_image(index: int, record: ImageAnnotation) -> ProposalFeatures:
            pyramid, proposals = self._generate_proposals(pipeline, record)
            feature_count = self.extractor.backbones[0].architecture.layers[-1].out_channels
            features = [np.empty((0, feature_count))] * 2
            if count := len(proposals.logits):
                specs = pipeline.config.crop_specs
                features = extract_features(self.extractor, specs, pyramid, proposals.rois)
            features = [array.astype(np.float16) for array in features]
            return ProposalFeatures(np.full(count, index), proposals, *features)

        graph = self.model.proposal_network
        return self._map_images(
            ProposalFeatures, process_image, graph, get_core_count(), _PROPOSAL_SHARD_SIZE
        )

    def _generate_proposals(
        self, pipeline: TwoStagePipeline, record: ImageAnnotation
    ) -> tuple[Pyramid, Proposals]:
        pyramid = Pyramid(read_image(record.path))
        plan = plan_scales(pipeline.config, pyramid.width, pyramid.height, self.min_face)
        return pyramid, pipeline.generate_proposals(pyramid, plan)

    def _evaluate_detections(
        self,
        image_indices: ndarray,
        detections: RawDetections,
        min_face: float | None,
        averaging_iou_threshold: float,
    ) -> EvaluationResult:
        config = replace(self.model.config, averaging_iou_threshold=averaging_iou_threshold)
        results = []
        for index, size in enumerate(self._image_sizes):
            rows = select_rows(detections, image_indices == index)
            faces = postprocess_detections(rows, size, CURVE_THRESHOLD, min_face, config)
            results.append(Detections.from_arrays(faces.boxes, faces.scores))
        return self.benchmark.score_detections(results)

    @cached_property
    def _image_sizes(self) -> list[tuple[int, int]]:
        return [read_displayed_size(record.path) for record in self.benchmark.records]

    def _map_images[Record: tuple](
        self,
        record_type: type[Record],
        process_image: Callable[[int, ImageAnnotation], Record],
        graph: bytes,
        worker_count: int,
        shard_size: int,
    ) -> Record:
        """Process every image. Shards are cached by a checksum of `graph`, weights and inputs."""
        records, shards = self.benchmark.records, []
        model_checksum = zlib.crc32(graph, zlib.crc32(self.model.weights))

        def process_shard(indices: tuple[int, ...]) -> Record:
            results = map_ordered(lambda n: process_image(n, records[n]), indices, worker_count)
            return concatenate_rows(list(results))

        for indices in self.run.progress.track(
            list(batched(range(len(records)), shard_size, strict=False)),
            description=f"Extracting features of {self.benchmark.name}",
        ):
            names = [records[index].name for index in indices]
            key = [indices[0], self.min_face, self.model.config.proposal_logit_threshold, names]
            checksum = zlib.crc32(ascii(key).encode(), model_checksum)
            path = self.run.checkpoint_directory / f"{self.benchmark.name}-{checksum:08x}.npz"
            shards.append(load_or_compute(record_type, path, partial(process_shard, indices)))
        return concatenate_rows(shards)
