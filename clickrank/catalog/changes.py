"""The latest change to each field of each item, which every process holds in memory."""

import math
import os
import sys
import threading
import time
import weakref
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pydantic_core import from_json, to_json

from clickrank.traffic.journal import LONG_TIMEOUT, SHORT_TIMEOUT, Entry, StoreError
from clickrank.traffic.log import read_item_changes
from clickrank.traffic.records import ItemChange, ItemChanges, arrival
from clickrank.traffic.store import Store, embedded_path, open_store
from clickrank.util.errors import ClickrankError
from clickrank.util.names import canonical
from clickrank.util.notices import Notice
from encoders.columns.hashing import hash_strings

MAX_VALUES = 5_000_000
REMOVED = ""
LISTED = "id"
"""Two fields that say only whether the item is there."""
STORE_URL = "CLICKRANK_STORE"
_SHARED = ".shared"
"""An empty file `FIRST+NAME.shared` says that a model's changes are in another model's store."""
_PAGE = 1_000


class Value(NamedTuple):
    value: Any
    arrival: float


Fields = dict[str, Value]
"""By canonical name. One is never changed, but replaced, so it can be read without a lock."""
Row = tuple[str, str, Any, float]
"""The item's id, the field, its value and its arrival."""


class Changes:
    """It depends on no model. Safe in any thread.

    Of two values of a field, the one that arrived later holds, in whatever order they are read.
    """

    def __init__(self, store: Callable[[], Store]):
        self.items: dict[int, Fields] = {}
        """By the key of the id."""
        self.deleted: dict[int, float] = {}
        """When, for each item whose latest change is its deletion."""
        self.names: dict[str, float] = {}
        """When each field last changed."""
        self.n_values = 0
        self.revision = 0
        """Rises with each new value."""
        self.ids: dict[int, str] = {}
        self.keys: list[int] = []
        """In the order of the items' first changes."""
        self._unstored: set[tuple[int, str]] = set()
        """The items and fields whose values the store may lack."""
        self._store = store
        self._last = self._probe = Entry(0, b"")
        self._lock = threading.Lock()

    def add(self, record: ItemChanges) -> None:
        """Raises StoreError."""
        self._store().put_latest({to_json(row[:2]): to_json(row) for row in rows_of(record)})
        self.catch_up()

    def recover(self, rows: Sequence[Row]) -> None:
        """Values from elsewhere than the store. `mend` gives it those that it lacks."""
        with self._lock:
            self._apply(rows, are_stored=False)

    def would_exceed(self, changes: Sequence[ItemChange]) -> bool:
        """Whether these have more new fields of items than there is room for."""
        room = MAX_VALUES - self.n_values
        if sum(len(change.values) + 1 for change in changes) <= room:
            return False
        known = map(self.items.get, hash_strings([change.id for change in changes]).tolist())
        pairs = zip(changes, known, strict=True)
        new = (set(map(canonical, own.values or [LISTED])) - set(old or ()) for own, old in pairs)
        return sum(map(len, new)) > max(room, 0)

    def catch_up(self, budget: float | None = None) -> None:
        """As `LiveActivity.catch_up`."""
        timeout = LONG_TIMEOUT if budget is None else SHORT_TIMEOUT
        deadline = math.inf if budget is None else time.monotonic() + budget
        while entries := self._store().latest_after(
            position := self._last.position, _PAGE, timeout
        ):
            with self._lock:
                # Another thread may have read them, or started again from the beginning.
                unread = [entry for entry in entries if entry.position > self._last.position]
                if unread and self._last.position >= position:
                    rows = from_json(b"[%s]" % b",".join(entry.data for entry in unread))
                    self._apply(rows, are_stored=True)
                    self._last = unread[-1]
            if len(entries) < _PAGE and self._last.position >= position:
                return
            if time.monotonic() > deadline:
                raise StoreError("This process has not read all changes to items yet.")

    def read_again(self) -> None:
        """For a store that may have lost anything, and may number its entries anew."""
        with self._lock:
            self._last = self._probe = Entry(0, b"")
            self._unstored = {(key, name) for key, fields in self.items.items() for name in fields}

    def mend(self) -> None:
        """Catches up, and gives the store what it has lost or never got. Raises StoreError.

        Only one thread may call it.
        """
        # Requests read on past a loss, so the place that the last call had reached is probed too.
        probes = {self._probe, self._last}
        self._probe = self._last
        if any(map(self._is_lost, probes)):
            self.read_again()
        self.catch_up()
        if not self._unstored:
            return
        with self._lock:
            unstored = list(self._unstored)
        for rows in self._pages(unstored):
            # With its arrival in the key, a value replaces no newer one that comes meanwhile.
            values = {to_json([id, name, when]): (id, name, v, when) for id, name, v, when in rows}
            self._store().put_latest({key: to_json(row) for key, row in values.items()})
        self.catch_up()

    def pages(self) -> Iterator[list[Row]]:
        """All values."""
        items = self.items.copy()
        return self._pages((key, name) for key, fields in items.items() for name in fields)

    def of_items(self, ids: Collection[str]) -> list[Row]:
        """Their latest values."""
        known = zip(ids, map(self.items.get, hash_strings(list(ids)).tolist()), strict=True)
        return [(id, name, *fields[name]) for id, fields in known if fields for name in fields]

    def latest_arrival(self, keys: np.ndarray) -> float:
        """Of any change to these items."""
        changed = filter(None, map(self.items.get, keys.tolist() if self.items else ()))
        return max((own.arrival for fields in changed for own in fields.values()), default=0.0)

    def _apply(self, rows: Sequence[Row], are_stored: bool) -> None:
        keys = hash_strings([row[0] for row in rows]).tolist()
        for key, (id, name, value, when) in zip(keys, rows, strict=True):
            before = self.items.get(key, {})
            name = sys.intern(name)
            known = before[name].arrival if name in before else -math.inf
            if are_stored and when >= known:
                self._unstored.discard((key, name))
            elif are_stored or when > known:
                self._unstored.add((key, name))
            if when <= known:
                continue
            fields = before | {name: Value(value, when)}
            self.ids.setdefault(key, id)
            self.items[key] = fields
            if not before:
                self.keys.append(key)
            if removal := fields.get(REMOVED):
                if any(field.arrival > removal.arrival for field in fields.values()):
                    self.deleted.pop(key, None)
                else:
                    self.deleted[key] = removal.arrival
            self.names[name] = max(when, self.names.get(name, when))
            self.n_values += len(fields) - len(before)
            self.revision += 1

    def _is_lost(self, entry: Entry) -> bool:
        """Whether the store has it no longer, and no later value has taken its place."""
        if not entry.position:
            return False
        if self._store().latest_after(entry.position - 1, 1, LONG_TIMEOUT) == [entry]:
            return False
        self.catch_up()
        id, name, _, when = from_json(entry.data)
        key = int(hash_strings([id])[0])
        return self.items[key][name].arrival <= when or (key, name) in self._unstored

    def _pages(self, wanted: Iterable[tuple[int, str]]) -> Iterator[list[Row]]:
        rows = ((self.ids[key], name, *self.items[key][name]) for key, name in wanted)
        while page := list(islice(rows, _PAGE)):
            yield page


def rows_of(record: ItemChanges) -> list[Row]:
    """Of several values of a field, the last."""
    values: dict[tuple[str, str], Any] = {}
    for change in record.items:
        fields = {canonical(name): value for name, value in change.values.items()}
        fields = {REMOVED: True} if change.is_removal else fields or {LISTED: True}
        values |= {(change.id, name): value for name, value in fields.items()}
    when = arrival(record)
    return [(id, name, value, when) for (id, name), value in values.items()]


def logged_changes(folders: Sequence[Path], ids: Collection[str] | None = None) -> list[Row]:
    """All that the service's log has, or only those to these items."""
    records = (record for folder in folders for record in read_item_changes(folder))
    return [row for record in records for row in rows_of(record) if ids is None or row[0] in ids]


class PastChanges(Changes):
    """As they stood at a past time, which only moves forward. It has no store."""

    def __init__(self, rows: Iterable[Row]):
        super().__init__(self._no_store)
        self._later = sorted(rows, key=itemgetter(3))

    def move_to(self, time: float) -> None:
        if count := bisect_right(self._later, time, key=itemgetter(3)):
            self.recover(self._later[:count])
            del self._later[:count]

    def _no_store(self) -> Store:
        raise StoreError("A replay has no store.")


class ServedChanges(Changes):
    """Those that a model's service has taken in, for a program beside it. It only reads."""

    def __init__(self, workdir: Path, model: str):
        super().__init__(lambda: self._opened)
        self._workdir = workdir
        self._model = model
        self._opened: Store
        self._opened_for: object = None
        self._journal: str | None = None

    def __reduce__(self) -> tuple[type, tuple[Path, str]]:
        """A copy in another process reads for itself."""
        return type(self), (self._workdir, self._model)

    def refresh(self) -> list[Notice]:
        """After a failure, the changes that were read before still hold."""
        try:
            if not self._open():
                return []
            journal = self._store().status(LONG_TIMEOUT).identity
            if journal != self._journal or self._is_lost(self._last):
                self.read_again()
                self._journal = journal
            self.catch_up()
        except (StoreError, ClickrankError, OSError) as error:
            sentence = f"The changes to items since they were last read are left out. {error}"
            return [Notice("store_failed", sentence)]
        return []

    def _open(self) -> bool:
        """Whether there is a store. The service may make it at any time."""
        folder = store_folder(self._workdir)
        markers = _markers(folder, self._model)
        name = markers[0].name.removesuffix(f"+{self._model}{_SHARED}") if markers else self._model
        url = os.environ.get(STORE_URL)
        if not url and not embedded_path(folder, name).exists():
            return False
        wanted = url, name, os.getpid()  # a connection must not cross a fork
        if wanted != self._opened_for:
            self._opened = open_store(url, folder, name)
            self._opened_for = wanted
            weakref.finalize(self, self._opened.close)
        return True


def store_folder(workdir: Path) -> Path:
    return workdir / "store"


def note_store(folder: Path, model: str, store: str) -> None:
    """For `ServedChanges`: a service of several models has one store, under the first's name."""
    wanted = folder / f"{store}+{model}{_SHARED}"
    with suppress(OSError):  # a replica's workdir may be read-only
        for marker in set(_markers(folder, model)) - {wanted}:
            marker.unlink(missing_ok=True)
        if store != model:
            folder.mkdir(exist_ok=True)
            wanted.touch()


def _markers(folder: Path, model: str) -> list[Path]:
    paths = folder.iterdir() if folder.is_dir() else ()
    return [path for path in paths if path.name.endswith(f"+{model}{_SHARED}")]
