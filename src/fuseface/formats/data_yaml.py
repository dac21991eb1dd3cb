"""Ultralytics' `data.yaml`: a dataset's splits, class names and keypoint shape."""

import logging
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import yaml

from fuseface.errors import DataError, format_error
from fuseface.formats.annotations import Split
from fuseface.formats.image_index import find_files, normalize_path
from fuseface.formats.parsing import read_lines, read_text
from fuseface.formats.split_names import parse_split, resolve_splits
from fuseface.media.file_types import IMAGE_FORMATS

YAML_SUFFIXES = (".yaml", ".yml")
_STANDARD_STEMS = ("data", "dataset")
DATASET_KEY = re.compile(r"""(^|[{,])\s*["']?(names|train|kpt_shape)["']?\s*:""", re.MULTILINE)
_MAX_ANCESTOR_COUNT = 3

_log = logging.getLogger(__name__)


class DatasetConfig(NamedTuple):
    splits: dict[Path, Split]
    """By image path. If it is not empty, an image that it lacks is not in the dataset."""
    class_names: dict[int, str]
    keypoint_shape: tuple[int, int] | None


def find_config(root: Path, yaml_files: list[Path]) -> DatasetConfig | None:
    """Read the shallowest dataset file of `yaml_files`, or an ancestor's that covers `root`."""
    if paths := _select_dataset_files(yaml_files):
        if len(paths) > 1:
            raise DataError(f"{root}: expected one dataset, got {paths[0]} and {paths[1]}")
        return read_config(paths[0])
    for directory in root.parents[:_MAX_ANCESTOR_COUNT]:
        candidates = [directory / f"{stem}{s}" for stem in _STANDARD_STEMS for s in YAML_SUFFIXES]
        for path in _select_dataset_files([path for path in candidates if path.is_file()]):
            config = read_config(path, is_required=False)
            splits = {p: split for p, split in config.splits.items() if p.is_relative_to(root)}
            if splits:
                return config._replace(splits=splits)
    return None


def read_config(path: Path, is_required: bool = True) -> DatasetConfig:
    """Read a dataset file. With `is_required`, at least one of its splits must exist."""
    text = read_text(path)
    try:
        # `BaseLoader` builds only strings, so a class named "no" or "1.0" keeps its name.
        document = yaml.load(text, yaml.BaseLoader)
        names = document.get("names") or {}
        names = [names] if isinstance(names, str) else names
        items = enumerate(names) if isinstance(names, list) else names.items()
        class_names = {int(class_id): name.strip() for class_id, name in items}
        keypoint_shape = None
        if document.get("kpt_shape"):
            count, dimensions = map(int, document["kpt_shape"])
            keypoint_shape = count, dimensions
            if count < 1 or dimensions not in (2, 3):
                raise ValueError(f"expected a kpt_shape of [N, 2 or 3], got {keypoint_shape}")
        entries = list(_iter_split_entries(document))
        base = path.parent / document.get("path", "").replace("\\", "/")
    except (AttributeError, RecursionError, TypeError, ValueError, yaml.YAMLError) as error:
        raise DataError(f"{path}: not a valid dataset file ({format_error(error)})") from None
    images: dict[Split, set[Path]] = {"train": set(), "test": set(), "val": set()}
    missing_entries = []
    for split, entry in entries:
        if location := resolve_path(entry, path.parent, base):
            images[split].update(_list_images(location, path.parent, base))
        else:
            missing_entries.append(f"{path}: its {split} split, {entry!r}, does not exist")
    if is_required and entries:
        if not any(images.values()):
            raise DataError(next(iter(missing_entries), f"{path}: its splits contain no images"))
        for message in missing_entries:  # Roboflow lists all three splits, even empty ones.
            _log.warning(message)
    return DatasetConfig(resolve_splits(images), class_names, keypoint_shape)


def _select_dataset_files(paths: list[Path]) -> list[Path]:
    """Keep the dataset files that are shallowest, and among them those with a standard name."""
    ranks = {
        path: (len(path.parts), path.stem.lower() not in _STANDARD_STEMS)
        for path in paths
        if DATASET_KEY.search(read_text(path))
    }
    return [path for path, rank in ranks.items() if rank == min(ranks.values())]


def _iter_split_entries(document: dict[str, Any]) -> Iterator[tuple[Split, str]]:
    for key, value in document.items():
        if split := parse_split(key):
            for entry in value if isinstance(value, list) else [value]:
                if entry.strip() not in ("", "~", "null", "None"):
                    yield split, entry.strip()


def resolve_path(entry: str, *bases: Path) -> Path | None:
    """Find a path under one of `bases`, although the dataset may have been moved.

    Roboflow writes "../train/images" for "train/images", and other tools write the absolute paths
    of the machine that exported the dataset.
    """
    path = PurePosixPath(entry.replace("\\", "/"))
    parts = [part for part in path.parts if part != ".."]
    if path.is_absolute() or re.match("[A-Za-z]:/", str(path)):
        # A last component such as "images" alone could be another split's.
        starts = range(1, len(parts) - (path.name.lower() == "images"))
        tails = [Path(*parts[start:]) for start in starts]
        candidates = [*(base / tail for tail in tails for base in bases), Path(path)]
    else:
        candidates = [base / tail for tail in (Path(*parts), path) for base in bases]
        # Darknet and CVAT prefix the directory that the dataset is unpacked into.
        candidates += [base.joinpath(*parts[1:]) for base in bases if len(parts) > 2]
    return next((p for p in map(normalize_path, candidates) if p.exists()), None)


def _list_images(location: Path, *bases: Path) -> list[Path]:
    """List a directory's images, or those that a text file names."""
    if location.is_dir():
        return find_files(location, IMAGE_FORMATS)
    return [
        resolve_path(line.text, location.parent, *bases)
        or normalize_path(location.parent / line.text)
        for line in read_lines(location)
    ]
