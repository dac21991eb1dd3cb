"""The compact models' architectures, and the parameters of each training stage.

An `Interval` is sampled uniformly unless it says otherwise. Sizes are in pixels, and a face's
size is the root mean square of its box's width and height.
"""

from dataclasses import dataclass, field

from fuseface.training.data.augmentation import Interval, LightingConfig


@dataclass(frozen=True)
class Architecture:
    proposal_widths: tuple[int, ...] | None
    """The channels of the stem, and of the stages at strides 8, 16 and 32. With None, the
    backbone is MobileNetV4-Conv-Small."""
    proposal_depths: tuple[int, ...]
    """The residual blocks of each stage."""
    neck_width: int
    global_widths: tuple[int, ...] | None
    """With None, the global network is the first three stages of ResNet-18."""
    local_widths: tuple[int, ...]
    feature_count: int = 128
    """Of each of the global and the local network."""


@dataclass(frozen=True)
class ReflectionConfig:
    """A background image is blended over a crop, as a window in front of a face reflects one."""

    probability: float = 0.06
    opacity: Interval = (0.3, 0.78)
    min_face_size: float = 30
    min_gain: float = 0.62
    """Smaller faces and darker crops get none."""


@dataclass(frozen=True)
class MosaicConfig:
    """The proposal network's crops: one or four tiles, most of them placed on an anchor face."""

    crop_size: int = 320
    max_face_count: int = 96
    """Labels are padded to this count; only the largest faces of a crop are kept."""
    single_tile_probability: float = 0.5
    split_fraction: Interval = (0.35, 0.65)
    """Where four tiles meet."""

    background_probability: float = 0.2
    """Of a tile at a random position, with no anchor face."""
    background_image_weight: float = 6
    """For those tiles, the sampling weight of an image that has no faces."""
    background_center: Interval = (0.1, 0.9)
    background_scale: Interval = (0.3, 1.6)
    """Log-uniform."""

    size_exponent: float = 1.5
    size_cap: float = 64
    """Within an image, an anchor's weight is min(size, `size_cap`) ** `size_exponent`."""
    crowd_exponent: float = 0.3
    crowd_cap: int = 60
    """An image's weight grows as min(face count, `crowd_cap`) ** `crowd_exponent`."""
    profile_weight: float = 2
    face_size: Interval = (9, 80)
    """The anchor's size in the crop; log-uniform."""
    large_face_probability: float = 0.7
    """For a single tile: of `large_face_size`, with anchors weighted again by their size."""
    large_face_size: Interval = (36, 260)
    large_size_cap: float = 100
    min_scale: float = 0.18
    max_scale: Interval = (1.2, 2.4)
    close_up_probability: float = 0.08
    """For a large anchor: of `close_up_scale`, so that parts of a face are not detected."""
    close_up_scale: Interval = (2.5, 4.5)
    anchor_margin: float = 0.25
    """The minimum distance of the anchor's center from the tile's edge, relative to its size."""
    max_margin_fraction: float = 0.3
    inside_probability: float = 0.85
    """Of moving a tile that is not rotated far, so that it lies inside its image."""

    flip_probability: float = 0.5
    tilt_probability: float = 0.22
    max_tilt: float = 0.44
    """In radians."""
    rotation_probability: float = 0.2
    """Of a uniformly random rotation."""

    tight_crop_probability: float = 0.07
    tight_crop_min_size: float = 30
    tight_crop_margin: Interval = (-0.14, 0.2)
    """On each side of the anchor, relative to its box. The tile is black outside it."""
    occlusion_probability: float = 0.13
    occlusion_min_size: float = 20
    occluder_size: Interval = (0.3, 0.8)
    defocus_probability: float = 0.12
    defocus_step: Interval = (2, 9)
    """The crop's pixels per source pixel; log-uniform."""
    defocus_min_size: float = 9
    """The source pixels that a defocused anchor keeps."""
    lighting: LightingConfig = field(default_factory=LightingConfig)
    reflection: ReflectionConfig = field(default_factory=ReflectionConfig)

    min_size: float = 6
    min_visibility: float = 0.45
    min_defocused_size: float = 5
    min_size_per_opacity: float = 36
    """A face below any of these four limits is an ignored region."""
    min_ignored_size: float = 4
    min_ignored_visibility: float = 0.2
    """A face below either of these is background."""


@dataclass(frozen=True)
class ProposalLossConfig:
    """Dynamic-k label assignment, and the weights of the proposal network's losses."""

    size_ranges: tuple[Interval, ...] = ((0, 56), (24, 128), (64, 1e9))
    """The face sizes that may be assigned to each stride."""
    min_center_radius: float = 0.75
    """In strides. A location is a candidate inside a face's box, or this near its center."""
    max_locations_per_face: int = 4
    iou_exponent: float = 3
    score_exponent: float = 0.5
    """Candidates are ranked by IoU ** `iou_exponent` × score ** `score_exponent`."""
    full_weight_size: float = 16
    """Tiny faces are many and hardly learnable, so their weight falls with their size."""
    box_weight: float = 1.5
    rotation_weight: float = 0.2
    rotated_face_size: float = 40
    """Rotated faces are rare, so from this size the rotation loss of one is up to tripled."""


@dataclass(frozen=True)
class RoiConfig:
    """The feature extractor's RoIs: proposals mined on mosaics, and ground-truth boxes."""

    mining_min_logit: float = -2.6
    mining_min_size: float = 6

    false_positive_fraction: float = 0.44
    foreground_fraction: float = 0.3
    ground_truth_fraction: float = 0.1
    landmark_fraction: float = 0.16
    """Of a batch. The last is for faces with landmarks, from `landmark_min_size`."""
    landmark_min_size: float = 40
    landmark_size_cap: float = 120
    """Their weight is in proportion to their size, up to this."""
    precise_landmark_weight: float = 5
    """Of a face whose landmarks derive from 68 or 98 points."""
    full_weight_size: float = 32
    size_exponent: float = 1.3
    """A smaller RoI has the weight (size / `full_weight_size`) ** this."""
    foreground_logit_slope: float = -0.4
    foreground_min_logit: float = -1
    false_positive_logit_slope: float = 1.1
    false_positive_max_logit: float = -0.3
    """Hard examples first: a weight is multiplied by exp(slope × the clamped proposal logit)."""
    profile_weight: float = 2

    proposal_center_std: float = 0.035
    ground_truth_center_std: float = 0.08
    """Of the jitter, relative to the RoI's side."""
    log_scale_std_ratio: float = 1.4
    """The jitter's log scale, relative to its translation."""
    rotation_stds: tuple[float, ...] = (0, 0.25, 1.6)
    rotation_probabilities: tuple[float, ...] = (0.66, 0.27, 0.07)
    """In radians. A proposal's angle is often slightly wrong, and sometimes entirely."""
    flip_probability: float = 0.5

    mined_resolution_probability: float = 0.5
    """Of limiting an RoI to the resolution of the crop in which it was proposed."""
    low_resolution_probability: float = 0.1
    low_resolution_size: Interval = (9, 30)
    tight_crop_probability: float = 0.09
    tight_crop_min_size: float = 36
    tight_crop_extent: Interval = (0.3, 0.65)
    """From the RoI's center to the simulated image edge, relative to its side."""
    truncation_probability: float = 0.012
    """For each side, of an image edge at `truncation_extent`."""
    truncation_extent: Interval = (0.15, 0.6)
    occlusion_probability: float = 0.15
    occlusion_min_size: float = 24
    occluder_max_offset: float = 0.6
    occluder_size: Interval = (0.3, 0.75)
    lighting: LightingConfig = field(default_factory=LightingConfig)
    reflection: ReflectionConfig = field(default_factory=ReflectionConfig)


@dataclass(frozen=True)
class FeatureLossConfig:
    """The weights of the feature extractor's losses."""

    score_target_ious: Interval = (0.3, 0.65)
    """The score's target rises from 0 to 1 over this range of the regressed box's IoU."""
    box_weight: float = 3
    landmark_weight: float = 25
    full_landmark_weight_size: float = 48
    detection_branch_weights: tuple[float, float, float] = (0.3, 0.3, 1)
    landmark_branch_weights: tuple[float, float, float] = (0, 0.3, 1)
    """Of the predictions from the global, the local and the fused features."""


@dataclass(frozen=True)
class PseudoLabelConfig:
    """How the teacher labels the images that are not fully annotated."""

    passes: tuple[tuple[int, bool], ...] = ((800, False), (576, True), (256, False))
    """For each: the image's longer side, and whether it is flipped."""
    min_logit: float = -3
    merge_iou_threshold: float = 0.4
    merge_score_exponent: float = 4
    """Overlapping detections are averaged with this power of their scores."""
    face_score: float = 0.5
    ignored_score: float = 0.22
    """By the mean of a cluster's top two scores, it is a face, an ignored region or background."""
    confirmed_iou_threshold: float = 0.3
    confirmed_min_score: float = 0.2
    """A weak label makes the best detection within these limits a face."""


@dataclass(frozen=True)
class ExtractionConfig:
    """The images on whose proposals the head is fitted and calibrated."""

    training_image_count: int = 6000
    validation_image_count: int = 2500
    """Both count augmented variants. The first variant of a validation image is unaltered."""
    background_ratio: float = 0.5
    """Further variants of background images, relative to each count. They give few proposals, and
    show the pets and objects that photos of crowds do not."""
    max_variant_count: int = 12
    """Of one image."""
    precise_landmark_weight: float = 3
    """The sampling weight of an image whose landmarks derive from 68 or 98 points."""
    level_one_probability: float = 0.25
    """Of searching a variant from pyramid level 1, as a large image is searched."""
    level_one_scale: Interval = (0.85, 1.25)
    upscale_probability: float = 0.15
    upscale: Interval = (1.2, 2.4)
    downscale: Interval = (0.45, 1.0)
    """For the remaining variants."""


@dataclass(frozen=True)
class CompactHeadConfig:
    """PCA, the SVM, the regressors and the calibration."""

    proposal_logit_scale: float = 0.7
    """Of the proposal logit in the fused features, where each network's have unit length."""
    svm_sample_count: int = 20_000
    svm_c: float = 0.2
    svm_gamma: float = 0.3
    user_negative_weight: float = 30
    """In the SVM, of a false positive in a user's background images."""
    regression_iou_threshold: float = 0.4
    ridge_penalty: float = 0.1
    landmark_size: float = 96
    """A smaller face's weight in the landmark regression falls with its area."""
    coarse_landmark_weight: float = 0.25
    """Of five-point labels, against those derived from 68 or 98 points."""
    calibration_size: float = 24
    """A smaller RoI's weight in the calibration falls with its area."""
    size_knots: tuple[float, ...] = (8, 24, 64, 256)
    """The calibrated logit is piecewise linear in the log RoI size, and constant beyond these."""
    max_pyramid_level: float = 1
    """It is linear in the pyramid level from 0 to this."""
    covariate_scale: float = 0.25
    """Of both inputs. A small scale regularizes their weights when validation images are few."""
