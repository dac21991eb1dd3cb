"""Screening a text file for embedded images, which a redacted copy of a dataset must not contain.

It recognizes the encodings that tools write. It cannot find an image that was hidden on purpose.
"""

import codecs
import re
import string
from collections.abc import Iterator
from functools import cache

MIN_ENCODED_LENGTH = 512
"""Characters of unbroken text. In base64 they hold 384 bytes, about a 20×20 gray image."""
MIN_WRAPPED_LENGTH = 60
"""Characters in a line of wrapped base64. Tools write 60 to 76."""
MIN_PIXEL_COUNT = 24 * 24
"""Consecutive numbers, from which an array may be an image."""
MIN_ROW_LENGTH = 24
"""Numbers in a line of a table, from which the line may be a row of pixels."""

_CONTROL_CHARACTERS = bytes([*range(9), *range(14, 26), *range(28, 32)])
_BASE64_CHARACTERS = string.ascii_letters + string.digits + "+/"
_TOKEN_CHARACTERS = _BASE64_CHARACTERS + string.punctuation.replace('"', "").replace(",", "")
_ARRAY_CHARACTERS = string.digits + string.whitespace + '-+.eE,;"[]()'
# Each pattern starts with a literal, which is searched ten times faster than an alternation.
_SIGNATURES = (
    rb"data:(image|video)\\?/",
    rb"/9j\\?/[24][\w+]A",  # JPEG, PNG, GIF, WebP, TIFF and gzip in base64
    rb"iVBORw0KGgo",
    rb"R0lGOD[dl]h",
    rb"UklGR[\w+/]{6}XRUJQ",
    rb"SUkqA[\w+/]{3}AA",
    rb"TU0AKgAA",
    rb"H4sI[AC]",
    rb"ffd8ffe.00",  # JPEG and PNG in hexadecimal, and as escaped bytes
    rb"FFD8FFE.00",
    rb"89504[eE]470[dD]0[aA]",
    rb"\\xff\\+xd8",
    rb"\\x89PNG",
    rb"begin [0-7]{3} .{1,255}\nM",  # uuencode
    rb"/\* XPM \*/",
    rb"<svg[\s>]",
)
# Four lines that each have letters of both cases, unlike hexadecimal hashes.
_WRAPPED_BASE64 = re.compile(
    rb'((?=[\w+/]*[g-z])(?=[\w+/]*[G-Z])[A-Za-z0-9+/]{%d,}+(\s|\\[rn]|&#x?\w+;|[",])++){4}'
    % MIN_WRAPPED_LENGTH
)
# Polygons and run-length encoded masks are long too, but hold no pixel values.
_MASKS = re.compile(
    rb'"(?:counts|segmentation|points|exterior|all_points_[xy])"\s*:\s*'
    rb'(?:\[[-+\d.eE\s,\[\]]*+|"[0-o]*+")'
)
_CLOSING_TAG = re.compile(rb"</[\w:-]{1,64}>(?=<)")
_YOLO_ROW = re.compile(rb"\d+(?:[ \t]++-?[0-2](?:\.\d*+)?(?:e-\d+)?)++\s*")
_NUMBER = re.compile(rb"\d[\d.]*+(?:[eE][-+]?\d+)?")


def describe_embedded_image(content: bytes) -> str | None:
    """Return what in a text file's `content` may be an image, or None if nothing is."""
    if is_binary(content):
        return "binary data"
    content = _normalize_encoding(content)
    if any(re.search(signature, content) for signature in _SIGNATURES):
        return "an encoded image"
    content = _CLOSING_TAG.sub(b" x ", _MASKS.sub(b"x", content))
    lines = _iter_runs(content, _BASE64_CHARACTERS, MIN_WRAPPED_LENGTH)
    if any(_iter_runs(content, _TOKEN_CHARACTERS, MIN_ENCODED_LENGTH)) or any(
        _WRAPPED_BASE64.match(content, line.start) for line in lines
    ):
        return "a long encoded string"
    arrays = _iter_runs(content, _ARRAY_CHARACTERS, 2 * MIN_PIXEL_COUNT - 1)
    if any(_is_pixel_array(content[array]) for array in arrays):
        return f"an array of {MIN_PIXEL_COUNT} or more numbers"
    return None


def is_binary(content: bytes) -> bool:
    """Return whether `content` is text in neither UTF-16 nor an encoding that extends ASCII."""
    content = _normalize_encoding(content)
    return any(character in content for character in _CONTROL_CHARACTERS)


def _normalize_encoding(content: bytes) -> bytes:
    """Convert UTF-16 to UTF-8. An invalid sequence becomes NUL, unless it is the truncated end."""
    if not content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return content.removeprefix(codecs.BOM_UTF8)
    text = content.decode("utf-16", "replace")
    return text.removesuffix("\ufffd").replace("\ufffd", "\0").encode()


def _iter_runs(content: bytes, characters: str, min_length: int) -> Iterator[slice]:
    """Yield each maximal run of `characters` that has at least `min_length` of them."""
    mask, end = content.translate(_build_mask_table(characters)) + b"0", 0
    while (start := mask.find(b"1" * min_length, end)) >= 0:
        end = mask.find(b"0", start)
        yield slice(start, end)


@cache
def _build_mask_table(characters: str) -> bytes:
    return b"".join(b"1" if chr(code) in characters else b"0" for code in range(256))


def _is_pixel_array(run: bytes) -> bool:
    """Whether a run of numbers and separators is a large array, and not a table of labels."""
    if b"[" in run:
        return len(_NUMBER.findall(run)) >= MIN_PIXEL_COUNT
    lengths = (
        len(_NUMBER.findall(row))
        for row in run.splitlines()
        if len(row) >= 2 * MIN_ROW_LENGTH - 1 and not (b"." in row and _YOLO_ROW.fullmatch(row))
    )
    return sum(length for length in lengths if length >= MIN_ROW_LENGTH) >= MIN_PIXEL_COUNT
