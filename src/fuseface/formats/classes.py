"""Selection of the label classes that are faces."""

import logging
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable
from pathlib import Path

import numpy as np

from fuseface.errors import DataError
from fuseface.formats.annotations import ImageAnnotation

BODY_CLASSES = frozenset({"person", "persons", "people", "pedestrian", "body", "/m/01g317"})
"""These are not taken for faces even as a dataset's only class. The last is Open Images' ID."""
_MAX_LISTED_COUNT = 20

_log = logging.getLogger(__name__)


def normalize_class(name: str) -> str:
    """Remove a class name's letter case, full-width forms, and surrounding spaces and periods."""
    return unicodedata.normalize("NFKC", name).casefold().strip(" .")


def count_classes(records: Iterable[ImageAnnotation]) -> Counter[str]:
    """Count the boxes of each normalized class name."""
    names = (normalize_class(name) for record in records for name in record.class_names)
    return Counter(filter(None, names))


def select_classes(
    records: list[ImageAnnotation], classes: Collection[str], root: Path
) -> list[ImageAnnotation]:
    """Keep the boxes of `classes`, in any case, and those that have no class.

    Raises:
        DataError: The dataset at `root` has none of `classes`; or `classes` is empty, and the
            dataset has several classes or only one of `BODY_CLASSES`.
    """
    counts, selected = count_classes(records), {normalize_class(name) for name in classes}
    is_ambiguous = len(counts) > 1 or not BODY_CLASSES.isdisjoint(counts)
    if not selected and not is_ambiguous:
        return records
    if counts and selected.isdisjoint(counts):
        raise DataError(
            f"{root}: its labels have the classes {_format_classes(counts)}; "
            "name those that are faces with `classes`"
        )
    if dropped := Counter({name: n for name, n in counts.items() if name not in selected}):
        _log.info(f"{root}: dropped the boxes of {_format_classes(dropped)}")
    selected.add("")
    return [
        record.select_faces(
            np.array([normalize_class(name) in selected for name in record.class_names])
        )
        if record.class_names
        else record
        for record in records
    ]


def validate_classes(classes: Collection[str], counts: Counter[str]) -> None:
    """Reject a name in `classes` that no box has, since a misspelled class becomes background."""
    if counts and (unknown := [name for name in classes if normalize_class(name) not in counts]):
        raise DataError(f"expected `classes` among {_format_classes(counts)}, got {unknown[0]!r}")


def _format_classes(counts: Counter[str]) -> str:
    listed = ", ".join(f"{name!r} ({n:,})" for name, n in counts.most_common(_MAX_LISTED_COUNT))
    omitted_count = len(counts) - _MAX_LISTED_COUNT
    return f"{listed} and {omitted_count} more" if omitted_count > 0 else listed
