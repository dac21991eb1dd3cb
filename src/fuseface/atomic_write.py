"""Atomic file writes: a file is either complete or absent."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def atomic_path(target: Path) -> Iterator[Path]:
    """Yield a hidden temporary path, and rename it to `target` if the block succeeds."""
    target.parent.mkdir(parents=True, exist_ok=True)
    # The name is deterministic, so that a retry replaces the file that a killed process left.
    checksum = zlib.crc32(target.name.encode(errors="replace"))
    temporary_path = target.with_name(f".{target.name[:40]}.{checksum:08x}.part")
    try:
        yield temporary_path
        temporary_path.replace(target)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_file(path: Path, content: bytes) -> None:
    """Write `content` to `path` atomically, creating its parent directories."""
    with atomic_path(path) as temporary_path:
        temporary_path.write_bytes(content)
