"""What a version's live state starts from: a snapshot, or its bundle's history."""

import hashlib
import json
import logging
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import cache
from statistics import median_low
from typing import NamedTuple

from clickrank.activity.live.records import RecordReader
from clickrank.activity.live.snapshots import (
    DamagedSnapshotError,
    Progress,
    SnapshotName,
    Snapshots,
    read_header,
    read_state,
)
from clickrank.activity.memory import BundleMemory
from clickrank.activity.state.handle import ActivityState
from clickrank.traffic.journal import LONG_TIMEOUT, Status
from clickrank.traffic.records import Answer, Reported
from clickrank.traffic.store import Store, decoded

UNDO_EVENTS = 100_000
"""How many of the latest events a late search can still be kept from seeing."""
FEW_RECORDS = 10_000
"""So many are quickly applied."""
MANY_RECORDS = 200_000
"""So many are applied for the sake of a bundle that was trained on newer traffic."""
_VOTERS = 5
_log = logging.getLogger("clickrank")


class Origin(NamedTuple):
    state: ActivityState
    progress: Progress


class Origins:
    """Finds the origin from which a state is soonest up to date, and has lost nothing."""

    def __init__(
        self,
        store: Store,
        snapshots: Snapshots,
        memory: BundleMemory,
        reader: RecordReader,
        version: str,
    ):
        self._store = store
        self._snapshots = snapshots
        self._memory = memory
        self._reader = reader
        self._version = version
        self.layout = _layout(memory, reader.texts)
        self.notes: list[str] = []
        """About snapshots that could not be used."""

    def best(self, status: Status | None) -> Origin:
        """The status is None if the store is down."""
        names = [name for name in self._snapshots.names() if name.layout == self.layout]
        of_version = [name for name in names if name.version == self._version]
        if not status:
            return self._first_whole([*of_version, *names]) or self._from_history(None, 0)

        def is_near(position: int, limit: int) -> bool:
            is_whole = position >= status.dropped_position
            return is_whole and self._store.count_after(position, limit, LONG_TIMEOUT) < limit

        if origin := self._first_whole(
            [n for n in of_version if is_near(n.position, 2 * FEW_RECORDS)]
        ):
            return origin
        if is_near(0, FEW_RECORDS):
            return self._from_history(status, 0)
        history = self._memory.history
        position = self.position_before(history.start, status)
        if is_near(position, FEW_RECORDS) or not (running := self._first_whole(names)):
            return self._from_history(status, position)
        # Training may have seen events that the service has not, and weighs impressions anew.
        ends = running.progress.history_end, history.end
        older, newer = (self.position_before(end, status) for end in ends)
        if newer > older and is_near(position, MANY_RECORDS):
            return self._from_history(status, position)
        return running

    def position_before(self, time: float, status: Status) -> int:
        """A position up to which the journal's records are from before that time."""

        @cache
        def time_at(position: int) -> float:
            return median_low(list(self._times_after(position - 1)) or [time])

        low = 0
        high = status.last_position
        while low < high:
            middle = (low + high + 1) // 2
            entries = self._store.read(middle - 1, 1, LONG_TIMEOUT)
            if entries and time_at(entries[0].position) < time:
                low = entries[0].position
            else:
                high = middle - 1
        return low

    def _times_after(self, position: int) -> Iterator[float]:
        for entry in self._store.read(position, _VOTERS, LONG_TIMEOUT):
            if isinstance(record := decoded(entry), Answer | Reported):
                yield from self._reader.read(record).events["time"][-1:].tolist()

    def _from_history(self, status: Status | None, position: int) -> Origin:
        history = self._memory.history
        state = self._memory.state_at_start(UNDO_EVENTS)
        state.add(self._memory.events(), until=history.end)
        journal = status.identity if status else None
        return Origin(state, Progress(journal=journal, position=position, history_end=history.end))

    def _first_whole(self, names: list[SnapshotName]) -> Origin | None:
        spec = self._memory.features.spec
        for path in map(self._snapshots.path, names):
            try:
                header = read_header(path)
                like = ActivityState.empty(spec).arrays
                arrays = read_state(path, header, like, self._snapshots.is_local)
                return Origin(ActivityState(spec, arrays), header.progress)
            except FileNotFoundError:  # another worker has written a newer one
                continue
            except (DamagedSnapshotError, OSError) as error:
                note = (
                    f"The snapshot {path} is not used, as {error}. Starting from an earlier state."
                )
                if note not in self.notes:
                    _log.warning(note)
                    self.notes.append(note)
        return None


def gap_in(progress: Progress, status: Status) -> str | None:
    """Says so if the journal has dropped traffic that a state at its origin has yet to apply."""
    is_unapplied = progress.position < status.dropped_position or not progress.position
    if not is_unapplied or status.dropped_until <= progress.history_end:
        return None
    return (
        f"The store has dropped traffic up to {_date(status.dropped_until)}, which no snapshot "
        f"holds, and the model's activity ends at {_date(progress.history_end)}. Some of what lies "
        "between is missing from the activity features. Train on a newer log."
    )


def _layout(memory: BundleMemory, texts: list[str]) -> str:
    """A digest of all that decides what a record does to the state, apart from attention.

    The depth of lists counts as attention.
    """
    spec = memory.features.spec
    roles = memory.features.columns
    parts: list[object] = [
        [roles.item, roles.user, roles.session, roles.time, roles.search, spec.query],
        [(name, spec.attributes[name]) for name in spec.logged],
        sorted((name, grade > 0) for name, grade in spec.grades.items()),
        spec.settings.half_lives,
        sorted(spec.settings.skip),
    ]
    if spec.known_events is not None:
        parts += [spec.known_events, sorted(spec.synonyms.items()), spec.adopts_sessions]
    if spec.sampled_visitors:
        parts.append(spec.sampled_visitors)
    if texts:
        parts.append(texts)
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:8]


def _date(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M} UTC"
