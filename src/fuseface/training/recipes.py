"""The architecture, budget and optimizers that produce each model."""

from dataclasses import dataclass, field, replace

from fuseface.detection.config import InferenceConfig
from fuseface.detection.rois import CropSpec
from fuseface.training.compact.config import (
    Architecture,
    CompactHeadConfig,
    ExtractionConfig,
    FeatureLossConfig,
    MosaicConfig,
    ProposalLossConfig,
    PseudoLabelConfig,
    RoiConfig,
)

HEAD_ONLY_MINUTES = 0.4
"""The default budget for refitting a compact model's head."""


@dataclass(frozen=True)
class OptimizerConfig:
    learning_rate: float = 4e-3
    warmup_steps: int = 150
    decay_fraction: float = 0.7
    """The last fraction of the budget, over which the learning rate falls to 0."""
    momentum: float | None = None
    """If given, plain SGD at a constant learning rate. Otherwise Muon and AdamW."""
    muon_momentum: float = 0.93
    weight_decay: float = 0.05
    """Muon's."""
    max_gradient_norm: float = 10
    output_lr_multiplier: float = 1
    pretrained_lr_multiplier: float = 1


@dataclass(frozen=True)
class PaperRecipe:
    """The defaults suit two cores."""

    name: str = "paper"
    minutes: float = 44
    batch_size: int = 128
    optimizer: OptimizerConfig = OptimizerConfig(3e-3, warmup_steps=10)
    rank: int | None = 16
    """Of the update to each fine-tuned layer. With None, the weights themselves are trained."""
    frozen_layers: int = 11
    """Of VGG-16. Their activations are computed once for each RoI, and cached."""
    pretraining_time_fraction: float = 0.27
    clarifai_time_fraction: float = 0.03
    vgg_time_fraction: float = 0.06
    proposal_head_time_fraction: float = 0.37
    sliding_window_head_time_fraction: float = 0.27
    """The last two are for extracting the features that each head is fitted on."""


PAPER = PaperRecipe()
PAPER_AS_PUBLISHED = PaperRecipe(
    optimizer=OptimizerConfig(1e-4, momentum=0.9),
    rank=None,
    frozen_layers=0,
    pretraining_time_fraction=0.15,
    clarifai_time_fraction=0.15,
    vgg_time_fraction=0.5,
    proposal_head_time_fraction=0.1,
    sliding_window_head_time_fraction=0.1,
)


@dataclass(frozen=True)
class StageConfig:
    """The budget and optimizer of one network of a compact model."""

    time_fraction: float
    """Of the run's minutes, relative to the other stages that run."""
    step_ratio: float
    """Its step count divided by the run's `steps`."""
    cpu_batch_size: int
    cuda_batch_size: int
    samples_per_image: float
    """A round ends, and other images are loaded, after this many samples per loaded image."""
    optimizer: OptimizerConfig


_COMPACT_OPTIMIZER = OptimizerConfig(3e-3, 300, decay_fraction=0.8, muon_momentum=0.94)


@dataclass(frozen=True)
class CompactRecipe:
    name: str
    minutes: float
    architecture: Architecture
    config: InferenceConfig
    teacher_stage: StageConfig = StageConfig(
        0.25, 0.25, 8, 96, 8, replace(_COMPACT_OPTIMIZER, pretrained_lr_multiplier=0.2)
    )
    proposal_stage: StageConfig = StageConfig(
        0.66, 1, 20, 96, 8, replace(_COMPACT_OPTIMIZER, pretrained_lr_multiplier=0.5)
    )
    # At the full learning rate, each step would move the landmarks by more than their error.
    feature_stage: StageConfig = StageConfig(
        0.28,
        0.5,
        256,
        1024,
        128,
        replace(_COMPACT_OPTIMIZER, output_lr_multiplier=0.1, pretrained_lr_multiplier=0.3),
    )
    mined_crops_per_image: float = 2
    """In each round of the feature stage."""
    head_time_fraction: float = 0.06
    mosaics: MosaicConfig = field(default_factory=MosaicConfig)
    proposal_loss: ProposalLossConfig = field(default_factory=ProposalLossConfig)
    rois: RoiConfig = field(default_factory=RoiConfig)
    feature_loss: FeatureLossConfig = field(default_factory=FeatureLossConfig)
    pseudo_labels: PseudoLabelConfig = field(default_factory=PseudoLabelConfig)
    extraction: ExtractionConfig = field(default_factory=ExtractionConfig)
    head: CompactHeadConfig = field(default_factory=CompactHeadConfig)


type Recipe = CompactRecipe | PaperRecipe

FINETUNE_LEARNING_RATE = 1e-3
FINETUNE_WARMUP_STEPS = 20
FINETUNE_MINUTES = 10
FINETUNE_STEPS = 1200
"""A fine-tuning run that is longer than either gets up to three times the learning rate."""


def make_finetune_config(
    config: OptimizerConfig, minutes: float, steps: int | None = None
) -> OptimizerConfig:
    """A longer run can move further from its initial weights, and converge again."""
    length = minutes / FINETUNE_MINUTES if steps is None else steps / FINETUNE_STEPS
    lr_scale = min(max(length, 1) ** 0.5, 3)
    return replace(
        config,
        learning_rate=FINETUNE_LEARNING_RATE * lr_scale,
        warmup_steps=round(FINETUNE_WARMUP_STEPS * lr_scale**2),
    )


FAST = CompactRecipe(
    name="fast",
    minutes=100,
    architecture=Architecture((32, 32, 64, 128), (1, 2, 1), 32, (16, 48, 64), (16, 32, 64, 128)),
    config=InferenceConfig((CropSpec(32, 2.7), CropSpec(48, 1.35)), input_scale=0.8),
)
ACCURATE = CompactRecipe(
    name="accurate",
    minutes=100,
    architecture=replace(FAST.architecture, global_widths=None),
    config=InferenceConfig(
        (CropSpec(64, 1.9), CropSpec(48, 1.35)),
        proposal_logit_threshold=-1.7,
        score_cap_slope=3.0,
        flip_tta=True,
        extra_pyramid_levels=1,
        input_scale=0.85,
    ),
)
COMPACT_RECIPES = {recipe.name: recipe for recipe in (FAST, ACCURATE)}
