import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support import PORTRAIT_FACE, measure_sharpness, read_portrait

from fuseface import Faces, MediaError, blur, box_ops, crop, draw
from fuseface.editing.redaction import Redactor
from fuseface.media.pixels import ImageFrame
from fuseface.media.projection import Equirectangular


@pytest.mark.parametrize("style", ["blur", "pixelate", "fill"])
def test_only_the_face_is_redacted(style):
    image = read_portrait()
    redacted = blur(image, Faces([PORTRAIT_FACE]), style=style)
    np.testing.assert_array_equal(image, read_portrait())
    np.testing.assert_array_equal(redacted[230:], image[230:])
    assert measure_sharpness(redacted, PORTRAIT_FACE) < measure_sharpness(image, PORTRAIT_FACE) / 4


def test_remaining_detail_does_not_depend_on_face_size():
    small = blur(read_portrait(), Faces([PORTRAIT_FACE]))
    large = blur(cv2.resize(read_portrait(), None, fx=6, fy=6), Faces([PORTRAIT_FACE * 6]))
    downscaled = cv2.resize(large, (512, 512), interpolation=cv2.INTER_AREA)
    assert np.abs(downscaled.astype(float) - small)[80:160, 195:255].max() < 8


def test_truncated_face_is_redacted_up_to_the_image_edge():
    white = np.full((100, 100, 3), 255, np.uint8)
    redacted = blur(white, Faces([[0, 0, 30, 40], [70, 60, 100, 100]]), style="fill")
    assert not redacted[:40, 0].any() and not redacted[0, :30].any() and not redacted[-1, 70:].any()


@given(st.integers(0, 2**32), st.sampled_from(["ellipse", "box"]))
def test_any_box_is_redacted_with_zero_margin(seed, shape):
    rng = np.random.default_rng(seed)
    box = box_ops.cxcywh_to_xyxy(rng.uniform(2, 62, (1, 2)), rng.uniform(3, 90, (1, 2)))
    pixels = np.ones((64, 64), np.uint8)
    Redactor("fill", shape, 0).redact_faces(pixels, Faces(box))
    points = np.dstack(np.mgrid[:64, :64][::-1]) + 0.5
    offsets = 2 * (points - box_ops.get_centers(box)) / box_ops.get_sizes(box)
    assert not pixels[np.linalg.norm(offsets, axis=2) <= 1].any()
    assert pixels[np.abs(offsets).max(2) > 2].all()


FRONTAL = np.array([-9 - 6j, 9 - 6j, 5j, -8 + 12j, 8 + 12j])
PROFILE = np.array([10 - 6j, 11 - 6j, 20 + 5j, 11 + 12j, 12 + 12j])
"""It points to the right."""


def make_face(points=FRONTAL, degrees=0, center=100 + 100j):
    """Return a face of 40×52 px."""
    rotation = np.exp(1j * np.radians(degrees))
    boxes = box_ops.transform_boxes(np.array([[-20.0, -26, 20, 26]]), rotation, center)
    return Faces(boxes, landmarks=[box_ops.as_xy(points * rotation + center)])


def render_mask(faces, projection=None, **options):
    return Redactor(**options).render_mask(faces, 400, 200, projection)


@pytest.mark.parametrize("function", [blur, crop, draw])
def test_a_face_or_a_list_is_taken_for_faces(function):
    faces, image = make_face(), read_portrait()
    for equivalent in (faces[0], list(faces)):
        np.testing.assert_array_equal(function(image, equivalent), function(image, faces))


@given(
    st.lists(st.floats(-300, 300, width=32), min_size=10, max_size=10),
    st.tuples(st.floats(-20, 400), st.floats(-20, 200), st.floats(1, 150), st.floats(1, 150)),
    st.sampled_from(["ellipse", "box"]),
    st.sampled_from(["face", "head"]),
)
def test_core_contains_the_hard_upright_mask_for_any_landmarks(points, xywh, shape, cover):
    boxes = box_ops.xywh_to_xyxy(np.array([xywh]))
    expected = render_mask(Faces(boxes), shape=shape, feather=0) == 255
    faces = Faces(boxes, landmarks=np.reshape(points, (1, 5, 2)))
    assert (render_mask(faces, shape=shape, cover=cover)[expected] == 255).all()


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.int32, np.float32])
@pytest.mark.parametrize("style", ["blur", "pixelate", "fill"])
def test_soft_edge_leaks_nothing_into_the_core(style, dtype):
    source = (np.indices((200, 400)).sum(0) % 2 * 250).astype(dtype)
    pixels, faces = source.copy(), make_face(degrees=30)
    Redactor(style, feather=0.15).redact_faces(pixels, faces)
    assert np.ptp(pixels[render_mask(faces, feather=0) == 255]) <= 2
    is_outside = render_mask(faces, feather=0.17) == 0
    np.testing.assert_array_equal(pixels[is_outside], source[is_outside])


@pytest.mark.parametrize("projection", [None, Equirectangular()])
@pytest.mark.parametrize("shape", ["ellipse", "box"])
def test_edge_is_gradual_by_default_and_hard_for_fill(shape, projection):
    row = render_mask(make_face(), projection, shape=shape)[100, 100:].astype(int)
    assert row[0] == 255 and row[-1] == 0 and -70 < np.diff(row).min() <= np.diff(row).max() <= 0
    assert set(render_mask(make_face(), projection, style="fill", shape=shape).flat) == {0, 255}


@pytest.mark.parametrize("degrees", [-135, -40, 0, 30, 90])
def test_mask_follows_the_rotation(degrees):
    rows, columns = np.nonzero(render_mask(make_face(degrees=degrees), feather=0))
    major_axis = np.linalg.eigh(np.cov(columns, rows))[1][:, 1]
    assert abs(major_axis @ [-np.sin(np.radians(degrees)), np.cos(np.radians(degrees))]) > 0.98


@pytest.mark.parametrize("projection", [None, Equirectangular()])
@pytest.mark.parametrize("degrees", [0, 90, 180])
def test_head_cover_extends_above_and_behind_a_profile(degrees, projection):
    faces, rotation = make_face(PROFILE, degrees), np.exp(1j * np.radians(degrees))
    hair, back, front = np.array([-10 - 50j, -54 - 8j, 54 - 8j]) * rotation + (100 + 100j)
    for cover, expected in (("face", [0, 0, 0]), ("head", [255, 255, 0])):
        mask = render_mask(faces, projection, cover=cover, feather=0)
        assert [mask[round(p.imag), round(p.real)] for p in (hair, back, front)] == expected


def test_kept_face_stays_visible_under_a_soft_head_mask_and_an_overlay():
    faces = Faces([[80, 74, 120, 126], [124, 80, 160, 120]], keep=[False, True])
    image = read_portrait()
    redacted = blur(image, faces, cover="head", overlay=np.zeros((8, 8, 3), np.uint8))
    np.testing.assert_array_equal(redacted[80:120, 124:160], image[80:120, 124:160])
    assert not render_mask(faces, cover="head")[80:120, 124:160].any()


def make_overlay():
    """Return a red top half, a transparent center, and a blue bottom row."""
    pixels = np.zeros((60, 60, 4), np.uint8)
    pixels[:20], pixels[20:55], pixels[55:] = (255, 0, 0, 255), (0, 255, 0, 0), (0, 0, 255, 255)
    return pixels


@pytest.mark.parametrize(("degrees", "red_point"), [(0, (75, 100)), (90, (100, 125))])
def test_overlay_is_rotated_and_its_transparency_shows_the_redaction(tmp_path, degrees, red_point):
    Image.fromarray(make_overlay()).save(tmp_path / "overlay.png")
    faces, image = make_face(degrees=degrees), read_portrait()
    redacted = blur(image, faces, overlay=tmp_path / "overlay.png")
    assert redacted[red_point].tolist() == [255, 0, 0]
    center = np.s_[90:110, 90:110]
    np.testing.assert_array_equal(redacted[center], blur(image, faces)[center])


@pytest.mark.parametrize(
    ("mode", "dtype", "expected"),
    [
        ("L", np.uint8, 76),
        ("RGBA", np.uint16, [65535, 0, 0, 65535]),
        ("CMYK", np.uint8, [0, 255, 255, 0]),
    ],
)
def test_overlay_is_converted_to_the_color_mode_and_wraps_at_the_seam(mode, dtype, expected):
    frame = ImageFrame(np.zeros((200, 400, len(mode)), dtype).squeeze(), mode)
    Redactor(overlay=make_overlay()).redact_faces(
        frame.pixels, make_face(center=100j), 0, Equirectangular(), frame.compute_color_matrix()
    )
    assert frame.pixels[75, 3].tolist() == frame.pixels[75, -3].tolist() == expected


@pytest.mark.parametrize(
    ("options", "error_type", "message"),
    [
        ({"cover": "body"}, ValueError, "cover to be one of face, head"),
        ({"feather": np.nan}, ValueError, r"feather in 0\.\.1, got nan"),
        ({"overlay": "missing.png"}, MediaError, "missing.png"),
        ({"overlay": np.zeros((4, 4, 4), np.uint8)}, MediaError, "fully transparent"),
    ],
)
def test_invalid_options_are_rejected(options, error_type, message):
    with pytest.raises(error_type, match=message):
        Redactor(**options)
