"""The directory and file names by which datasets declare their splits."""

import re
from pathlib import Path
from typing import cast

from fuseface.formats.annotations import Split

_SPLIT_NAME = re.compile(
    r"(?:obj_|wider_|images[_-]|labels[_-])?"
    r"(?:(?P<train>train(?:ing|val)?)|(?P<val>val(?:id|idation)?)|(?P<test>test(?:ing|-dev)?))"
    r"(?:[ _-]?(?:set|data|images|labels|\d{4}))?",
    re.IGNORECASE,
)


def parse_split(*names: str) -> Split | None:
    """Return the first split that a name such as "valid", "test2017" or "obj_train_data" means."""
    matches = map(_SPLIT_NAME.fullmatch, names)
    return next((cast(Split, match.lastgroup) for match in matches if match), None)


def parse_file_split(label_file: Path) -> Split | None:
    """Return the split that a word of a file name such as "instances_val2017.json" means."""
    return parse_split(*re.split(r"[\W_]+", label_file.stem))


def resolve_splits(paths: dict[Split, set[Path]]) -> dict[Path, Split]:
    """Give each image one split, from the three splits' `paths`.

    An image that is listed twice is val rather than test, and either rather than train. The
    exception is a val split that repeats all of train, as a placeholder for a required key.
    """
    val_paths = paths["val"] - paths["train"] if paths["val"] >= paths["train"] else paths["val"]
    splits: dict[Path, Split] = dict.fromkeys(paths["train"], "train")
    splits.update(dict.fromkeys(paths["test"], "test"))
    splits.update(dict.fromkeys(val_paths, "val"))
    return splits
