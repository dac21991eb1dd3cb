"""Content fingerprints. They detect accidental change, and are not cryptographic."""

import json
from pathlib import Path
from typing import Any, BinaryIO

import xxhash

_PREFIX = "xxh128:"
_BLOCK_SIZE = 1 << 16


def fingerprint_bytes(content: bytes) -> str:
    return _PREFIX + xxhash.xxh3_128_hexdigest(content)


def fingerprint_json(value: Any) -> str:
    return fingerprint_bytes(json.dumps(value, sort_keys=True).encode())


def fingerprint_file_object(file: BinaryIO) -> str | None:
    """Hash a file object and rewind it. Return None unless it is seekable."""
    if not file.seekable():
        return None
    digest = xxhash.xxh3_128()
    file.seek(0)
    while block := file.read(_BLOCK_SIZE):
        digest.update(block)
    file.seek(0)
    return _PREFIX + digest.hexdigest()


def fingerprint_file(path: Path, prefix_size: int | None = None) -> str | None:
    """Hash a file, or its first `prefix_size` bytes. Return None unless it is a regular file."""
    if not path.is_file():
        return None
    with path.open("rb", buffering=0) as file:
        if prefix_size is not None:
            return fingerprint_bytes(file.read(prefix_size))
        return fingerprint_file_object(file)
