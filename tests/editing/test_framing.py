"""Portrait framing. The image encodes each pixel's position, so a crop shows where it is from."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from panoramas import make_panorama

from fuseface import Faces, box_ops, crop
from fuseface.editing.cropping import Cropper, parse_size
from fuseface.media.projection import Equirectangular
from fuseface.media.pyramid import Pyramid

IMAGE = np.dstack([*np.mgrid[:200, :250][::-1], np.full((200, 250), 255)]).astype(np.uint8)
POINTS = np.array([-9 - 6j, 9 - 6j, 5j, -8 + 12j, 8 + 12j])


def make_face(center=120 + 100j, degrees=0, scale=1):
    """Return a face of 40×50 px, with its eyes 6 px above its center."""
    rotation = scale * np.exp(1j * np.radians(degrees))
    boxes = box_ops.transform_boxes(np.array([[-20.0, -25, 20, 25]]), rotation, center)
    return Faces(boxes, landmarks=[box_ops.as_xy(POINTS * rotation + center)])


def locate_in_crop(pixels, point):
    """Return the x and y in the crop of an image point."""
    distances = np.linalg.norm(pixels[..., :2] + 0.5 - np.asarray(point), axis=2)
    return np.argwhere(distances <= distances.min() + 0.3).mean(0)[::-1] + 0.5


@pytest.mark.parametrize(("eye_line", "expected_y"), [(None, 80), (0.3, 60)])
def test_face_height_and_eye_line(eye_line, expected_y):
    (pixels,) = crop(IMAGE, make_face(), size=(160, 200), face_height=0.5, eye_line=eye_line)
    assert pixels.shape == (200, 160, 3)
    np.testing.assert_allclose(locate_in_crop(pixels, (120, 94)), (80, expected_y), atol=1.5)
    top, bottom = (locate_in_crop(pixels, (120, y))[1] for y in (75, 125))
    assert bottom - top == pytest.approx(100, abs=2)


@pytest.mark.parametrize("degrees", [-20, 90, 170])
@pytest.mark.parametrize("size", [None, (80, 100)])
def test_level_makes_the_eyes_horizontal(degrees, size):
    faces = make_face(degrees=degrees)
    (pixels,) = crop(IMAGE, faces, size=size, level=True)
    left, right = (locate_in_crop(pixels, eye) for eye in faces.landmarks[0, :2])
    assert abs(left[1] - right[1]) < 2 and right[0] - left[0] > 15


@given(
    st.complex_numbers(max_magnitude=100),
    st.integers(-180, 180),
    st.floats(0.2, 5),
    st.sampled_from([None, 64, (40, 50), (90, 20)]),
    st.booleans(),
)
def test_crop_stays_inside_the_image(offset, degrees, scale, size, level):
    faces = make_face(125 + 100j + offset, degrees, scale)
    (pixels,) = crop(IMAGE, faces, margin=0.6, size=size, level=level)
    assert (pixels[..., 2] == 255).all()
    # A repeated edge would fill a whole side of the crop with one x or y.
    for border in (0, 249), (0, 199):
        is_border = np.isin(pixels[..., int(border[1] == 199)], border)
        assert is_border.mean() < 0.12


def test_crop_near_an_edge_is_moved_unless_it_is_padded():
    faces, options = make_face(22 + 27j), {"size": (80, 100), "face_height": 0.5}
    np.testing.assert_array_equal(crop(IMAGE, faces, **options)[0], IMAGE[:100, :80])
    assert "eye line 0.21" in Cropper(**options).describe_framing_error(faces[0], 250, 200)
    assert Cropper(**options).describe_framing_error(make_face()[0], 250, 200) is None
    (padded,) = crop(IMAGE, faces, pad=True, **options)
    assert not padded[:19].any() and not padded[:, :18].any()
    np.testing.assert_array_equal(padded[19:, 18:], IMAGE[:81, :62])
    assert crop(IMAGE, faces, margin=0.5, pad=True)[0].shape == (100, 80, 3)


def test_portrait_across_the_seam_of_a_panorama():
    face, cropper = Faces([[-20, 234, 20, 278]])[0], Cropper(size=(160, 200), face_height=0.2)
    pixels = cropper.crop_face(Pyramid(make_panorama(180, 0) | 1), face, Equirectangular())
    assert pixels.shape == (200, 160, 3) and pixels.all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": (0, 5)}, r"size in 1\.\.8192, got 0"),
        ({"size": "400x500"}, "an integer or"),
        ({"size": (1, 2, 3)}, "an integer or"),
        ({"face_height": 0.5}, "`face_height` needs `size`"),
        ({"size": 9, "face_height": 50}, r"face_height in 0\.05\.\.1, got 50"),
        ({"size": (4, 5), "align": True}, "needs a square `size`"),
        ({"margin": 10, "pad": True}, "over the limit of 250 megapixels"),
    ],
)
def test_invalid_framing_is_rejected(options, message):
    with pytest.raises(ValueError, match=message):
        crop(IMAGE, make_face(scale=30), **options)


def test_size_is_parsed():
    assert list(map(parse_size, ["256", "400x500", "400×500"])) == [256, (400, 500), (400, 500)]
    with pytest.raises(ValueError, match="such as 400x500; got '4:5'"):
        parse_size("4:5")
