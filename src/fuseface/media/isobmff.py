"""Box traversal for the ISO base media file format: MP4, MOV, HEIF, AVIF and JPEG XL containers."""

import io
import os
import struct
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

_FULL_BOX_HEADER_SIZE = 4
"""The version and flags that precede the children of a `meta` box."""


class Box(NamedTuple):
    """A box's type, and the byte offsets of its payload in the file."""

    type: bytes
    start: int
    end: int

    def read_payload(self, file: BinaryIO, max_size: int | None = None) -> bytes:
        file.seek(self.start)
        return file.read(min(self.end - self.start, max_size or self.end))


def iter_boxes(file: BinaryIO, parent: Box | None = None) -> Iterator[Box]:
    """Yield the children of `parent`, or the top-level boxes, up to the first malformed header."""
    offset, end = (parent.start, parent.end) if parent else (0, file.seek(0, os.SEEK_END))
    if parent and parent.type == b"meta":
        offset += _FULL_BOX_HEADER_SIZE
    while offset + 8 <= end:
        file.seek(offset)
        size, box_type, large_size = struct.unpack(">I4sQ", file.read(16).ljust(16, b"\0"))
        header_size = 16 if size == 1 else 8
        size = {0: end - offset, 1: large_size}.get(size, size)
        if size < header_size:
            return
        yield Box(box_type, offset + header_size, min(offset + size, end))
        offset += size


def find_boxes(file: BinaryIO, box_path: bytes, parent: Box | None = None) -> Iterator[Box]:
    """Yield every box at `box_path`, such as `b"moov/trak/mdia/hdlr"`."""
    box_type, _, child_path = box_path.partition(b"/")
    for box in iter_boxes(file, parent):
        if box.type == box_type:
            yield from find_boxes(file, child_path, box) if child_path else (box,)


def iter_primary_properties(file: BinaryIO) -> Iterator[Box]:
    """Yield the property boxes of a HEIF or AVIF file's primary item."""
    properties = [
        box for parent in find_boxes(file, b"meta/iprp/ipco") for box in iter_boxes(file, parent)
    ]
    primary_ids = {
        int.from_bytes(box.read_payload(file)[_FULL_BOX_HEADER_SIZE:])
        for box in find_boxes(file, b"meta/pitm")
    }
    for box in find_boxes(file, b"meta/iprp/ipma"):
        payload = io.BytesIO(box.read_payload(file))
        version, flags, item_count = struct.unpack(">B2xBI", payload.read(8))
        index_size = 2 if flags & 1 else 1
        for _ in range(min(item_count, box.end - box.start)):
            item_id = int.from_bytes(payload.read(4 if version else 2))
            for _ in range(int.from_bytes(payload.read(1))):
                # Indices count from 1, and their top bit marks an essential property.
                index = int.from_bytes(payload.read(index_size)) % (1 << 8 * index_size - 1)
                if item_id in primary_ids and 0 < index <= len(properties):
                    yield properties[index - 1]
