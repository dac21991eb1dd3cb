from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import cv2
import numpy as np
import pytest
from PIL import Image
from support import PORTRAIT, PORTRAIT_FACE, assert_same_faces, read_portrait, require_dataset

import fuseface
from fuseface import Detector, Faces, ModelError, box_ops
from fuseface.detection.detector import get_pipeline_type
from fuseface.evaluation.benchmark import CURVE_THRESHOLD, load_benchmark


@pytest.fixture(scope="module", params=["fast", "accurate"])
def detector(request):
    return Detector(request.param, threads=1)


@pytest.mark.parametrize(
    "image",
    [PORTRAIT, str(PORTRAIT), PORTRAIT.read_bytes(), Image.open(PORTRAIT), read_portrait()],
    ids=type,
)
def test_every_input_type_gives_the_face(image):
    faces = fuseface.detect(image)
    assert_same_faces(faces, Faces([PORTRAIT_FACE]), 0.7)
    assert faces.boxes.dtype == np.float32 and 0.5 < faces.scores[0] <= 1


def test_landmarks_are_eyes_nose_and_mouth_from_the_left(detector):
    expected = [[203, 101], [247, 103], [224, 126], [202, 140], [245, 142]]  # Model-labelled.
    np.testing.assert_allclose(detector.detect(PORTRAIT).landmarks[0], expected, atol=8)


@pytest.mark.parametrize("quarter_turns", [1, 2, 3])
def test_a_rotated_face_has_rotated_landmarks(detector, quarter_turns):
    upright, rotated = (
        detector.detect(read_portrait()),
        detector.detect(np.rot90(read_portrait(), quarter_turns)),
    )
    unrotated = (box_ops.as_complex(rotated.landmarks) - (256 + 256j)) * 1j**quarter_turns + (
        256 + 256j
    )
    np.testing.assert_allclose(box_ops.as_xy(unrotated), upright.landmarks, atol=10)


@pytest.mark.parametrize("side", [224, 1200, 3000])
def test_a_face_that_fills_the_frame_is_found_once(detector, side):
    faces = detector.detect(cv2.resize(read_portrait()[60:180, 165:285], (side, side)))
    assert len(faces) == 1 and box_ops.get_areas(faces.boxes)[0] > 0.5 * side**2
    assert faces.boxes.min() >= 0 and faces.boxes.max() <= side


def test_a_small_face_in_12_megapixels_is_found(detector):
    image = np.full((3000, 4000, 3), 120, np.uint8)
    image[2000:2170, 3000:3170] = cv2.resize(
        read_portrait(), (170, 170), interpolation=cv2.INTER_AREA
    )
    expected = PORTRAIT_FACE * 170 / 512 + (3000, 2000, 3000, 2000)
    assert_same_faces(detector.detect(image), Faces([expected]), 0.6)


@pytest.mark.parametrize("size", [(1, 1), (1, 5000), (5000, 1), (3, 70_000), (480, 640)])
def test_no_faces_is_an_empty_result(detector, size):
    assert detector.detect(np.full((*size, 3), 90, np.uint8)).boxes.shape == (0, 4)


def test_faces_of_28_pixels_in_27_megapixels_are_found(detector):
    head = cv2.resize(read_portrait()[20:220, 125:325], (52, 52), interpolation=cv2.INTER_AREA)
    image = np.full((3000, 9000, 3), 120, np.uint8)
    for index in range(4):
        image[700 * index :, 2701 * index :][:52, :52] = head
    assert len(detector.with_threshold(fuseface.BLUR_THRESHOLD).detect(image)) == 4


def test_downscaled_decoding_gives_boxes_in_original_pixels():
    detector = Detector(min_face=96, threads=1)
    assert detector.get_max_downscale_factor(2048, 2048) == 4
    faces = detector.detect_downscaled(read_portrait(), 2048, 2048, 4)
    assert_same_faces(faces, Faces([PORTRAIT_FACE * 4]), 0.7)


def test_only_the_sliding_window_is_sequential(detector):
    assert isinstance(detector.pipeline, get_pipeline_type("guided"))
    assert not detector.pipeline.is_sequential and get_pipeline_type("dense").is_sequential


def test_each_small_face_of_a_large_photo_is_found_once(detector):
    head = cv2.resize(read_portrait()[20:220, 125:325], (80, 80), interpolation=cv2.INTER_AREA)
    image = np.full((1200, 1920, 3), 128, np.uint8)
    image[:160] = np.tile(head, (2, 24, 1))
    assert len(detector.detect(image)) == 48


def test_min_face_drops_smaller_faces():
    assert [len(fuseface.detect(PORTRAIT, min_face=size)) for size in (90, 160)] == [1, 0]


def test_eight_threads_get_what_one_does(detector):
    images = [cv2.resize(read_portrait(), (side, side)) for side in range(200, 680, 20)]
    with ThreadPoolExecutor(8) as pool:
        for image, faces in zip(images, pool.map(detector.detect, images), strict=True):
            np.testing.assert_array_equal(faces.boxes, detector.detect(image).boxes)


def test_invalid_options_are_rejected():
    with pytest.raises(ValueError, match=r"threshold in 0\.\.1, got 50"):
        Detector(threshold=50)
    with pytest.raises(ModelError, match=r"'abacus' is not available.*cpu"):
        Detector(device="abacus")


def test_the_solvay_conference_has_29_faces_by_descending_score(detector):
    faces = detector.detect(require_dataset("formats/large/solvay-1927.jpg"))
    assert len(faces) == 29 and (np.diff(faces.scores) <= 0).all()


def test_recall_on_a_tenth_of_fddb(detector):
    fddb = load_benchmark("fddb", require_dataset("fddb"))
    subset = replace(fddb, records=fddb.records[::10])
    scores = subset.score_detections(
        list(subset.run_detector(detector.with_threshold(CURVE_THRESHOLD)))
    )
    assert scores.metrics["recall"]["500"] >= 0.955
