import pytest

from fuseface.detection.config import InferenceConfig, plan_scales


@pytest.mark.parametrize(
    ("size", "min_face", "extra_pyramid_levels", "expected_stride"),
    [
        ((480, 320), None, 0, 1),
        ((640, 480), None, 0, 1.25),
        ((20_000, 20), None, 0, 1),
        ((640, 480), 12, 0, 1),
        ((640, 480), 6, 0, 0.5),
        ((640, 480), 100, 0, 8),
        ((1920, 1280), None, 0, 2),
        ((1920, 1280), None, 1, 1),
        ((9000, 3000), None, 0, 2),
        ((20_000, 12_500), None, 0, 2),
        ((20_000, 12_500), None, 1, 2),
        ((20_000, 12_500), None, 2, 1),
    ],
)
def test_the_first_pass_follows_the_image_size(
    size, min_face, extra_pyramid_levels, expected_stride
):
    config = InferenceConfig((), input_scale=0.8, extra_pyramid_levels=extra_pyramid_levels)
    assert plan_scales(config, *size, min_face).first_pass_stride == expected_stride


def test_an_invalid_field_is_named_with_its_range_and_value():
    with pytest.raises(ValueError, match=r"input_scale in 0\.5\.\.1, got 2"):
        InferenceConfig((), input_scale=2)
