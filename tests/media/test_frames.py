import av
import numpy as np
import pytest

from fuseface.media.frames import Frame


@pytest.mark.parametrize("pixel_format", ["yuv420p", "yuv444p", "yuv420p10le", "yuv444p10le"])
@pytest.mark.parametrize("width", [64, 70, 1080])
def test_the_image_equals_swscales_own_conversion_at_any_width(pixel_format, width):
    pixels = np.random.default_rng(0).integers(0, 256, (18, width, 3), np.uint8)
    native = av.VideoFrame.from_ndarray(pixels).reformat(format=pixel_format)
    expected = native.to_ndarray(format="rgb24")
    np.testing.assert_array_equal(Frame(0, 0, native).image, expected)
