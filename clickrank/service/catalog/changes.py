"""The latest change to each field of each item, which every process holds in memory."""

import math
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from pydantic_core import from_json, to_json

from clickrank.traffic.journal import LONG_TIMEOUT, SHORT_TIMEOUT, Entry, StoreError
from clickrank.traffic.records import ItemChange, ItemChanges
from clickrank.traffic.rows import arrival
from clickrank.traffic.store import Store
from clickrank.util.keys import text_keys
from clickrank.util.names import canonical

MAX_VALUES = 5_000_000
REMOVED = ""
LISTED = "id"
"""Two fields that say only whether the item is there."""
_PAGE = 1_000


class Value(NamedTuple):
    value: Any
    arrival: float


Fields = dict[str, Value]
"""By canonical name. One is never changed, but replaced, so it can be read without a lock."""


class Changes:
    """It depends on no model. Safe in any thread."""

    def __init__(self, store: Callable[[], Store]):
        self.items: dict[int, Fields] = {}
        """By the key of the id."""
        self.names: set[str] = set()
        self.n_values = 0
        self._ids: dict[int, str] = {}
        self._store = store
        self._position = 0
        self._lock = threading.Lock()

    def add(self, record: ItemChanges) -> None:
        """Raises StoreError."""
        when = arrival(record)
        values: dict[bytes, bytes] = {}
        for change in record.items:
            fields = {canonical(name): value for name, value in change.values.items()}
            for name, value in (
                {REMOVED: True} if change.is_removal else fields or {LISTED: True}
            ).items():
                key, data = _encoded(change.id, name, Value(value, when))
                values.pop(key, None)  # the order counts, since a removal voids what came before
                values[key] = data
        self._store().put_latest(values)
        self.catch_up()

    def would_exceed(self, changes: Sequence[ItemChange]) -> bool:
        """Whether these have more new fields of items than there is room for."""
        room = MAX_VALUES - self.n_values
        if sum(len(change.values) + 1 for change in changes) <= room:
            return False
        known = map(self.items.get, text_keys([change.id for change in changes]).tolist())
        pairs = zip(changes, known, strict=True)
        new = (set(map(canonical, own.values or [LISTED])) - set(old or ()) for own, old in pairs)
        return sum(map(len, new)) > max(room, 0)

    def catch_up(self, budget: float | None = None) -> None:
        """As `LiveActivity.catch_up`."""
        timeout = LONG_TIMEOUT if budget is None else SHORT_TIMEOUT
        deadline = math.inf if budget is None else time.monotonic() + budget
        while entries := self._store().latest_after(self._position, _PAGE, timeout):
            with self._lock:
                self._apply([entry for entry in entries if entry.position > self._position])
            if len(entries) < _PAGE:
                return
            if time.monotonic() > deadline:
                raise StoreError("This process has not read all changes to items yet.")

    def restore(self) -> None:
        """Into a store that has lost them. Raises StoreError."""
        with self._lock:
            self._position = 0
        self.catch_up()
        self._store().put_latest(dict(self._all_encoded()))

    def _apply(self, entries: list[Entry]) -> None:
        if not entries:
            return
        rows = from_json(b"[%s]" % b",".join(entry.data for entry in entries))
        keys = text_keys([row[0] for row in rows]).tolist()
        for key, (id, name, value, when) in zip(keys, rows, strict=True):
            before = self.items.get(key, {})
            name = sys.intern(name)
            fields = {} if name == REMOVED else dict(before)
            fields[name] = Value(value, when)
            self.items[key] = fields
            self._ids.setdefault(key, id)
            self.names.add(name)
            self.n_values += len(fields) - len(before)
        self._position = entries[-1].position

    def _all_encoded(self) -> Iterator[tuple[bytes, bytes]]:
        for key, fields in list(self.items.items()):
            yield from (_encoded(self._ids[key], name, value) for name, value in fields.items())

    def latest_arrival(self, keys: np.ndarray) -> float:
        """Of any change to these items."""
        changed = filter(None, map(self.items.get, keys.tolist() if self.items else ()))
        return max((own.arrival for fields in changed for own in fields.values()), default=0.0)


def _encoded(id: str, name: str, value: Value) -> tuple[bytes, bytes]:
    """The key and the value in the store."""
    return to_json([id, name]), to_json([id, name, *value])
