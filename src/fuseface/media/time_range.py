"""The part of a video to keep."""

import math
import re
from dataclasses import dataclass

from fuseface.errors import UsageError

_TIME = re.compile(r"(?:(?:(\d+):)?(\d+):(?=[0-5]?\d(?:\.|$)))?(\d+\.?\d*|\.\d+)")
_TOLERANCE = 1e-6
"""Seconds. Result files round times to this, and such a time must select its own frame."""


@dataclass(frozen=True)
class TimeRange:
    """Presentation times in seconds: from `start`, and before `end`."""

    start: float = -math.inf
    end: float = math.inf

    @classmethod
    def from_options(cls, start: float | str | None, end: float | str | None) -> TimeRange:
        """Parse each bound: seconds, "MM:SS.S" or "HH:MM:SS.S", or None for no bound."""
        start_time = -math.inf if start is None else _parse_time("start", start)
        end_time = math.inf if end is None else _parse_time("end", end)
        if end_time <= max(start_time, 0):
            raise UsageError(f"expected `end` after {max(start_time, 0):g} s, got {end}")
        return cls(start_time, end_time)

    @property
    def is_bounded(self) -> bool:
        return self != TimeRange()

    def __contains__(self, time: float) -> bool:
        return self.start <= time + _TOLERANCE < self.end

    def pad(self, seconds: float) -> TimeRange:
        """Return the range extended by `seconds` at both ends."""
        return TimeRange(self.start - seconds, self.end + seconds)


def _parse_time(name: str, value: float | str) -> float:
    if not isinstance(value, str):
        if 0 <= value < math.inf:
            return float(value)
    elif match := _TIME.fullmatch(value):
        hours, minutes, seconds = map(float, match.groups("0"))
        return 3600 * hours + 60 * minutes + seconds
    raise UsageError(f"expected `{name}` as seconds from 0, MM:SS or HH:MM:SS, got {value!r}")
