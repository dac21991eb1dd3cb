"""Escaping that keeps file names and messages inert in spreadsheets, terminals and XML."""

import re

_FORMULA_START = re.compile(r"'*[=+\-@\t\r]")
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def escape_unprintable(text: str) -> str:
    """Escape characters that would break a line, control a terminal or be illegal in XML."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def escape_formula(text: str) -> str:
    """Prefix an apostrophe to text that a spreadsheet would evaluate."""
    return f"'{text}" if _FORMULA_START.match(text) else text


def unescape_formula(text: str) -> str:
    """Invert `escape_formula`."""
    return text.removeprefix("'") if _FORMULA_START.match(text) else text
