"""Array records: named tuples of parallel arrays or of other records, stored by field name."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy import ndarray

from fuseface.atomic_write import atomic_path


def concatenate_rows[Record: tuple](records: Sequence[Record]) -> Record:
    columns = (
        concatenate_rows(parts) if isinstance(parts[0], tuple) else np.concatenate(parts)
        for parts in zip(*records, strict=True)
    )
    return type(records[0])(*columns)


def select_rows[Record: tuple](record: Record, index: ndarray | slice | int) -> Record:
    columns = (select_rows(c, index) if isinstance(c, tuple) else c[index] for c in record)
    return type(record)(*columns)


def save_record(record: tuple, file: IO[bytes], compress: bool = False) -> None:
    """Write an NPZ file. A nested record's arrays are named `field.subfield`."""
    arrays: dict[str, Any] = dict(_flatten_record(record))
    (np.savez_compressed if compress else np.savez)(file, **arrays)


def build_record[Record: tuple](
    record_type: type[Record], arrays: Mapping[str, ndarray], prefix: str = ""
) -> Record:
    """Build a record from arrays that are named as `save_record` names them."""
    columns = (
        arrays[prefix + name]
        if field_type is ndarray
        else build_record(field_type, arrays, f"{prefix}{name}.")
        for name, field_type in record_type.__annotations__.items()
    )
    return record_type(*columns)


def load_or_compute[Record: tuple](
    record_type: type[Record], path: Path, compute: Callable[[], Record]
) -> Record:
    """Read a record from `path`, or compute it and save it there."""
    if path.exists():
        with np.load(path, allow_pickle=False) as arrays:
            return build_record(record_type, arrays)
    record = compute()
    with atomic_path(path) as temporary_path, temporary_path.open("wb") as file:
        save_record(record, file)
    return record


def _flatten_record(record: Any, prefix: str = "") -> Iterator[tuple[str, ndarray]]:
    for name, column in record._asdict().items():
        if isinstance(column, tuple):
            yield from _flatten_record(column, f"{prefix}{name}.")
        else:
            yield prefix + name, column
