"""The model file: a ZIP of a JSON manifest, ONNX graphs and NumPy arrays."""

import json
import os
import zipfile
from dataclasses import asdict, dataclass, fields
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from fuseface.atomic_write import atomic_path
from fuseface.detection.config import InferenceConfig, LegacyScoringConfig
from fuseface.detection.migration import MemberReaders, migrate_model
from fuseface.detection.rois import CropSpec
from fuseface.errors import ModelError, format_error

FORMAT_VERSION = 4
MAX_UNCOMPRESSED_BYTES = 512 << 20
_BUILT_IN_DIRECTORY = Path(__file__).parent.parent / "models"
_MEMBER_NAMES = {
    "proposal_network": "proposal_network.onnx",
    "feature_extractor": "feature_extractor.onnx",
    "head": "head.onnx",
    "sliding_window_head": "sliding_window_head.onnx",
    "weights": "weights.npz",
    "examples": "examples.npz",
}


@dataclass(frozen=True)
class CompactModel:
    """A model that runs on ONNX Runtime alone, such as `fast` and `accurate`."""

    model_type: ClassVar = "compact"
    training_only_fields: ClassVar = ("weights", "examples")
    compression: ClassVar = zipfile.ZIP_STORED  # Inflating would slow start-up.

    config: InferenceConfig
    provenance: dict[str, Any]
    """The recipe, data and seed that produced it."""
    proposal_network: bytes
    feature_extractor: bytes
    head: bytes
    weights: bytes = b""
    """Both networks' parameters before quantization, as an .npz, for fine-tuning."""
    examples: bytes = b""
    """The features that the head was fitted on, as an .npz, for refitting without the images."""


@dataclass(frozen=True)
class PaperModel:
    """The paper's model, whose feature extractor runs on PyTorch."""

    model_type: ClassVar = "paper"
    training_only_fields: ClassVar = ()
    compression: ClassVar = zipfile.ZIP_DEFLATED

    config: InferenceConfig
    provenance: dict[str, Any]
    proposal_network: bytes
    head: bytes
    sliding_window_head: bytes
    """Fitted separately, because sliding-window features depend on pixels outside the window."""
    weights: bytes
    """The Clarifai net, and the updates to the pretrained VGG-16, as an .npz."""


Model = CompactModel | PaperModel
_MODEL_TYPES: dict[str, type[Model]] = {"compact": CompactModel, "paper": PaperModel}


def resolve_model_path(name_or_path: str | os.PathLike[str]) -> Path:
    """Return the file of a built-in model's name, or the given path if it is a file."""
    built_in_paths = {path.stem: path for path in sorted(_BUILT_IN_DIRECTORY.glob("*.fuseface"))}
    path = built_in_paths.get(name_or_path) if isinstance(name_or_path, str) else None
    path = path or Path(name_or_path)
    if not path.is_file():
        names = ", ".join(built_in_paths)
        raise ModelError(f"{name_or_path}: no such model file; the built-in models are: {names}")
    return path


def load_model(name_or_path: str | os.PathLike[str], *, inference_only: bool = False) -> Model:
    """Read a model of any format version.

    Args:
        name_or_path: A built-in model's name, or a model file's path.
        inference_only: Whether to skip the members that only training needs, and leave them empty.

    Raises:
        ModelError: The file is missing, damaged or of a newer format.
    """
    path = resolve_model_path(name_or_path)
    try:
        with zipfile.ZipFile(path) as archive:
            return _read_archive(archive, inference_only)
    except ModelError as error:
        raise ModelError(f"{path}: {error}") from None
    except Exception as error:  # ZIP, JSON and the manifest's schema each fail in many ways.
        raise ModelError(
            f"{path}: damaged, or not a fuseface model ({format_error(error)})"
        ) from None


def _read_archive(archive: zipfile.ZipFile, inference_only: bool) -> Model:
    byte_count = sum(member.file_size for member in archive.infolist())
    if byte_count > MAX_UNCOMPRESSED_BYTES:
        raise ValueError(f"expected at most 512 MB uncompressed, got {byte_count >> 20} MB")
    manifest = json.loads(archive.read("manifest.json"))
    version = manifest["format_version"]
    if version > FORMAT_VERSION:
        raise ModelError(
            f"its format version {version} is newer than this fuseface reads ({FORMAT_VERSION}); "
            "upgrade fuseface"
        )
    readers: MemberReaders = {name: partial(archive.read, name) for name in archive.namelist()}
    if version < FORMAT_VERSION:
        manifest, readers = migrate_model(manifest, readers)
    model_class = _MODEL_TYPES.get(manifest["model_type"])
    if model_class is None:
        raise ValueError(
            f"expected a model_type among {list(_MODEL_TYPES)}, got {manifest['model_type']!r}"
        )
    skipped_fields = model_class.training_only_fields if inference_only else ()
    members = {
        field.name: readers[_MEMBER_NAMES[field.name]]()
        for field in fields(model_class)
        if _MEMBER_NAMES.get(field.name) in readers and field.name not in skipped_fields
    }
    return model_class(_parse_config(**manifest["config"]), manifest["provenance"], **members)


def _parse_config(
    crop_specs: list[dict[str, Any]], legacy_scoring: dict[str, float] | None = None, **others: Any
) -> InferenceConfig:
    return InferenceConfig(
        tuple(CropSpec(int(s["input_size"]), float(s["context_scale"])) for s in crop_specs),
        legacy_scoring=None if legacy_scoring is None else LegacyScoringConfig(**legacy_scoring),
        **others,
    )


def save_model(model: Model, path: Path) -> None:
    """Write a model atomically, in the current format."""
    crop_specs = [spec._asdict() for spec in model.config.crop_specs]
    config = asdict(model.config) | {"crop_specs": crop_specs}
    manifest = {
        "format_version": FORMAT_VERSION,
        "model_type": model.model_type,
        "config": {key: value for key, value in config.items() if value is not None},
        "provenance": model.provenance,
    }
    with atomic_path(path) as temporary_path, zipfile.ZipFile(temporary_path, "w") as archive:
        archive.writestr(zipfile.ZipInfo("manifest.json"), json.dumps(manifest, indent=2))
        for field_name, member_name in _MEMBER_NAMES.items():
            if content := getattr(model, field_name, None):
                archive.writestr(zipfile.ZipInfo(member_name), content, model.compression)
