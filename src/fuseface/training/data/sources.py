"""Training data sources: users' directories and the public datasets, with their splits."""

import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from operator import not_
from pathlib import Path
from typing import Any

import numpy as np

from fuseface import box_ops
from fuseface.errors import DataError, MediaError
from fuseface.formats.annotations import ImageAnnotation, require_images
from fuseface.formats.classes import normalize_class, validate_classes
from fuseface.formats.csv_file import read_csv
from fuseface.formats.discovery import (
    AnnotatedDataset,
    NoLabelsError,
    read_annotated_dataset,
    scan_directory,
)
from fuseface.formats.helen import read_helen
from fuseface.formats.image_index import ImageIndex, find_files
from fuseface.formats.parsing import read_lines
from fuseface.formats.voc import read_voc
from fuseface.formats.wflw import apply_wflw_landmarks, read_wflw
from fuseface.formats.wider import merge_landmarks, read_wider, read_wider_landmarks
from fuseface.media.image_reader import read_displayed_size

PUBLIC_VALIDATION_FRACTION = 0.05
"""Of the fully annotated public datasets."""
MIN_VALIDATION_INTERVAL = 6
"""Without a declared val split, at most one image in this many is used for validation."""
TARGET_VALIDATION_COUNT = 300
"""In a large directory, the interval grows to give about this many validation images."""
_BACKGROUND_HINT = "if its images contain no faces, give it as `background`"


@dataclass(frozen=True)
class DataSource:
    """One dataset's training and validation images."""

    name: str
    records: list[ImageAnnotation]
    """The training images."""
    weight: float = 1.0
    """The sampling weight of each image, relative to the images of other sources."""
    is_fully_annotated: bool = True
    """Every face is labelled, in WIDER's box style. Otherwise unlabelled regions may be faces."""
    face_size: int = 104
    min_face_size: int = 0
    """The paper's model ignores a face whose longer side, in pixels, is at most this."""
    validation_records: list[ImageAnnotation] = field(default_factory=list)
    """Disjoint from `records`. They calibrate the score, and measure the result."""
    is_background: bool = False
    """Whether the user declared that its images contain no faces."""
    label_format: str = ""
    """Of a user's directory."""
    skipped_counts: dict[str, int] = field(default_factory=dict)
    """The images and boxes that were left out, by reason."""
    precise_landmarks: dict[str, np.ndarray] = field(default_factory=dict)
    """By image name, the (N,) mask of faces whose landmarks derive from 68 or 98 points."""

    def get_counts(self) -> dict[str, Any]:
        """Return the name, and the image and face counts, for a model's provenance."""
        records = self.records + self.validation_records
        face_count = sum(len(record.boxes) for record in records)
        return {"name": self.name, "images": len(records), "faces": face_count}

    def format_report(self) -> str:
        """Describe in one line what was read and what was skipped."""
        records, validation_count = self.records, len(self.validation_records)
        landmark_count = sum(
            np.isfinite(record.landmarks[:, 0, 0]).sum()
            for record in records + self.validation_records
        )
        totals = "{name}: {images:,} images, {faces:,} faces".format(**self.get_counts())
        parts = [
            f"{totals}, {landmark_count:,} with landmarks",
            "background" if self.is_background else "",
            f"{self.label_format} labels" if self.label_format else "",
            f"{validation_count:,} validation images" if validation_count else "",
            *(f"skipped {reason}: {n:,}" for reason, n in self.skipped_counts.items() if n),
        ]
        return "; ".join(filter(None, parts))


def read_sources(
    paths: Sequence[Path], *, classes: Sequence[str] = (), background: Sequence[Path] = ()
) -> list[DataSource]:
    """Read the training data. Images of a test split are never included.

    Args:
        paths: Labelled directories, or the collection of public datasets. If none declares a val
            split, a part of each is used for validation.
        classes: The names of the label classes that are faces.
        background: Directories whose images contain no faces.

    Raises:
        DataError: A directory in `paths` has no labelled face or only a test split, or one in
            `background` has labelled faces.
    """
    datasets = {
        path: _read_labelled_directory(path, classes)
        for path in paths
        if not (path / "wider/val_for_training.txt").is_file()
    }
    validate_classes(classes, sum((d.class_counts for d in datasets.values()), Counter()))
    has_val_split = any(r.split == "val" for dataset in datasets.values() for r in dataset.records)
    sources: list[DataSource] = []
    for path in dict.fromkeys(paths):
        if path in datasets:
            sources.append(_make_labelled_source(path, datasets[path], has_val_split))
        else:
            sources += _read_collection(path)
    if has_val_split and not any(source.records for source in sources):
        raise DataError(f"{paths[0]}: expected labelled images in a train split, got only val")
    return sources + [_read_background_directory(path, classes) for path in background]


def hash_to_unit_interval(record: ImageAnnotation) -> float:
    """Hash an image's name to 0..1, so that every run selects the same validation images."""
    return zlib.crc32(record.name.encode(errors="replace")) / 2**32


def _read_labelled_directory(root: Path, classes: Sequence[str]) -> AnnotatedDataset:
    try:
        dataset = read_annotated_dataset(root, classes=classes)
    except NoLabelsError as error:
        raise NoLabelsError(f"{error}; {_BACKGROUND_HINT}") from None
    if all(record.split == "test" for record in dataset.records):
        raise DataError(f"{root}: its labelled images are a test split, which is never trained on")
    if not any(len(record.boxes) for record in dataset.records if record.split != "test"):
        raise DataError(f"{root}: its labels contain no faces; {_BACKGROUND_HINT}")
    return dataset


def _make_labelled_source(root: Path, dataset: AnnotatedDataset, has_val_split: bool) -> DataSource:
    records, skipped_counts = _filter_usable(dataset.records + dataset.unlabelled, dataset.records)
    # In this order, a stride gives both parts the same fraction of images without faces.
    records.sort(key=lambda record: (not len(record.boxes), hash_to_unit_interval(record)))
    if has_val_split:
        validation_records = [record for record in records if record.split == "val"]
        records = [record for record in records if record.split != "val"]
    else:
        interval = max(MIN_VALIDATION_INTERVAL, len(records) // TARGET_VALIDATION_COUNT)
        validation_records = records[1::interval]
        del records[1::interval]
    return DataSource(
        root.resolve().name,
        records,
        validation_records=validation_records,
        label_format=dataset.format,
        skipped_counts=skipped_counts,
    )


def _read_background_directory(root: Path, classes: Sequence[str]) -> DataSource:
    """Read images without faces. They may have labels, if those are of other named classes."""
    face_classes = set(map(normalize_class, classes))
    try:
        dataset = scan_directory(root)
    except DataError:  # Captions or tables that are not labels.
        dataset = scan_directory(root, ignore_labels=True)
    for record in dataset.records:
        for name in map(normalize_class, record.class_names or [""] * len(record.boxes)):
            if name in face_classes or name in ("", "0") or "face" in name:
                raise DataError(
                    f"{root}: given as `background`, but {record.name} has a face label"
                )
    images = [
        ImageAnnotation.from_arrays(record.name, record.path, split=record.split)
        for record in dataset.records + dataset.unlabelled
    ]
    records, skipped_counts = _filter_usable(images, images)
    if not records:
        raise DataError(f"{root}: expected readable `background` images outside a test split")
    name = root.resolve().name
    return DataSource(name, records, is_background=True, skipped_counts=skipped_counts)


def _filter_usable(
    records: list[ImageAnnotation], labelled_records: list[ImageAnnotation]
) -> tuple[list[ImageAnnotation], dict[str, int]]:
    """Return the images and boxes to train or validate on, and the others' counts by reason."""
    usable, skipped_counts, labelled = [], Counter[str](), set(labelled_records)
    for record in records:
        if record.split == "test" or record not in labelled:
            skipped_counts["test images" if record.split == "test" else "unlabelled images"] += 1
            continue
        try:
            size = read_displayed_size(record.path)
        except MediaError:
            skipped_counts["unreadable images" if record.path.exists() else "missing images"] += 1
            continue
        is_visible = box_ops.get_sizes(box_ops.clip_boxes(record.boxes, *size)).min(1) > 0
        skipped_counts["boxes that are empty or outside their image"] += int((~is_visible).sum())
        # If every box misses the image, its faces are not where the labels say.
        if is_visible.any() or not box_ops.get_areas(record.boxes).any():
            usable.append(record.select_faces(is_visible))
        else:
            skipped_counts["images with every box outside"] += 1
    return usable, skipped_counts


def _split_by_name(source: DataSource) -> DataSource:
    """Move `PUBLIC_VALIDATION_FRACTION` of the images to the validation set."""
    is_validation = [
        hash_to_unit_interval(record) < PUBLIC_VALIDATION_FRACTION for record in source.records
    ]
    return replace(
        source,
        records=list(compress(source.records, map(not_, is_validation))),
        validation_records=list(compress(source.records, is_validation)),
    )


def _read_collection(root: Path) -> list[DataSource]:
    """Read the public datasets that the shipped models train on, but no dev or test set.

    WIDER FACE is required; any other dataset is read if its directory exists.
    """
    sources = list(map(_split_by_name, _read_wider_sources(root)))
    if (directory := root / "helen/trainset").is_dir():
        records = read_helen(directory)
        is_precise = {record.name: np.ones(1, bool) for record in records}
        sources.append(DataSource("HELEN train", records, 0.5, False, precise_landmarks=is_precise))
    if (directory := root / "mafa").is_dir():
        images = ImageIndex(directory)
        records = [read_voc(path, images) for path in find_files(directory, {".xml"})]
        sources.append(DataSource("MAFA", records, 0.4, is_fully_annotated=False))
    if records := _list_images(root / "nofaces/train"):
        sources.append(_split_by_name(DataSource("PASCAL VOC 2007, no people", records, 0.9)))
    if records := _list_images(root / "voc/no-people"):
        name = "PASCAL VOC 2007, no people, second part"
        sources.append(_split_by_name(DataSource(name, records, 0.9)))
    if records := _list_images(root / "voc/people"):
        sources.append(DataSource("PASCAL VOC 2007, people", records, 0.6, False))
    if records := _list_images(root / "coco-val2017"):
        sources.append(DataSource("COCO val2017", records, 0.4, is_fully_annotated=False))
    if (label_path := root / "groups/bbox_train.csv").is_file():
        records = read_csv(label_path, ImageIndex(label_path.parent))
        sources.append(DataSource("Group photos", records, 0.25, is_fully_annotated=False))
    for source in sources:
        require_images(source.records + source.validation_records)
    return sources


def _read_wider_sources(root: Path) -> Iterator[DataSource]:
    wider = root / "wider"
    labels, train_images = wider / "wider_face_split", wider / "WIDER_train/images"
    train = read_wider(labels / "wider_face_train_bbx_gt.txt", train_images)
    train = merge_landmarks(
        [record for record in train if record.path.exists()],
        read_wider_landmarks(wider / "landmarks/label.txt", train_images),
    )
    training_names = {line.text for line in read_lines(wider / "val_for_training.txt")}
    val = read_wider(labels / "wider_face_val_bbx_gt.txt", wider / "WIDER_val/images")
    val = [record for record in val if record.name in training_names]
    wflw = read_wflw(root / "wflw")
    for source in (
        DataSource("WIDER FACE train", train),
        DataSource("WIDER FACE val, training part", val, weight=1.2, min_face_size=80),
    ):
        for index, record in enumerate(source.records):
            if record.name in wflw:
                source.records[index], source.precise_landmarks[record.name] = apply_wflw_landmarks(
                    record, wflw[record.name]
                )
        yield source


def _list_images(directory: Path) -> list[ImageAnnotation]:
    return [ImageAnnotation.from_arrays(path.name, path) for path in ImageIndex(directory).paths]
