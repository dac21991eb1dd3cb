"""One training run: its budget, and the checkpoint directory that it resumes from."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rich.progress import Progress

from fuseface.atomic_write import atomic_path
from fuseface.errors import DataError
from fuseface.training import distributed


@dataclass(frozen=True, kw_only=True)
class TrainingOptions:
    """What a caller selects besides the recipe. Each trainer rejects those that it cannot use."""

    initial_model: str | None = None
    """The name or path of a model to fine-tune."""
    head_only: bool = False
    """Whether to keep the networks of `initial_model`, which defaults to the recipe's model."""
    features_only: bool = False
    """Whether to keep only its proposal network, and give the feature extractor all the time."""
    steps: int | None = None
    """See `TrainingRun`."""
    seed: int = 0
    classes: Sequence[str] = ()
    """The label classes that are faces."""
    background: Sequence[Path] = ()
    """Directories of images that contain no faces."""
    teacher: Path | None = None
    resnet: Path | None = None
    mobilenet: Path | None = None
    clarifai: Path | None = None
    """Pretrained ResNet-34, ResNet-18, MobileNetV4 and ZFNet weights, as safetensors."""

    def get_pretrained_paths(self) -> dict[str, Path]:
        """Return the pretrained weights that were given, by option name."""
        names = "teacher", "resnet", "mobilenet", "clarifai"
        return {name: path for name in names if (path := getattr(self, name))}

    def list_compact_options(self) -> list[str]:
        """Return the names of the given options that train a compact model's networks."""
        names = "teacher", "resnet", "mobilenet", "features_only"
        return [name for name in names if getattr(self, name)]


@dataclass(frozen=True)
class StageOptions:
    """What `train_network` needs to know of the run. One of `seconds` and `steps` is infinite."""

    title: str
    seconds: float
    steps: float
    seed: int
    checkpoint_path: Path
    progress: Progress

    def get_completed_fraction(self, step: int, elapsed_seconds: float) -> float:
        """The fraction of the budget that is spent; 1 or more ends the stage."""
        if not self.steps or not self.seconds:
            return 1
        return max(step / self.steps, elapsed_seconds / self.seconds)


@dataclass(frozen=True)
class TrainingRun:
    minutes: float
    """The time budget of all stages together. It is ignored if `steps` is given."""
    seed: int
    checkpoint_directory: Path
    progress: Progress
    steps: int | None = None
    """Each stage takes a fixed ratio of this many steps, and nothing depends on the clock."""

    def get_seconds(self, time_fraction: float) -> float:
        """A stage's time budget. It is infinite with `steps`, so bound the stage by a count too."""
        return 60 * self.minutes * time_fraction if self.steps is None else math.inf

    def get_stage_options(
        self, name: str, title: str, time_fraction: float, step_ratio: float = 1
    ) -> StageOptions:
        """Budget one network's training.

        Args:
            name: The checkpoint's file name, without the suffix.
            title: What the progress bar shows.
            time_fraction: The stage's fraction of `minutes`, in 0..1.
            step_ratio: The stage's step count divided by `steps`.
        """
        steps = math.inf if self.steps is None else math.ceil(self.steps * step_ratio)
        path = self.checkpoint_directory / f"{name}.pt"
        seconds = self.get_seconds(time_fraction)
        return StageOptions(title, seconds, steps, self.seed, path, self.progress)

    def validate_resume(self, provenance: dict[str, Any]) -> None:
        """Reject checkpoints from other data or settings, which would mislabel the model."""
        directory, expected = self.checkpoint_directory, json.dumps(provenance)
        path = directory / "run.json"
        has_checkpoints = path.exists() and any([*directory.glob("*.pt"), *directory.glob("*.npz")])
        if has_checkpoints and path.read_text(encoding="utf-8") != expected:
            raise DataError(
                f"{directory} is from a run with other data, budget or settings; "
                "delete it, or name another output"
            )
        if distributed.get_rank() == 0:
            with atomic_path(path) as temporary_path:
                temporary_path.write_text(expected, encoding="utf-8")
