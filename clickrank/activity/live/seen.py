"""The events that a follower has seen, by visitor, by search and by time."""

import sqlite3
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from clickrank.activity.context import CONTEXT, lacks_context, searches_of, with_context
from clickrank.activity.events import SHOWN, VISITORS, Arrays, Candidates, Events
from clickrank.activity.live.scratch import Packing, select_in, signed
from clickrank.activity.visitors import SHOWINGS, TOUCHES
from clickrank.util.groups import is_run_start, run_starts

_TABLES = """
create table runs (time real, user, session, search, query, shown, data blob);
create index runs_time on runs (time, user, session, search);
create index runs_user on runs (user, shown, time) where user != 0;
create index runs_session on runs (session, shown, time) where session != 0;
create index runs_search on runs (search) where search != 0;
"""
_KEYS = ("user", "session", "search", "query")


class Seen:
    """A row holds a run of events with one time and visitor, such as the showings of an answer."""

    def __init__(self, db: sqlite3.Connection, packing: Packing[Events]):
        self._db, self._packing = db, packing
        db.executescript(_TABLES)

    def unseen(self, events: Events) -> Events:
        """Those that are not here yet, each once, with the context of their searches."""
        events = self._with_context(events)
        blobs = self._of_moments(events)
        ids = events.ids()
        if not is_run_start(np.sort(ids)).all():
            events = events.distinct()
            events = events.take(np.lexsort([events["search"], events["time"]]))
            ids = events.ids()
        return events.take(~np.isin(ids, self._packing.unpack(blobs).ids())) if blobs else events

    def add(self, events: Events) -> None:
        shown, data, width = (
            events["kind"] == SHOWN,
            self._packing.pack(events),
            self._packing.width,
        )
        starts = run_starts(shown, *(events[name] for name in ("time", *_KEYS)))
        cuts = [*(starts * width).tolist(), len(data)]
        rows = zip(
            events["time"][starts].tolist(),
            *(signed(events[name][starts]) for name in _KEYS),
            shown[starts].tolist(),
            (data[start:end] for start, end in pairwise(cuts)),
            strict=True,
        )
        self._db.executemany("insert into runs values (?, ?, ?, ?, ?, ?, ?)", rows)

    def of_visitors(self, rows: Candidates, delay: float) -> Events:
        """At least the events that the rows' visitors remember. One may come more than once."""
        starts = run_starts(rows["time"], *(rows[scope] for scope in VISITORS))
        cutoffs = (rows["time"][starts] - delay).tolist()
        searches, found = set(signed(rows["search"])) - {0}, dict[int, bytes]()
        for scope in VISITORS:
            for visitor, cutoff in set(zip(signed(rows[scope][starts]), cutoffs, strict=True)):
                if visitor:
                    found.update(self._remembered(scope, visitor, cutoff, searches))
        return self._packing.unpack(found.values())

    def has_searches(self, rows: Candidates) -> bool:
        query = "select 1 from runs where search != 0 and search in ({}) limit 1"
        return any(select_in(self._db, query, list(set(signed(rows["search"])))))

    def erase(self, user: int) -> None:
        query = "delete from runs where user != 0 and user = ?"
        self._db.execute(query, signed(np.array([user], np.uint64)))

    def expire(self, before: float) -> None:
        self._db.execute("delete from runs where time < ?", [before])

    def drop_oldest(self, count: int) -> None:
        oldest = "select rowid from runs order by rowid limit ?"
        self._db.execute(f"delete from runs where rowid in ({oldest})", [count])

    def _with_context(self, events: Events) -> Events:
        if not (lacking := lacks_context(events)).any():
            return events
        query = (
            "select search, time, user, session, query from runs "
            "where search != 0 and search in ({}) and shown"
        )
        searches = searches_of(events)
        if rows := select_in(self._db, query, list(set(signed(events["search"][lacking])))):
            stored = Arrays(
                (name, np.array(own) if name == "time" else np.array(own).view(np.uint64))
                for name, own in zip(("search", "time", *CONTEXT), zip(*rows), strict=True)  # noqa: B905
            )
            searches = Arrays.joined([stored, searches])
        return with_context(events, searches)

    def _of_moments(self, events: Events) -> list[bytes]:
        """The runs that may hold the same events. See `Events.ids`."""
        times, found = events["time"], list[bytes]()
        query = "select 1 from runs where time between ? and ? limit 1"
        if not self._db.execute(query, [float(times.min()), float(times.max())]).fetchall():
            return found
        starts = run_starts(times, *(events[name] for name in _KEYS[:3]))
        ids = (signed(events[name][starts]) for name in _KEYS[:3])
        for time, user, session, search in set(zip(times[starts].tolist(), *ids, strict=True)):
            keys = [user] if user else [0, session] if session else [0, 0, search]
            found += [blob for (blob,) in self._db.execute(_OF_MOMENT[len(keys)], [time, *keys])]
        return found

    def _remembered(
        self, scope: str, visitor: int, cutoff: float, searches: set[int]
    ) -> Iterator[tuple[int, bytes]]:
        """A search never sees its own events, so these do not use up the limit."""
        query = (
            f"select rowid, time, search, data from runs where {scope} != 0 and {scope} = ? "
            "and shown = ? and time < ? and time >= ? order by time desc"
        )
        for shown, limit in enumerate((TOUCHES, SHOWINGS)):
            left, last = limit.events * self._packing.width, cutoff
            found = self._db.execute(query, [visitor, shown, cutoff, cutoff - limit.seconds])
            for row, time, search, data in found:
                if left <= 0 and time < last:
                    break
                left, last = left - (0 if search in searches else len(data)), time
                yield row, data
            found.close()


_OF_MOMENT = [
    " and ".join(["select data from runs indexed by runs_time where time = ?", *equal])
    for equal in ([f"{name} = ?" for name in _KEYS[:n]] for n in range(4))
]
