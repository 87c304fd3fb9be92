"""A follower's private database, and arrays as its blobs."""

import sqlite3
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Generic, TypeVar

import numpy as np

from clickrank.activity.events import Arrays

A = TypeVar("A", bound=Arrays)
_MAX_PARAMETERS = 900


def open_scratch() -> sqlite3.Connection:
    """SQLite unlinks the temporary file at once, so not even a kill leaves it behind."""
    db = sqlite3.connect("", check_same_thread=False)
    db.executescript(
        "pragma journal_mode = memory; pragma synchronous = off; pragma cache_size = -16000"
    )
    return db


def select_in(db: sqlite3.Connection, query: str, values: Sequence[Any]) -> list[Any]:
    """The rows of a query in which `{}` stands for the list of values."""
    found = []
    for start in range(0, len(values), _MAX_PARAMETERS):
        some = values[start : start + _MAX_PARAMETERS]
        found += db.execute(query.format(",".join("?" * len(some))), some).fetchall()
    return found


def signed(keys: np.ndarray) -> list[int]:
    """SQLite's integers have a sign."""
    return keys.view(np.int64).tolist()


class Packing(Generic[A]):
    """Rows of arrays as bytes, which can be cut and joined at multiples of `width`."""

    def __init__(self, like: A):
        self._type = type(like)
        self._dtype = np.dtype([(name, values.dtype) for name, values in like.items()])
        self._names, self.width = list(like), self._dtype.itemsize

    def pack(self, rows: A) -> bytes:
        packed = np.empty(rows.size, self._dtype)
        for name in self._names:
            packed[name] = rows[name]
        return packed.tobytes()

    def unpack(
        self, blobs: Iterable[bytes], where: Callable[[np.ndarray], np.ndarray] | None = None
    ) -> A:
        packed = np.frombuffer(b"".join(blobs), self._dtype)
        if where:
            packed = packed.take(np.flatnonzero(where(packed)))
        return self._type({name: packed[name].copy() for name in self._names})
