"""Reading a labelled directory: format detection, classes and splits."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from fuseface.errors import DataError
from fuseface.formats import keras_yolo, wider, yolo
from fuseface.formats.annotations import ImageAnnotation, Split
from fuseface.formats.classes import count_classes, select_classes
from fuseface.formats.coco import read_coco
from fuseface.formats.coordinates import convert_to_displayed_pixels, has_normalized_boxes
from fuseface.formats.csv_file import HeaderError, read_csv
from fuseface.formats.data_yaml import YAML_SUFFIXES, DatasetConfig, find_config
from fuseface.formats.image_index import ImageIndex, find_files, normalize_path
from fuseface.formats.parsing import read_lines, read_text
from fuseface.formats.split_names import parse_file_split, parse_split, resolve_splits
from fuseface.formats.voc import RootTagError, read_voc

_LABEL_SUFFIXES = {".csv", ".json", ".txt", ".xml", *YAML_SUFFIXES}

_Reader = Callable[[Path, ImageIndex], list[ImageAnnotation]]


class NoLabelsError(DataError):
    """No file is in a supported format, as opposed to one being malformed."""


class AnnotatedDataset(NamedTuple):
    format: str
    records: list[ImageAnnotation]
    """The labelled images of every split."""
    unlabelled: list[ImageAnnotation]
    """The other images, whose faces are unknown."""
    class_counts: Counter[str]
    """The boxes of each normalized class name, before `classes` was applied."""


def read_annotated_dataset(
    root: Path, labels: Path | None = None, classes: Collection[str] = ()
) -> AnnotatedDataset:
    """Read a directory of images, with its labels in pixels of each image as displayed.

    Args:
        root: The dataset, one of its splits, or its `images` directory.
        labels: A label file, a directory of them, or a `data.yaml`. By default, those in `root`.
        classes: The names of the classes that are faces. Required if there are several classes.

    Raises:
        NoLabelsError: No image is labelled in a supported format.
        DataError: The labels are malformed or ambiguous, or contradict the images.
    """
    dataset = scan_directory(root, labels)
    if not dataset.records:
        raise NoLabelsError(f"{labels or root}: found no WIDER, COCO, VOC, YOLO or CSV labels")
    return dataset._replace(records=select_classes(dataset.records, classes, root))


def scan_directory(
    root: Path, labels: Path | None = None, *, ignore_labels: bool = False
) -> AnnotatedDataset:
    """Like `read_annotated_dataset`, but it keeps every class, and accepts having no labels.

    With `ignore_labels`, it reads only the images and their splits.
    """
    if not root.is_dir():
        raise DataError(f"{root}: no such directory")
    root, labels = normalize_path(root), labels and normalize_path(labels)
    root_files = find_files(root, _LABEL_SUFFIXES)
    yaml_files = _filter_by_suffix(root_files, *YAML_SUFFIXES)
    if labels and labels.suffix.lower() in YAML_SUFFIXES:
        yaml_files, labels = [labels], None
    config = find_config(root, yaml_files) or DatasetConfig({}, {}, None)
    images = ImageIndex(root, filter(Path.is_file, config.splits))
    if labels:
        files = [labels] if labels.is_file() else find_files(labels, _LABEL_SUFFIXES)
    else:
        external_files = (path for path in map(yolo.get_label_path, images.paths) if path.is_file())
        files = _remove_duplicate_files([*root_files, *external_files])
    format_name, records = _read_labels(
        [] if ignore_labels else files, images, config, labels or root
    )

    labelled_paths = {record.path for record in records}
    unlabelled = [
        ImageAnnotation.from_arrays(images.get_name(path), path)
        for path in images.paths
        if path not in labelled_paths
    ]
    splits = config.splits or _read_split_lists(root_files, images)
    root_split = _get_root_split(root)

    def assign_splits(records: list[ImageAnnotation]) -> Iterator[ImageAnnotation]:
        for record in records:
            if record.path in splits or not (config.splits and record.path.is_file()):
                directory_split = parse_split(*Path(record.name).parent.parts)
                split = splits.get(record.path) or record.split or directory_split or root_split
                yield replace(record, split=split)

    records, unlabelled = list(assign_splits(records)), list(assign_splits(unlabelled))
    return AnnotatedDataset(format_name, records, unlabelled, count_classes(records))


def _read_labels(
    files: list[Path], images: ImageIndex, config: DatasetConfig, location: Path
) -> tuple[str, list[ImageAnnotation]]:
    """Return the name and records of the one format that `files` contain, or "" and none."""
    is_only_file = len(files) == 1
    json_files = _filter_by_suffix(files, ".json")
    text_files: dict[str, list[Path]] = {"YOLO": [], "Keras YOLO": [], "WIDER": [], "": []}
    for path in _filter_by_suffix(files, ".txt"):
        text_files[_identify_text_format(path, images)].append(path)

    def read_files(read: _Reader, paths: list[Path]) -> list[ImageAnnotation]:
        return _read_multi_image_files(read, paths, images, is_only_file)

    voc_records = list(_read_voc_files(_filter_by_suffix(files, ".xml"), images, is_only_file))
    yolo_records = yolo.read_yolo(
        text_files["YOLO"], images, config.class_names, config.keypoint_shape
    )
    wider_files = {path: wider.select_reader(path) for path in text_files["WIDER"]}
    boxes_only, with_landmarks = (
        read_files(_read_wider_file, [path for path in wider_files if wider_files[path] is read])
        for read in (wider.read_wider, wider.read_wider_landmarks)
    )
    coco_files = [path for path in json_files if is_only_file or '"images"' in read_text(path)]
    candidates = {
        "WIDER": wider.merge_landmarks(boxes_only, with_landmarks) or with_landmarks,
        "COCO": read_files(read_coco, coco_files),
        "Pascal VOC": _convert_coordinates(voc_records, has_normalized_boxes(voc_records)),
        "YOLO": _convert_coordinates(yolo_records, is_normalized=True),
        "Keras YOLO": read_files(keras_yolo.read_keras_yolo, text_files["Keras YOLO"]),
        "CSV": read_files(read_csv, _filter_by_suffix(files, ".csv")),
    }
    names = [name for name, records in candidates.items() if records]
    hint = "remove one set of labels, or evaluate with `labels`"
    if len(names) > 1:
        raise DataError(f"{location}: found {' and '.join(names)} labels; {hint}")
    if not names:
        return "", []
    ((path, count),) = Counter(record.path for record in candidates[names[0]]).most_common(1)
    if count > 1 and path.is_file():
        raise DataError(f"{location}: {path} is labelled {count} times; {hint}")
    return names[0], candidates[names[0]]


def _identify_text_format(path: Path, images: ImageIndex) -> str:
    if images.has_stem(path.stem):
        return "YOLO"
    try:
        if wider.select_reader(path):
            return "WIDER"
        if keras_yolo.is_keras_yolo(path):
            return "Keras YOLO"
    except DataError:
        if path.name.lower().startswith(("readme", "licen")):
            return ""
        raise
    # The label file of a missing image.
    is_in_labels = "labels" in map(str.lower, path.parts[-3:-1]) and path.parent != images.root
    is_list = path.name.lower() in yolo.CLASS_FILE_NAMES or parse_split(path.stem)
    return "YOLO" if is_in_labels and not is_list else ""


def _read_multi_image_files(
    read: _Reader, paths: list[Path], images: ImageIndex, is_only_file: bool
) -> list[ImageAnnotation]:
    """Read label files of one format. If there are several, their names may declare splits."""
    records_by_file = {}
    for path in paths:
        try:
            records = read(path, images)
        except HeaderError:  # Datasets come with other tables too.
            if is_only_file:
                raise
        else:
            records_by_file[path] = _convert_coordinates(records, has_normalized_boxes(records))
    records = []
    for path, file_records in records_by_file.items():
        split = parse_file_split(path) if len(records_by_file) > 1 else None
        if path.is_relative_to(images.root):
            split = split or parse_split(*path.relative_to(images.root).parent.parts)
        records += [replace(record, split=record.split or split) for record in file_records]
    return records


def _read_voc_files(
    paths: list[Path], images: ImageIndex, is_only_file: bool
) -> Iterator[ImageAnnotation]:
    for path in paths:
        try:
            yield read_voc(path, images)
        except RootTagError:  # Such as a camera's sidecar file.
            if is_only_file:
                raise


def _read_wider_file(path: Path, images: ImageIndex) -> list[ImageAnnotation]:
    read, records = wider.select_reader(path) or wider.read_wider, []
    for record in read(path, images.root):
        name, image_path = images.find_image(record.name, path)
        records.append(replace(record, name=name, path=image_path))
    return records


def _convert_coordinates(
    records: list[ImageAnnotation], is_normalized: bool
) -> list[ImageAnnotation]:
    return [convert_to_displayed_pixels(record, is_normalized) for record in records]


def _read_split_lists(files: list[Path], images: ImageIndex) -> dict[Path, Split]:
    """Read lists of image names, such as VOC's `ImageSets/Main/val.txt` or Darknet's `test.txt`."""
    lists: dict[Split, set[Path]] = {"train": set(), "test": set(), "val": set()}
    for path in _filter_by_suffix(files, ".txt"):
        is_other_task = path.parent.name in ("Action", "Layout", "Segmentation")
        split = None if is_other_task else parse_split(path.stem)
        if split and path.stem.lower() != "trainval" and not _identify_text_format(path, images):
            lists[split].update(images.find_image(line.text, path)[1] for line in read_lines(path))
    return resolve_splits(lists)


def _get_root_split(root: Path) -> Split | None:
    """Return the split that `root` is or is directly in, if a train directory is beside it."""
    for directory in (root, root.parent):
        if split := parse_split(directory.name):
            siblings = (path.name for path in directory.parent.iterdir() if path.is_dir())
            return split if "train" in map(parse_split, siblings) else None
    return None


def _filter_by_suffix(files: list[Path], *suffixes: str) -> list[Path]:
    return [path for path in files if path.suffix.lower() in suffixes]


def _remove_duplicate_files(paths: list[Path]) -> list[Path]:
    """Keep the last of the paths that reach one file through linked directories."""
    return sorted({(path.parent.resolve(), path.name.casefold()): path for path in paths}.values())
