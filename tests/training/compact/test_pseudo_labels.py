from pathlib import Path

import numpy as np
from support import PORTRAIT, PORTRAIT_FACE, read_portrait

from fuseface import box_ops
from fuseface.detection.model_file import load_model
from fuseface.detection.torch_runtime import deserialize_weights
from fuseface.formats.annotations import ImageAnnotation
from fuseface.training.compact.config import PseudoLabelConfig
from fuseface.training.compact.networks import CompactNetworks, infer_architecture
from fuseface.training.compact.pseudo_labels import detect_multiscale, make_pseudo_labels

CONFIG = PseudoLabelConfig()


def test_scores_and_weak_labels_decide_between_face_ignored_and_background():
    scores = [0.8, 0.3, 0.3, 0.1]
    detections = np.array([[s, 100 * n + 20, 20, 40, 40, 0, 1] for n, s in enumerate(scores)])
    weak_boxes, landmarks = [[205, 5, 245, 45], [500, 0, 540, 40]], np.ones((2, 5, 2))
    record = ImageAnnotation.from_arrays("a", Path("a"), weak_boxes, landmarks=landmarks)
    labels = make_pseudo_labels(record, detections, CONFIG)
    assert labels.boxes[:, 0].tolist() == [0, 100, 200, 500]
    assert labels.ignored.tolist() == [False, True, False, True]
    assert np.isfinite(labels.landmarks[:3, 0, 0]).tolist() == [False, False, True]
    assert labels.orientations[0] == 1j


def test_flipped_and_resized_passes_merge_into_one_rotated_face():
    model = load_model("fast")
    weights = deserialize_weights(model.weights)
    networks = CompactNetworks(infer_architecture(weights), model.config.crop_specs).eval()
    networks.load_state_dict(weights)
    image = np.rot90(read_portrait()).copy()
    detections = detect_multiscale(networks.proposal_network, image, CONFIG)
    labels = make_pseudo_labels(ImageAnnotation.from_arrays("a", PORTRAIT), detections, CONFIG)
    expected = box_ops.transform_boxes(PORTRAIT_FACE, -1j, 1j * len(image))
    (index,) = np.flatnonzero(box_ops.compute_iou(labels.boxes, expected) > 0.6)
    assert labels.orientations[index].imag < -0.3
