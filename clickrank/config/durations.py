"""Lengths of time, such as "30s"."""

import re
from typing import Annotated

from pydantic import AfterValidator

DAY = 86_400
_SECONDS = {"ms": 0.001, "s": 1, "min": 60, "h": 3_600, "d": DAY}
_DURATION = re.compile(rf"(\d+(?:\.\d+)?) ?({'|'.join(_SECONDS)})")


def seconds_of(duration: str) -> float:
    if not (match := _DURATION.fullmatch(duration)):
        raise ValueError(f'{duration!r} is not a duration like "30s", "5min", "2h" or "1d"')
    return float(match[1]) * _SECONDS[match[2]]


def _checked(duration: str) -> str:
    seconds_of(duration)
    return duration


Duration = Annotated[str, AfterValidator(_checked)]
