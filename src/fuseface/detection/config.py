"""A model's inference parameters, and the policy that selects the scales for each image."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from fuseface.detection.rois import CropSpec

NATIVE_MIN_FACE = 12
"""The smallest face that the proposal network detects reliably, in pixels of its input."""
LARGE_IMAGE_PIXELS = 2e6
"""From this pixel count, the default search starts at half resolution."""
HUGE_IMAGE_PIXELS = 26e6
"""From this pixel count, it takes two `extra_pyramid_levels` to search at full resolution."""
INPUT_SCALE_MIN_PIXELS = 0.25e6
"""Below this pixel count, `input_scale` would save too little time."""
INPUT_SCALE_MIN_SIDE = 32
"""A side of at most this length would be padded back to the network's largest stride."""


@dataclass(frozen=True)
class LegacyScoringConfig:
    """The parameters of `legacy_scoring`, for heads that were fitted in formats 1 to 3."""

    small_box_logit_bias: float = 0.0
    """Added to the proposal logit of the smallest boxes in a downscaled first pass; 0..1."""
    large_image_threshold_offset: float = 0.0
    """Subtracted from `proposal_logit_threshold` for a large image; 0..1."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            _check_range(name, value, 0, 1)


@dataclass(frozen=True)
class InferenceConfig:
    """How the pipeline runs a model's graphs. It is stored in the model file."""

    crop_specs: tuple[CropSpec, ...]
    """The crop of each RoI for each input of the feature extractor."""
    proposal_logit_threshold: float = -1.3
    """The proposal logit at which the score cap is 0.5."""
    score_cap_slope: float = 4.0
    """A detection's logit is capped at this × (proposal logit - `proposal_logit_threshold`), so
    proposals that cannot reach the score threshold are rejected before feature extraction."""
    nms_iou_threshold: float = 0.5
    """NMS-Max suppresses a box whose IoU with a higher-scoring box exceeds this."""
    averaging_iou_threshold: float = 0.45
    """NMS-Average merges boxes whose IoU exceeds this. 1 disables it."""
    averaging_score_ratio: float = 0.9
    """A box contributes to its cluster's mean from this fraction of the cluster's top score."""
    flip_tta: bool = False
    """Whether likely faces are refined again, horizontally flipped, and the results averaged."""
    extra_pyramid_levels: int = 0
    """Which images are searched at full resolution, from 12 px, rather than at half, from 24 px:
    with 0 those under 2 MP, with 1 those under 26 MP, and with 2 all."""
    input_scale: float = 1.0
    """The scale of the first proposal pass on a mid-sized image, unless `min_face` is given."""
    legacy_scoring: LegacyScoringConfig | None = None
    """Set by the migration of formats 1 to 3. None for any newly fitted head."""

    def __post_init__(self) -> None:
        _check_range("proposal_logit_threshold", self.proposal_logit_threshold, -10, 10)
        _check_range("score_cap_slope", self.score_cap_slope, 0.01, 10)
        for name in ("nms_iou_threshold", "averaging_iou_threshold", "averaging_score_ratio"):
            _check_range(name, getattr(self, name), 0.01, 1)
        _check_range("input_scale", self.input_scale, 0.5, 1)
        if not isinstance(self.flip_tta, bool):
            raise ValueError(f"expected flip_tta to be true or false, got {self.flip_tta!r}")
        levels = self.extra_pyramid_levels
        if not isinstance(levels, int) or not 0 <= levels <= 2:
            raise ValueError(f"expected extra_pyramid_levels of 0, 1 or 2, got {levels!r}")
        for spec in self.crop_specs:
            _check_range("input_size", spec.input_size, 1, 512)
            _check_range("context_scale", spec.context_scale, 0.1, 10)


def _check_range(name: str, value: float, minimum: float, maximum: float) -> None:
    if not minimum <= value <= maximum:
        raise ValueError(f"expected {name} in {minimum}..{maximum}, got {value}")


class ScalePlan(NamedTuple):
    """The scales at which one image is searched. Levels and sizes refer to the decoded image."""

    start_level: int = 0
    """The pyramid level of the first proposal pass."""
    input_scale: float = 1.0
    """A further factor by which that level is resized for the first pass."""
    min_face: float | None = None
    """The minimum face size, if the caller gave one."""
    downscale_factor: int = 1
    """How many times smaller than the original the image was decoded."""
    is_large_image: bool = False
    """Whether the original has at least `LARGE_IMAGE_PIXELS`."""

    @property
    def first_pass_stride(self) -> float:
        """Pixels of the decoded image per pixel of the first pass."""
        return 2.0**self.start_level / self.input_scale


def select_start_level(
    config: InferenceConfig, width: int, height: int, min_face: float | None = None
) -> int:
    """Return the coarsest pyramid level at which faces of `min_face` pixels are detectable.

    Without `min_face` that size is 12 px below 2 MP, and never more than 24 px.
    """
    if min_face:
        return math.floor(math.log2(min_face / NATIVE_MIN_FACE))
    size_class = (width * height >= LARGE_IMAGE_PIXELS) + (width * height >= HUGE_IMAGE_PIXELS)
    return 1 if size_class > config.extra_pyramid_levels else 0


def plan_scales(
    config: InferenceConfig,
    width: int,
    height: int,
    min_face: float | None = None,
    downscale_factor: int = 1,
) -> ScalePlan:
    """Select the scales for one image.

    Args:
        config: The model's inference parameters.
        width: The original image's width in pixels.
        height: The original image's height in pixels.
        min_face: The minimum face size in pixels of the original, or None for the default.
        downscale_factor: The power of two by which the decoded image is smaller than the original.
    """
    level = select_start_level(config, width, height, min_face) - int(math.log2(downscale_factor))
    is_mid_sized = (
        INPUT_SCALE_MIN_PIXELS <= width * height < LARGE_IMAGE_PIXELS
        and min(width, height) > INPUT_SCALE_MIN_SIDE
    )
    return ScalePlan(
        start_level=level,
        input_scale=config.input_scale if is_mid_sized and not min_face and level == 0 else 1.0,
        min_face=min_face and min_face / downscale_factor,
        downscale_factor=downscale_factor,
        is_large_image=width * height >= LARGE_IMAGE_PIXELS,
    )
