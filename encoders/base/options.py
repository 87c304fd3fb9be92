"""An encoder's options: each is declared once, with its default and the values that it takes."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, is_dataclass
from functools import partial
from typing import Any, TypeVar, dataclass_transform

import numpy as np

T = TypeVar("T")


@dataclass_transform(eq_default=False)
def with_options(kind: type[T]) -> type[T]:
    """Makes the annotated attributes the arguments of `__init__`, which only stores them."""
    return dataclass(kind, eq=False, repr=False)


def at_least(minimum: float, default: float | None) -> Any:
    return field(default=default, metadata={"check": partial(require_at_least, minimum=minimum)})


def one_of(choices: Sequence[Any], default: str | None) -> Any:
    return field(default=default, metadata={"check": partial(require_choice, choices=choices)})


def some_of(choices: Sequence[Any], default: Sequence[str]) -> Any:
    return field(default=default, metadata={"check": partial(require_choices, choices=choices)})


def check_options(encoder: object) -> None:
    for option in fields(encoder) if is_dataclass(encoder) else ():
        value = getattr(encoder, option.name)
        if option.metadata and not (value is None and option.default is None):
            option.metadata["check"](option.name, value)


def require_choice(option: str, value: Any, choices: Sequence[Any]) -> None:
    if value not in choices:
        raise ValueError(f"{option} must be one of {', '.join(map(str, choices))}; got {value!r}.")


def require_at_least(option: str, value: Any, minimum: float) -> None:
    """If `minimum` is an integer, the value must be one too."""
    kinds = (int, np.integer) if isinstance(minimum, int) else (int, float, np.number)
    if not isinstance(value, kinds) or not value >= minimum:
        noun = "a whole number" if isinstance(minimum, int) else "a number"
        raise ValueError(f"{option} must be {noun} of at least {minimum:g}; got {value!r}.")


def require_choices(option: str, values: Any, choices: Sequence[Any]) -> None:
    if isinstance(values, str) or not len(values):
        raise ValueError(f"{option} must be a list of some of {', '.join(choices)}.")
    for value in values:
        require_choice(f"each of {option}", value, choices)
