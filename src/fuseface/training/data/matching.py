"""Proposals and other RoIs on training images, matched to the ground truth."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy import ndarray
from rich.progress import Progress

from fuseface import box_ops
from fuseface.detection.config import ScalePlan
from fuseface.detection.onnx_runtime import OnnxSession
from fuseface.detection.proposals import generate_proposals
from fuseface.detection.rois import Rois
from fuseface.parallel import map_ordered
from fuseface.training.data.array_records import select_rows
from fuseface.training.data.images import TrainingImage

FOREGROUND_IOU_THRESHOLD = 0.3
"""From this IoU an RoI is on a face, and the regressor should move it there."""
WEAK_LABEL_IOU_THRESHOLD = 0.4
"""In an image that is not fully annotated, an RoI with a lower IoU has an unknown class."""
MIN_GROUND_TRUTH_SIZE = 10
"""In pixels. A smaller face gets no RoI of its own."""
MIN_IMAGE_COUNT = 48


class MatchedProposals(NamedTuple):
    """N RoIs, each with the face that it overlaps most."""

    centers: ndarray
    scale_rotations: ndarray
    logits: ndarray
    ious: ndarray
    """Of the proposed box with the face. Below `FOREGROUND_IOU_THRESHOLD` it is background."""
    boxes: ndarray
    """(N, 4) the face's box."""
    landmarks: ndarray
    """(N, 5) complex, NaN where absent."""
    is_fully_annotated: ndarray
    pyramid_levels: ndarray
    """As in `Proposals`."""
    has_precise_landmarks: ndarray

    @property
    def rois(self) -> Rois:
        return Rois(self.centers, self.scale_rotations)


def mine_proposals(
    network: OnnxSession, image: TrainingImage, plan: ScalePlan | None = None
) -> MatchedProposals:
    """Run the proposal stage, by default from full resolution, and match its proposals."""
    proposals = generate_proposals(network, image.pyramid, plan or ScalePlan())
    return match_to_ground_truth(
        image, proposals.boxes, proposals.logits, proposals.rois, proposals.pyramid_levels
    )


def match_to_ground_truth(
    image: TrainingImage,
    boxes: ndarray,
    logits: ndarray,
    rois: Rois,
    pyramid_levels: ndarray | float = 0,
) -> MatchedProposals:
    """Match each box to a face, and drop the boxes whose class the labels do not determine.

    Args:
        image: It holds the ground truth.
        boxes: (N, 4) x1, y1, x2, y2.
        logits: (N,) objectness logits.
        rois: The boxes' N RoIs.
        pyramid_levels: Scalar or (N,), as in `Proposals`.
    """
    # Face 0 overlaps nothing, and stands for the background.
    face_boxes = np.concatenate([np.array([[-2, -2, -1, -1]], np.float32), image.boxes])
    landmarks = np.concatenate([np.full((1, 5), np.nan, np.complex64), image.landmarks])
    iou_matrix = box_ops.compute_iou(boxes[:, None], face_boxes)
    face_indices, ious = iou_matrix.argmax(1), iou_matrix.max(1)
    matches = MatchedProposals(
        *rois,
        logits,
        ious,
        face_boxes[face_indices],
        landmarks[face_indices],
        np.full(len(boxes), image.is_fully_annotated),
        np.full(len(boxes), pyramid_levels, np.float32),
        np.append(False, image.has_precise_landmarks)[face_indices],
    )
    is_known = matches.is_fully_annotated | (ious >= WEAK_LABEL_IOU_THRESHOLD)
    return select_rows(matches, is_known & ~np.append(False, image.ignored)[face_indices])


def make_ground_truth_rois(image: TrainingImage) -> MatchedProposals:
    """Return an RoI on each face, so that faces without a proposal are trained on too."""
    mask = ~image.ignored & (box_ops.get_rms_sizes(image.boxes) >= MIN_GROUND_TRUTH_SIZE)
    boxes = image.boxes[mask]
    rois = Rois.from_boxes(boxes, image.orientations[mask])
    return match_to_ground_truth(image, boxes, np.ones(len(boxes), np.float32), rois)


def map_with_time_budget[In, Out](
    function: Callable[[In], Out],
    items: Sequence[In],
    seconds: float,
    title: str,
    progress: Progress,
    min_count: int = MIN_IMAGE_COUNT,
) -> Iterator[Out]:
    """Map `items` in order, on all cores, until `seconds` have passed and `min_count` are done."""
    deadline = time.monotonic() + seconds
    results = progress.track(map_ordered(function, items), len(items), description=title)
    for count, result in enumerate(results, 1):
        yield result
        if count >= min_count and time.monotonic() > deadline:
            return
