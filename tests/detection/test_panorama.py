import math

import numpy as np
import pytest
from panoramas import VIEW_FACE, make_panorama, render_view
from support import measure_sharpness

from fuseface import Faces, box_ops
from fuseface.detection.panorama import detect_panorama
from fuseface.editing.cropping import Cropper
from fuseface.editing.drawing import draw_faces
from fuseface.editing.redaction import Redactor
from fuseface.media.projection import Equirectangular
from fuseface.media.pyramid import Pyramid

SPHERE = Equirectangular()


@pytest.mark.parametrize(
    ("longitude", "latitude"), [(0, 0), (180, 0), (90, 45), (175, -65), (40, -80), (100, 90)]
)
def test_face_is_detected_once_redacted_and_cropped(detector, longitude, latitude):
    image = make_panorama(longitude, latitude)
    faces = detect_panorama(detector.detect, image, SPHERE)
    assert len(faces) == 1
    assert (np.abs(box_ops.get_centers(faces.boxes) / (1024, 512) - 0.5) <= 0.5).all()

    aligned = Cropper(align=True).crop_face(Pyramid(image), faces[0], SPHERE)
    eyes = detector.detect(aligned).landmarks[0, :2]
    np.testing.assert_allclose(eyes, [[38, 52], [74, 52]], atol=8)

    Redactor("fill").redact_faces(image, faces, 0, SPHERE)
    view = render_view(image, longitude, latitude)
    assert measure_sharpness(view, VIEW_FACE) == 0
    assert not view[80:177, 92:163].any() and view[:10].all()


def test_partial_panorama_is_searched_up_to_its_pole(detector):
    lower_half = make_panorama(-60, -85)[256:, :768]
    projection = Equirectangular(1.5 * math.pi, 0, -math.pi / 2)
    (box,) = detect_panorama(detector.detect, lower_half, projection).boxes[:1]
    assert box[3] > 256 and box[2] - box[0] == pytest.approx(1024)


def test_box_across_the_seam_is_redacted_and_drawn_at_both_edges():
    faces, plane = Faces([[-10, 54, 10, 74]]), np.full((128, 256), 900, np.uint16)
    Redactor("fill").redact_faces(plane, faces, 64, SPHERE)
    assert (plane[64, :14] == 64).all() and (plane[64, -14:] == 64).all()
    assert (plane[:, 20:-20] == 900).all()
    drawn = draw_faces(np.zeros((128, 256, 3), np.uint8), faces, SPHERE)
    assert drawn[64, 10].any() and drawn[64, 246].any()


@pytest.mark.parametrize("shape", ["ellipse", "box"])
@pytest.mark.parametrize("box", [[0, 100, 256, 128], [20, 110, 200, 120], [0, 0, 256, 128]])
def test_manually_drawn_box_is_redacted_as_drawn(box, shape):
    planar, spherical = np.ones((2, 128, 256), np.uint8)
    Redactor("fill", shape, 0).redact_faces(planar, Faces([box]))
    Redactor("fill", shape).redact_faces(spherical, Faces([box]), 0, SPHERE)
    assert not spherical[planar == 0].any()


def test_image_without_faces_gives_none(detector):
    assert not len(detect_panorama(detector.detect, np.zeros((32, 64, 3), np.uint8), SPHERE))
