"""Conversion of model formats 1 to 3 to the current format. Only this module knows their names."""

import io
import zipfile
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import ndarray

type MemberReaders = dict[str, Callable[[], bytes]]
"""For each member's name, a function that reads it."""

LEGACY_HEAD_INPUTS = ("wide", "close", "logits")
"""Graphs are not rewritten, so a head with these inputs can be in a file of any format."""

_MEMBER_NAMES = {
    "scanner.onnx": "proposal_network.onnx",
    "describer.onnx": "feature_extractor.onnx",
    "dense-head.onnx": "sliding_window_head.onnx",
}
_NETWORK_NAMES = {"scanner": "proposal_network", "describer": "feature_extractor"}
_CONFIG_KEYS = {
    "gate": "proposal_logit_threshold",
    "gate_slope": "score_cap_slope",
    "max_overlap": "nms_iou_threshold",
    "average_overlap": "averaging_iou_threshold",
    "average_share": "averaging_score_ratio",
    "finer_levels": "extra_pyramid_levels",
    "shrink": "input_scale",
}
_PROVENANCE_KEYS = _NETWORK_NAMES | {
    "scanner_widths": "proposal_widths",
    "scanner_depths": "proposal_depths",
    "scanner_neck": "proposal_neck",
    "scanner_batch": "proposal_batch",
    "describer_batch": "feature_extractor_batch",
    "scanner_share": "proposal_time_fraction",
    "describer_share": "feature_extractor_time_fraction",
    "pretraining_share": "pretraining_time_fraction",
    "clarifai_share": "clarifai_time_fraction",
    "vgg_share": "vgg_time_fraction",
    "guided_share": "proposal_head_time_fraction",
    "dense_share": "sliding_window_head_time_fraction",
    "views": "crop_specs",
    "pace": "optimizer",
    "rate": "learning_rate",
    "output_share": "output_lr_multiplier",
}
_SPLITS = ("training", "validation")
_FEATURE_SET_FIELDS = (
    "proposals.centers",
    "proposals.scale_rotations",
    "proposals.logits",
    "proposals.ious",
    "proposals.boxes",
    "proposals.landmarks",
    "proposals.is_fully_annotated",
    "global_features",
    "local_features",
    "is_user_negative",
)
_EXAMPLE_NAMES = (
    *(f"{split}.{field}" for split in _SPLITS for field in _FEATURE_SET_FIELDS),
    "global_scales",
    "local_scales",
)


def migrate_model(
    manifest: dict[str, Any], readers: MemberReaders
) -> tuple[dict[str, Any], MemberReaders]:
    """Convert the manifest and members of a file of format 1, 2 or 3 to format 4.

    Each member is converted only when it is read.
    """
    is_paper, settings = "dense-head.onnx" in readers, dict(manifest["settings"])
    legacy_scoring = {
        "small_box_logit_bias": settings.pop("reduced_bonus", 0.0),
        "large_image_threshold_offset": settings.pop("large_leeway", 0.0),
    }
    config = {
        "crop_specs": [
            {"input_size": size, "context_scale": scale} for size, scale in settings.pop("views")
        ],
        "flip_tta": settings.pop("looks", 1) == 2,
        "legacy_scoring": None if is_paper else legacy_scoring,
    }
    migrated_manifest = {
        "model_type": "paper" if is_paper else "compact",
        "config": config | _rename_keys(settings, _CONFIG_KEYS),
        "provenance": _rename_keys(manifest["provenance"], _PROVENANCE_KEYS),
    }
    migrated_readers = _rename_keys(readers, _MEMBER_NAMES)
    if not is_paper and "weights.npz" in readers:
        migrated_readers["weights.npz"] = lambda: _migrate_weights(readers["weights.npz"]())
    if "examples.npz" in readers:
        migrated_readers["examples.npz"] = lambda: _migrate_examples(readers["examples.npz"]())
    return migrated_manifest, migrated_readers


def rename_head_inputs(inputs: dict[str, ndarray]) -> dict[str, ndarray]:
    """Return the feed of a head that declares `LEGACY_HEAD_INPUTS`."""
    wide, close = inputs["global_features"], inputs["local_features"]
    # The paper's heads of these formats declare logits, and multiply them by zero.
    logits = inputs.get("proposal_logits", np.zeros(len(wide), np.float32))
    return {"wide": wide, "close": close, "logits": logits}


def _rename_keys(mapping: dict[str, Any], names: dict[str, str]) -> dict[str, Any]:
    return {
        names.get(key, key): _rename_keys(value, names) if isinstance(value, dict) else value
        for key, value in mapping.items()
    }


def _migrate_weights(content: bytes) -> bytes:
    output = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as source, zipfile.ZipFile(output, "w") as target:
        for name in source.namelist():
            network, parameter = name.split(".", 1)
            member = zipfile.ZipInfo(f"{_NETWORK_NAMES[network]}.{parameter}")
            target.writestr(member, source.read(name))
    return output.getvalue()


def _migrate_examples(content: bytes) -> bytes:
    with np.load(io.BytesIO(content), allow_pickle=False) as source:
        arrays = {name: source[f"arr_{index}"] for index, name in enumerate(_EXAMPLE_NAMES)}
    for split in _SPLITS:  # The level was not stored; these proposals were mined at or near 0.
        levels = np.zeros_like(arrays[f"{split}.proposals.logits"])
        arrays[f"{split}.proposals.pyramid_levels"] = levels
    output = io.BytesIO()
    np.savez_compressed(output, allow_pickle=False, **arrays)
    return output.getvalue()
