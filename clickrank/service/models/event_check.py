"""Which posted rows are events that can be used, and what the caller should know of them."""

import difflib
import math
import time
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import islice
from operator import attrgetter
from typing import Any

import numpy as np
from pydantic_core import PydanticSerializationError, to_json

from clickrank.activity.events import UNKNOWN
from clickrank.activity.live.records import IMPLAUSIBLE_SECONDS
from clickrank.events.event import ALIASES, Event
from clickrank.io.values.scalars import seconds
from clickrank.ranking.activity import about_unknown_events
from clickrank.ranking.audit import spellings_of
from clickrank.ranking.ranker import Ranker
from clickrank.util.keys import text_keys
from clickrank.util.names import canonical, listing
from clickrank.util.notices import Notice
from encoders.columns.sums import look_up

AHEAD_SECONDS = 5
_CHECKED_IDS = 8
"""Of a call's unknown ids, for another spelling."""
Values = dict[str, list[Any]]


def malformed(rows: Sequence[Any]) -> dict[int, str]:
    """By index, why a row cannot be an event of any model."""
    are_json = is_json(rows)
    found = {}
    for index, row in enumerate(rows):
        if not isinstance(row, dict) or not row:
            found[index] = "An event is a JSON object with at least an item and the event's name."
        elif not are_json and not is_json([row]):
            found[index] = "It holds invalid Unicode, or is nested too deeply."
    return found


class EventCheck:
    """Of one version, which knows the log's column names."""

    def __init__(self, ranker: Ranker):
        bundle = ranker.bundle
        self._names = ranker.event_names
        self._roles = roles = bundle.columns
        self._schema = bundle.schema
        self._spec = bundle.activity.spec if bundle.activity else None
        self._needed = [roles.item, self._names.event]
        others = filter(None, [roles.user, roles.session, roles.time])
        self._ids = list(dict.fromkeys([*self._needed, *roles.search, *others]))
        aliases = [name for names in ALIASES.values() for name in names]
        self._fields = {*ranker.reader.logged, *self._names.known, *aliases}
        self._known = _known_keys(ranker)
        self._meant = lru_cache(1_024)(self._nearest_field)
        self._respelled = lru_cache(10_000)(self._known_spelling)

    def check(
        self, rows: Sequence[Any], is_clock_ahead: bool
    ) -> tuple[dict[int, str], list[Notice]]:
        """By index, why a row cannot be used; and warnings about the others.

        `is_clock_ahead` says that most of the traffic is dated ahead, as in a simulation.
        """
        faults = malformed(rows)
        indices = [index for index in range(len(rows)) if index not in faults]
        events = self._names.read(rows[index] for index in indices)
        values = {name: [event.fields.get(name) for event in events] for name in self._ids}
        times = self._times(values)
        for place, reason in self._faults(values, times):
            faults.setdefault(indices[place], reason)
        kept = [place for place, index in enumerate(indices) if index not in faults]
        usable = [events[place] for place in kept]
        warnings = [
            *self._about_fields([event.fields for event in events]),
            *self._about_ids(usable),
            *self._about_names(usable),
            *self._about_times(times[kept], is_clock_ahead),
        ]
        return dict(sorted(faults.items())), warnings

    def _times(self, values: Values) -> np.ndarray:
        """NaN for a value that is no time, and the present where there is none."""
        found = np.full(len(values[self._roles.item]), time.time())
        if name := self._roles.time:
            given = {place: own for place, own in enumerate(values[name]) if own not in (None, "")}
            found[list(given)] = seconds(list(given.values()), name, self._schema)
        return found

    def _faults(self, values: Values, times: np.ndarray) -> Iterator[tuple[int, str]]:
        for name, own in values.items():
            if {list, bool}.intersection(map(type, own)):
                reason = f"{name!r} must be a text or a number."
                yield from ((at, reason) for at, v in enumerate(own) if isinstance(v, list | bool))
        for name in self._needed:
            label = " or ".join(map(repr, self._accepted(name)))
            for place, value in enumerate(values[name]):
                if value is None or value != value or (type(value) is str and not value.strip()):
                    yield place, f"It has no {label}."
        name = self._roles.time or ""
        for place in np.flatnonzero(np.isnan(times)).tolist():
            yield place, f"{name!r} is not a time: {listing([repr(values[name][place])])}."

    def _accepted(self, name: str) -> list[str]:
        is_list = name == self._roles.item and self._roles.chosen
        return [*self._roles.chosen, "item_id"] if is_list else [name]

    def _about_fields(self, events: list[dict[str, Any]]) -> Iterator[Notice]:
        """Events may carry any field, so only one that looks like a missing column is named."""
        found = {}
        for event in {tuple(event): event for event in events}.values():
            for name in event.keys() - self._fields:
                if (meant := self._meant(name[:120])) and event.get(meant) is None:
                    found[name] = meant
        for name, meant in islice(sorted(found.items()), 10):
            text = f"The field {listing([repr(name)])} has no effect. Did you mean {meant!r}?"
            yield Notice("unknown_field", text, name)

    def _nearest_field(self, name: str) -> str | None:
        wanted = [*self._ids, *filter(None, [self._roles.position])]
        plain = {canonical(column).replace("_", ""): column for column in wanted}
        # Of a nested field, the end may say what it is.
        for part in (name, name.rpartition(".")[2]):
            given = canonical(part).replace("_", "").replace(".", "")
            near = difflib.get_close_matches(given, plain, n=1, cutoff=0.8)
            near += [column for column in plain if len(given) > 3 and column.startswith(given)]
            if near:
                return plain[near[0]]
        return None

    def _about_ids(self, events: list[Event]) -> Iterator[Notice]:
        for role, known in self._known.items():
            name = getattr(self._roles, role)
            ids = list(filter(None, dict.fromkeys(map(attrgetter(role), events))))
            keys = text_keys(ids)
            unknown = [
                ids[place] for place in np.flatnonzero(look_up(known, known, keys, 0) != keys)
            ]
            # Only a number loses its zeros on the way, so those come first.
            for id in sorted(unknown, key=str.isdigit, reverse=True)[:_CHECKED_IDS]:
                if spelling := self._respelled(role, id[:120]):
                    text = f"The model knows {spelling!r} in {name!r}, but not {id!r}."
                    yield Notice("other_spelling", text, role)
                    break

    def _known_spelling(self, role: str, id: str) -> str | None:
        spellings = spellings_of(id)
        keys = text_keys(spellings)
        is_known = look_up(self._known[role], self._known[role], keys, 0) == keys
        return spellings[is_known.argmax()] if is_known.any() else None

    def _about_names(self, events: list[Event]) -> Iterator[Notice]:
        if not (spec := self._spec):
            return
        given = {(event.meaning, bool(event.search)) for event in events}
        if unknown := {each[0].name for each in given if spec.kind_of(*each) == UNKNOWN}:
            yield about_unknown_events(sorted(unknown), spec)

    def _about_times(self, times: np.ndarray, is_clock_ahead: bool) -> Iterator[Notice]:
        ahead = times[times > time.time() + AHEAD_SECONDS] - time.time()
        if len(ahead) and not is_clock_ahead:
            yield Notice(
                "ahead",
                f"Events dated ahead of the service's clock count only from their time: "
                f"{len(ahead):,}, by up to {_duration(ahead.max())}. Check {self._roles.time!r} "
                "and its time zone, or leave it out.",
            )
        oldest = self._spec.end - IMPLAUSIBLE_SECONDS if self._spec else -math.inf
        if n_old := np.count_nonzero(times <= oldest):
            text = f"Events dated over ten years before the model's log have no effect: {n_old:,}."
            yield Notice("too_old", text)


def _known_keys(ranker: Ranker) -> dict[str, np.ndarray]:
    """By role, of the items and users that the bundle has, ascending."""
    bundle = ranker.bundle
    found = {}
    for role in ("item", "user"):
        if name := getattr(bundle.columns, role):
            keys = [ranker.known_ids.keys(name)]
            if bundle.activity:
                keys.append(bundle.activity.history.events[role])
            found[role] = np.unique(np.concatenate(keys))
    return found


def _duration(total: float) -> str:
    for unit, size in (("days", 86_400), ("hours", 3_600), ("minutes", 60)):
        if total >= 2 * size:
            return f"{total / size:,.0f} {unit}"
    return f"{total:.0f} s"


def is_json(rows: Sequence[Any]) -> bool:
    try:
        to_json([rows])  # as deep as they lie in a record
    except PydanticSerializationError:
        return False
    return True
