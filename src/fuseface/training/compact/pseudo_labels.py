"""Pseudo-labels: boxes from the teacher, and landmarks from the initial model."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import batched
from typing import NamedTuple

import cv2
import numpy as np
import torch
from numpy import ndarray
from scipy.special import expit
from torch import nn

from fuseface import box_ops
from fuseface.detection.detector import Detector
from fuseface.detection.postprocess import assign_nms_clusters, average_clusters
from fuseface.detection.proposals import STRIDES
from fuseface.errors import MediaError
from fuseface.formats.annotations import ImageAnnotation
from fuseface.media.image_reader import read_image
from fuseface.training import distributed
from fuseface.training.compact.config import PseudoLabelConfig
from fuseface.training.compact.mining import predict_boxes
from fuseface.training.data.array_records import load_or_compute
from fuseface.training.data.images import OrientedAnnotation
from fuseface.training.data.matching import map_with_time_budget
from fuseface.training.data.sources import DataSource
from fuseface.training.head import TRUE_POSITIVE_IOU_THRESHOLD
from fuseface.training.run import TrainingRun

IMAGES_PER_CHECKPOINT = 200


class _TeacherDetections(NamedTuple):
    counts: ndarray
    """For each image."""
    detections: ndarray
    """(N, 7): score, center x and y, width, height, cosine and sine."""


def pseudo_label_sources(
    run: TrainingRun, teacher: nn.Module, sources: Sequence[DataSource], config: PseudoLabelConfig
) -> list[DataSource]:
    """Return `sources`, with the teacher's labels for those that are not fully annotated."""

    def detect_records(records: Sequence[ImageAnnotation]) -> _TeacherDetections:
        results = [_detect_file(teacher, record, config) for record in records]
        return _TeacherDetections(np.array([len(r) for r in results]), np.concatenate(results))

    def label_source(source_index: int, source: DataSource) -> DataSource:
        records: list[ImageAnnotation] = []
        chunks = list(batched(source.records, IMAGES_PER_CHECKPOINT, strict=False))
        title = f"Pseudo-labelling {source.name}"
        for index, chunk in enumerate(run.progress.track(chunks, description=title)):
            path = run.checkpoint_directory / f"pseudo-labels-{source_index}-{index}.npz"
            load = partial(
                load_or_compute, _TeacherDetections, path, partial(detect_records, chunk)
            )
            result = distributed.broadcast_from_rank_zero(
                None if distributed.get_rank() else load()
            )
            assert result is not None
            per_image = np.split(result.detections, np.cumsum(result.counts)[:-1])
            records += map(
                partial(make_pseudo_labels, config=config), chunk, per_image, strict=True
            )
        return replace(source, records=records, is_fully_annotated=True, precise_landmarks={})

    return [s if s.is_fully_annotated else label_source(n, s) for n, s in enumerate(sources)]


def _detect_file(teacher: nn.Module, record: ImageAnnotation, config: PseudoLabelConfig) -> ndarray:
    try:
        image = read_image(record.path)
    except MediaError:  # The atlas reports it.
        return np.empty((0, 7), np.float32)
    return detect_multiscale(teacher, image, config)


def detect_multiscale(network: nn.Module, image: ndarray, config: PseudoLabelConfig) -> ndarray:
    """Return the (N, 7) merged detections of all passes over an (H, W, 3) uint8 image.

    A row is a score, center x and y, width, height, cosine and sine.
    """
    device, passes = next(network.parameters()).device, []
    image_size: ndarray = np.array(image.shape[1::-1])
    rows: ndarray
    for side, is_flipped in config.passes:
        scale = side / image_size.max()
        width, height = (image_size * scale).round().clip(1).astype(int).tolist()
        interpolation = cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR
        resized = cv2.resize(image, (width, height), interpolation=interpolation)
        padding = (0, -height % STRIDES[-1]), (0, -width % STRIDES[-1]), (0, 0)
        pixels = np.pad(resized[:, ::-1] if is_flipped else resized, padding)
        (rows,) = predict_boxes(
            network, torch.tensor(pixels[None], device=device), config.min_logit
        )
        if is_flipped:
            rows[:, 1], rows[:, 6] = width - rows[:, 1], -rows[:, 6]
        rows[:, 0], rows[:, 1:5] = expit(rows[:, 0]), rows[:, 1:5] / scale
        passes.append(rows)
    rows = np.concatenate(passes)
    rows = rows[np.argsort(-rows[:, 0], kind="stable")]
    boxes = box_ops.cxcywh_to_xyxy(rows[:, 1:3], rows[:, 3:5])
    clusters = assign_nms_clusters(boxes, config.merge_iou_threshold)
    keep_mask, merged = average_clusters(rows, clusters, rows[:, :1] ** config.merge_score_exponent)
    second_scores: ndarray = np.zeros(len(rows))
    np.maximum.at(second_scores, clusters[~keep_mask], rows[~keep_mask, 0])
    merged[:, 0] = (rows[:, 0] + second_scores)[keep_mask] / 2
    merged[:, 1:5] = np.hstack(_clip_centers_and_sizes(merged, image_size))
    return merged.astype(np.float32)


def _clip_centers_and_sizes(rows: ndarray, image_size: ndarray) -> tuple[ndarray, ndarray]:
    boxes = box_ops.clip_boxes(box_ops.cxcywh_to_xyxy(rows[:, 1:3], rows[:, 3:5]), *image_size)
    return box_ops.get_centers(boxes), box_ops.get_sizes(boxes)


def make_pseudo_labels(
    record: ImageAnnotation, detections: ndarray, config: PseudoLabelConfig
) -> OrientedAnnotation:
    """Combine (N, 7) detections from `detect_multiscale` with the record's weak labels.

    A weak label confirms its best detection, and gives it its landmarks. One that confirms none
    becomes an ignored region, as an uncertain detection does.
    """
    boxes = box_ops.cxcywh_to_xyxy(detections[:, 1:3], detections[:, 3:5])
    scores, landmarks = detections[:, 0].copy(), np.full((len(boxes), 5, 2), np.nan)
    ious = box_ops.compute_iou(record.boxes[:, None], boxes)
    is_confident: ndarray = scores >= config.confirmed_min_score
    is_candidate: ndarray = (ious >= config.confirmed_iou_threshold) & is_confident
    is_unmatched: ndarray = ~is_candidate.any(1)
    fitness: ndarray = ious * scores * is_candidate
    for index in np.flatnonzero(~is_unmatched):
        best = fitness[index].argmax()
        scores[best], landmarks[best] = 1, record.landmarks[index]
    is_kept: ndarray = scores >= config.ignored_score
    unmatched_count = int(is_unmatched.sum())
    return OrientedAnnotation(
        record.name,
        record.path,
        np.concatenate([boxes[is_kept], record.boxes[is_unmatched]]),
        np.concatenate([landmarks[is_kept], record.landmarks[is_unmatched]]),
        np.append(scores[is_kept] < config.face_score, np.ones(unmatched_count, bool)),
        orientations=np.append(
            box_ops.as_complex(detections[is_kept, 5:]), np.ones(unmatched_count)
        ),
    )


def pseudo_label_landmarks(
    run: TrainingRun, detector: Detector, sources: Sequence[DataSource], seconds: float
) -> list[DataSource]:
    """Give labelled faces the detector's landmarks, which fine-tuning would otherwise unlearn."""

    def label_record(record: ImageAnnotation) -> tuple[ImageAnnotation, ImageAnnotation]:
        try:
            faces = detector.detect(record.path)
        except MediaError:  # The atlas reports it.
            return record, record
        if not len(faces):
            return record, record
        ious = box_ops.compute_iou(record.boxes[:, None], faces.boxes)
        is_match = ious.max(1)[:, None, None] >= TRUE_POSITIVE_IOU_THRESHOLD
        landmarks = np.where(is_match, faces.landmarks[ious.argmax(1)], record.landmarks)
        return record, replace(record, landmarks=landmarks)

    records = [record for source in sources for record in source.records if len(record.boxes)]
    records = [records[n] for n in np.random.default_rng(run.seed).permutation(len(records))]
    title = "Pseudo-labelling landmarks"
    labelled = dict(map_with_time_budget(label_record, records, seconds, title, run.progress))
    return [replace(s, records=[labelled.get(r, r) for r in s.records]) for s in sources]
