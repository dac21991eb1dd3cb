"""LFW's protocol. It has no boxes: the box nearest an image's center must contain that center."""

from collections.abc import Sequence

from fuseface import box_ops
from fuseface.evaluation.metrics import EvaluationResult
from fuseface.formats.annotations import ImageAnnotation
from fuseface.formats.detections import Detections
from fuseface.media.image_reader import read_displayed_size

IMAGE_COUNT = 13_233
"""The size of the complete dataset."""


def score_lfw(
    annotations: Sequence[ImageAnnotation], detections: Sequence[Detections]
) -> EvaluationResult:
    """Compute `accuracy`, given each image's detections."""
    correct_count = 0
    for annotation, detected in zip(annotations, detections, strict=True):
        if len(detected.boxes):
            width, height = read_displayed_size(annotation.path)
            index = box_ops.find_central_box(detected.boxes, width, height)
            left, top, right, bottom = detected.boxes[index]
            correct_count += bool(left <= width / 2 <= right and top <= height / 2 <= bottom)
    return EvaluationResult({"accuracy": correct_count / len(annotations)}, len(annotations), {})
