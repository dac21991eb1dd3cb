"""Option checks that redaction and cropping share."""

from typing import get_args

MAX_MARGIN = 10


def check_choice(name: str, value: str, literal_type: object) -> None:
    """Raise ValueError unless `value` is one of the values of `literal_type`."""
    if value not in (choices := get_args(literal_type)):
        raise ValueError(f"expected {name} to be one of {', '.join(choices)}; got {value!r}")


def check_range(name: str, value: float | None, low: float, high: float) -> None:
    """Raise ValueError unless `value` is None or in `low`..`high`."""
    if value is not None and not low <= value <= high:
        raise ValueError(f"expected a {name} in {low}..{high}, got {value}")


def check_margin(margin: float) -> None:
    check_range("margin", margin, 0, MAX_MARGIN)
