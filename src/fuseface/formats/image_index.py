"""Listing a dataset's files, and resolving the image names in its labels to paths."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path

from fuseface.errors import DataError
from fuseface.formats.split_names import parse_file_split, parse_split
from fuseface.media.file_types import IMAGE_FORMATS

MAX_NAME_BYTES, MAX_PATH_LENGTH = 255, 1000
"""Longer names are rejected before they reach the file system."""


def find_files(root: Path, suffixes: Collection[str]) -> list[Path]:
    """List the files under `root` that have one of the lower-case `suffixes`, in any case.

    Hidden files are skipped. Symbolic links are followed, and each directory is listed once.
    """
    real_root = root.resolve()
    paths, visited = [], {real_root, *real_root.parents}
    for directory, subdirectories, names in root.walk(follow_symlinks=True):
        unvisited = []
        for name in sorted(subdirectories):
            if name[0] != "." and (real_path := (directory / name).resolve()) not in visited:
                visited.add(real_path)
                unvisited.append(name)
        subdirectories[:] = unvisited
        files = (directory / name for name in names if name[0] != ".")
        paths += [path for path in files if path.suffix.lower() in suffixes]
    return sorted(paths)


def normalize_path(path: Path) -> Path:
    """Make a path absolute and remove its ".." components, without resolving symbolic links."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def normalize_name(name: str) -> tuple[str, ...]:
    """Split an image name into components, without its case, Unicode form or image suffixes."""
    components = [part for part in _fold_name(name).split("/") if part not in ("", ".")] or [""]
    stem, dot, suffix = components[-1].rpartition(".")
    while stem and dot + suffix in IMAGE_FORMATS:
        components[-1] = stem
        stem, dot, suffix = stem.rpartition(".")
    return tuple(components)


def _fold_name(name: str) -> str:
    return unicodedata.normalize("NFC", name).replace("\\", "/").casefold()


class ImageIndex:
    """The images of a dataset, by the names that its label files use.

    Args:
        root: The directory to list.
        extra_paths: Images that the dataset declares, which may be outside `root`.
    """

    def __init__(self, root: Path, extra_paths: Iterable[Path] = ()) -> None:
        self.root = root
        self.paths = sorted({*find_files(root, IMAGE_FORMATS), *extra_paths})
        self._paths_by_stem = defaultdict(list)
        for path in self.paths:
            self._paths_by_stem[normalize_name(path.name)[-1]].append(path)

    def get_name(self, path: Path) -> str:
        """Return a path relative to `root`. It starts with ".." if the image is outside."""
        if path.anchor != self.root.anchor:  # Another Windows drive.
            return path.as_posix()
        return path.relative_to(self.root, walk_up=True).as_posix()

    def has_stem(self, name: str) -> bool:
        return normalize_name(name)[-1] in self._paths_by_stem

    def find_sidecar_image(self, label_file: Path) -> tuple[str, Path]:
        """Return the name and path of the image that a per-image label file is named after."""
        return self.find_image(label_file.stem, label_file, is_stem=True)

    def find_image(self, name: str, label_file: Path, is_stem: bool = False) -> tuple[str, Path]:
        """Return the name and path of the image that `label_file` calls `name`.

        Among images with that stem, it prefers the one that shares most directories with `name`,
        then with `label_file`. An image in another split's directory matches only if `name` has
        that directory. For a missing image, it returns a path that does not exist.
        """
        name = name.replace("\\", "/")
        longest_part = max(len(part.encode(errors="replace")) for part in name.split("/"))
        if longest_part > MAX_NAME_BYTES or len(name) > MAX_PATH_LENGTH:
            raise DataError(f"{label_file}: {name[:80]!r}... is too long to be a file name")
        parts, file_name = normalize_name(name), _fold_name(name).rpartition("/")[2]
        is_inside = label_file.is_relative_to(self.root)
        label_directories = label_file.relative_to(self.root).parent.parts if is_inside else ()
        split = parse_split(*parts[:-1], *label_directories)
        file_split = None if is_stem else parse_file_split(label_file)
        paths_by_rank = defaultdict(list)
        for path in self._paths_by_stem.get(parts[-1], ()):
            path_parts = normalize_name(self.get_name(path))
            image_split = parse_split(*path_parts[:-1])
            if split and image_split not in (split, None):
                continue
            rank = (
                not is_stem and path == label_file.parent / name,
                len(set(path_parts) & set(parts)),
                bool(image_split) and image_split == file_split,
                len(set(path.parent.parts) & set(label_file.parent.parts)),
                not is_stem and _fold_name(path.name) == file_name,
                _fold_name(path.stem) == file_name,
                _fold_name(path.name) == file_name,
                path_parts == parts,
            )
            paths_by_rank[rank].append(path)
        if not paths_by_rank:
            return name, self.root / name
        best_path, *tied_paths = paths_by_rank[max(paths_by_rank)]
        if tied_paths:
            raise DataError(f"{label_file}: {name!r} could be {best_path} or {tied_paths[0]}")
        return self.get_name(best_path), best_path
