"""Keeping a review's database and its JSON Lines result file consistent.

The result file has priority: if another program changed it, its faces replace the stored ones.
"""

import itertools
import json
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from fuseface.atomic_write import atomic_path
from fuseface.batch.fingerprints import fingerprint_file
from fuseface.batch.staging import translate_write_errors
from fuseface.errors import DataError
from fuseface.formats.jsonl import read_results
from fuseface.result import Result
from fuseface.web.editor.edits import FrameRecord
from fuseface.web.editor.store import ReviewStore

_FINGERPRINTS_KEY = "result_fingerprints"


def make_records(results: Iterable[Result], id_offset: int = 0) -> Iterator[FrameRecord]:
    """Yield one record per frame or page of one file, with an absolute path and face IDs.

    Args:
        results: An image's result, or a video's results in frame order.
        id_offset: Added to each track ID.
    """
    fallback_ids = itertools.count(-1, -1)  # Negative, so that they never equal a track ID.
    page_ids = itertools.count(1)
    for result in results:
        path = os.path.abspath(result.file)  # noqa: PTH100  `resolve` would rename linked files.
        for _, frame in result.frames():
            record = replace(frame, file=path, later_frames=()).to_json()
            frame_ids = set()
            for face in record["faces"]:
                if frame.frame is None:
                    face["id"] = next(page_ids)
                    continue
                face_id = face["track"] + id_offset if face.get("track", 0) > 0 else None
                if face_id is None or face_id in frame_ids:
                    face_id = next(fallback_ids)
                face["id"] = face["track"] = face_id
                frame_ids.add(face_id)
            yield record


def save_result_file(store: ReviewStore, path: Path) -> None:
    """Replace `path` atomically. Call it outside a transaction, and from one thread at a time."""
    with translate_write_errors(path), atomic_path(path) as temporary_path:
        with store.open_transaction(), temporary_path.open("w", encoding="utf-8") as file:
            for file_id in store.list_file_ids():
                file.writelines(f"{line}\n" for line in _iter_result_lines(store, file_id))
        # If the process is killed before the rename, the previous version is still recognized.
        previous = store.get_property(_FINGERPRINTS_KEY, [None])[-1]
        fingerprint = fingerprint_file(temporary_path)
        store.set_property(_FINGERPRINTS_KEY, [previous, fingerprint])
    store.set_property(_FINGERPRINTS_KEY, [fingerprint])


def load_result_file(store: ReviewStore, path: Path) -> None:
    """Import `path` unless `store` wrote it. An input whose faces are the same keeps its state."""
    fingerprint = fingerprint_file(path)
    if fingerprint in store.get_property(_FINGERPRINTS_KEY, []):
        store.set_property(_FINGERPRINTS_KEY, [fingerprint])
        return
    with store.open_transaction():
        results_by_file = defaultdict(list)
        for result in read_results(path) if fingerprint else ():
            if result.error is None:
                results_by_file[store.register_file(result.file)].append(result)
        for file_id in store.list_file_ids():
            results = sorted(results_by_file[file_id], key=lambda result: result.frame or 0)
            _validate_results(results, path)
            stored = map(json.loads, _iter_result_lines(store, file_id))
            stored_results = [Result.from_json(record).to_json() for record in stored]
            if not results or stored_results != [result.to_json() for result in results]:
                store.clear_file(file_id)
                store.append_frames(file_id, list(make_records(results)))
        store.set_property(_FINGERPRINTS_KEY, [fingerprint])


def _validate_results(results: list[Result], path: Path) -> None:
    for index, result in enumerate(results):
        if (result.frame or 0) < index:
            raise DataError(f"{path}: {result.file} is listed twice; merge its faces")
        if (result.frame or 0) > index:
            raise DataError(f"{path} has no result for frame {index} of {result.file}")
        if not (result.width and result.height):
            raise DataError(f"{path}: expected a width and a height for {result.file}")
        if result.frame is not None and result.time is None:
            raise DataError(f"{path}: expected a time for frame {index} of {result.file}")


def _iter_result_lines(store: ReviewStore, file_id: int) -> Iterator[str]:
    lines = store.iter_frame_lines(file_id)
    first_lines = list(itertools.islice(lines, 2))
    lines = itertools.chain(first_lines, lines)
    if len(first_lines) < 2 or "frame" in json.loads(first_lines[0]):
        yield from lines
    else:
        first_page, *later_pages = map(json.loads, lines)
        yield json.dumps(first_page | {"later_frames": later_pages})
