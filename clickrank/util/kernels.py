"""Compiling a function with Numba. Only modules that hold kernels import this."""

import hashlib
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import event
from numba.extending import register_jitable

from clickrank.util import progress

F = TypeVar("F", bound=Callable[..., Any])
_OPTIONS = {"error_model": "numpy"}
_compiled: set[str] = set()
"""The modules that hold kernels or subroutines."""


class _Compiling(event.Listener):
    """Code that is found on disk sends no such event."""

    def on_start(self, sent: event.Event) -> None:
        progress.compiling.append(sent.data["dispatcher"].__name__.strip("_"))

    def on_end(self, sent: event.Event) -> None:
        progress.compiling.pop()


event.register("numba:compile", _Compiling())


def kernel(function: F) -> F:
    """Compiled at its first call, and kept on disk. It runs without the GIL.

    Dividing by zero gives infinity or NaN, as in NumPy. Each new combination of argument types
    compiles it again, and a read-only or strided array is another type: see `plain_array`.
    """
    # Numba names its cache files by this, and by itself notices changes to one source file only.
    function.__qualname__ += f"-{_source_digest(function.__module__)}"
    options: dict[str, Any] = {"nogil": True, "no_cfunc_wrapper": True, **_OPTIONS}
    _compiled.add(function.__module__)
    try:
        return cast(F, numba.njit(function, cache=True, **options))
    except RuntimeError:  # no folder is writable, so each process compiles for itself
        return cast(F, numba.njit(function, **options))


def subroutine(function: F) -> F:
    """For what only kernels call. It needs no way in from Python, which halves its compile time."""
    _compiled.add(function.__module__)
    return cast(F, register_jitable(**_OPTIONS)(function))


def inner_loop(function: F) -> F:
    """A subroutine that makes no array and returns none.

    It then need not count references to its arrays, which costs more than a lookup does.
    """
    _compiled.add(function.__module__)
    return cast(F, register_jitable(_nrt=False, **_OPTIONS)(function))


def plain_array(values: Any, dtype: Any) -> np.ndarray:
    """The values as a contiguous, writable array, which is copied only if it must be."""
    array = np.ascontiguousarray(values, dtype)
    return array if array.flags.writeable else array.copy()


@cache
def _source_digest(module: str) -> str:
    """Of a module, and of those from which it has imported compiled code."""
    namespace = vars(sys.modules[module])
    others = {getattr(value, "__module__", None) for value in namespace.values()}
    digest = hashlib.sha256(Path(namespace["__file__"]).read_bytes())
    for other in sorted(_compiled.intersection(others) - {module}):
        digest.update(_source_digest(other).encode())
    return digest.hexdigest()[:8]
