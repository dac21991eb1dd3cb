"""The file names of crops."""

from pathlib import Path
from string import Formatter

from fuseface.errors import OutputError, UsageError

DEFAULT_NAME = "{stem}_{number}"
_CROP_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp")


def check_name_template(template: str) -> None:
    """Raise `UsageError` unless `template` is a file name with only {stem} and {number} fields."""
    try:
        is_valid = _get_fields(template) <= {"stem", "number"}
        name = template.format(stem="a", number=1) if is_valid else ""
    except IndexError, KeyError, ValueError:
        name = ""
    if not name or name.startswith(".") or set(name) & set("/\\\0"):
        raise UsageError(
            f"expected `name` to be a file name with the fields {{stem}} and {{number}}, such as "
            f"{{stem}}-{{number:02}}.png; got {template!r}"
        )


def format_crop_name(template: str | None, input_path: Path, number: int) -> str:
    """Return the name of an input's crop, with a suffix that selects its format.

    By default it is party_1.jpg for party.jpg and party_1.heic.jpg for party.heic, so that no two
    inputs collide. A template's own suffix is kept. Otherwise it gets the input's, or ".jpg".
    """
    if template and number != 1 and "number" not in _get_fields(template):
        raise OutputError(
            "it has several faces, and `name` has no {number}; set `select` to crop one of them"
        )
    name = (template or DEFAULT_NAME).format(stem=input_path.stem, number=number)
    if template and template.lower().endswith(_CROP_SUFFIXES):
        return name
    if input_path.suffix.lower() in _CROP_SUFFIXES:
        return name + input_path.suffix
    return f"{name}.jpg" if template else f"{name}{input_path.suffix or '.image'}.jpg"


def _get_fields(template: str) -> set[str]:
    return {field for _, field, _, _ in Formatter().parse(template) if field is not None}
