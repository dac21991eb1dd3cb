"""The text labels of keras-yolo3: on each line an image name, then `x1,y1,x2,y2,class` boxes."""

import re
from itertools import islice
from pathlib import Path

from fuseface.formats.annotations import ImageAnnotation
from fuseface.formats.image_index import ImageIndex
from fuseface.formats.parsing import read_lines, validate_box
from fuseface.formats.yolo import read_class_names

_BOX = re.compile(r"\s[-\d.]+(,[-\d.]+){4}(\s|$)")
_IMAGE_NAME = re.compile(r".*?\.[A-Za-z]\w{1,4}(?=\s|$)")
_PROBED_LINE_COUNT = 1000


def is_keras_yolo(path: Path) -> bool:
    return any(_BOX.search(line.text) for line in islice(read_lines(path), _PROBED_LINE_COUNT))


def read_keras_yolo(label_file: Path, images: ImageIndex) -> list[ImageAnnotation]:
    """Read every listed image. One with no boxes has no objects."""
    records, names = [], read_class_names(label_file.parent)
    for line in read_lines(label_file):
        match = _IMAGE_NAME.match(line.text)
        if not match:
            raise line.error(f"expected an image name, got {line.text[:80]!r}")
        fields = line.text[match.end() :].split()
        rows = [line.parse_numbers(5, fields=field.split(",")) for field in fields]
        records.append(
            ImageAnnotation.from_arrays(
                *images.find_image(match[0], label_file),
                [validate_box(row[:4], line) for row in rows],
                class_names=[names.get(int(row[4]), f"{row[4]:.0f}") for row in rows],
            )
        )
    return records
