"""What a session or a user did before a search, as features of each candidate."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from clickrank.activity.events import NO_KEY, SHOWN, Candidates, Events
from clickrank.activity.index import TimeIndex
from clickrank.data.labels.window import DAY
from clickrank.util.groups import is_run_start
from encoders.columns.hashing import combine
from encoders.columns.levels import distinct, ranges
from encoders.columns.tally import look_up


class LookBack(NamedTuple):
    events: int
    seconds: float


TOUCHES, SHOWINGS = LookBack(100, 30 * DAY), LookBack(200, DAY)
"""A touch is any event but a showing."""
_NAN = np.array([np.nan])


class Window(NamedTuple):
    """The events that some searches can see; `entries` are their indices. See `Recent`."""

    entries: np.ndarray
    group: np.ndarray
    steps: np.ndarray
    sizes: np.ndarray


def windows(events: Events, scope: str, visitors: np.ndarray, cutoffs: np.ndarray) -> list[Window]:
    """Of touches, and of showings. The events must be distinct, and in the order of their ids."""
    found, shown = [], events["kind"] == SHOWN
    for of_kind, limit in ((~shown, TOUCHES), (shown, SHOWINGS)):
        chosen = np.flatnonzero(of_kind & (events[scope] != NO_KEY))
        index = TimeIndex(events[scope][chosen], events["time"][chosen], visitors)
        end = index.before(cutoffs)
        sizes = np.minimum(end - index.before(cutoffs - limit.seconds), limit.events)
        entries, group = ranges(end - sizes, sizes), np.arange(len(sizes)).repeat(sizes)
        found.append(Window(chosen[index.order[entries]], group, end[group] - entries, sizes))
    return found


class Recent(NamedTuple):
    """One entry per list and remembered event: list after list, each from its oldest event on."""

    events: Events
    group: np.ndarray
    steps: np.ndarray
    """1 for the newest."""
    row: np.ndarray
    """The list's candidate with the event's item, or -1."""
    sizes: np.ndarray
    """Per list."""

    @property
    def newest(self) -> np.ndarray:
        """Per list, its newest entry, or -1."""
        return np.where(self.sizes > 0, self.sizes.cumsum() - 1, -1)


class Lists:
    """Finds a list's first row, and its row with an item."""

    def __init__(self, rows: Candidates):
        self.rows = rows
        self.firsts = _first_rows(rows["group"])
        self._pairs, pair = distinct(combine(rows["group"], rows["item"]))
        self._pair_rows = _first_rows(pair)
        self.originals = self._pair_rows[pair]
        """An item that is listed twice has the values of its first row."""

    def row_of(self, groups: np.ndarray, items: np.ndarray) -> np.ndarray:
        """-1 for an item that is not in the list."""
        return look_up(self._pairs, self._pair_rows, combine(groups, items), -1)


class Visits:
    """The candidates of one kind of visitor, beside what each list's visitor did before it."""

    def __init__(self, lists: Lists, events: Events, scope: str, delay: float):
        self._lists, self.rows, self.scope = lists, lists.rows, scope
        self.times = self.rows["time"][lists.firsts]
        seen = windows(events, scope, self.rows[scope][lists.firsts], self.times - delay)
        self.touches, self.showings = (self._recent(events, window) for window in seen)

    def item_features(self, names: Mapping[str, np.uint64]) -> dict[str, np.ndarray]:
        """`names` holds the events that are counted by themselves, with their keys."""
        touches, showings, time = self.touches, self.showings, self.rows["time"]
        touched, shown = self._count(touches), self._count(showings)
        steps = self._latest(touches, touches.steps)
        found = {
            **{f"{n}_count": self._count(touches, key) for n, key in names.items()},
            "touch_count": touched,
            "is_last_touched": steps == 1,
            "steps_since_touch": steps,
            "seconds_since_touch": time - self._latest(touches, touches.events["time"]),
            "shown_count": shown,
            "seconds_since_shown": time - self._latest(showings, showings.events["time"]),
            "passed_over": np.where(touched > 0, 0, shown),
            "all_touches": touches.sizes[self.rows["group"]],
            "seconds_since_any_touch": time - self.of_newest(touches, touches.events["time"]),
        }
        return {f"{self.scope}_{name}": values for name, values in found.items()}

    def silence(self) -> np.ndarray:
        """Per row, the seconds since its visitor's last event."""
        times = (self.of_newest(r, r.events["time"]) for r in (self.touches, self.showings))
        return self.rows["time"] - np.fmax(*times)

    def rank_distance(self, rank: np.ndarray) -> np.ndarray:
        """How far below the last touched item a row is in the engine's order, if that is listed."""
        return rank - self.of_newest(self.touches, or_nan(rank, self.touches.row))

    def of_newest(self, recent: Recent, values: np.ndarray) -> np.ndarray:
        """Per row, the value of its list's newest entry."""
        return or_nan(values, recent.newest)[self.rows["group"]]

    def _recent(self, events: Events, window: Window) -> Recent:
        found = events.take(window.entries)
        row = self._lists.row_of(window.group, found["item"])
        return Recent(found, window.group, window.steps, row, window.sizes)

    def _count(self, recent: Recent, name: np.uint64 | None = None) -> np.ndarray:
        rows = recent.row if name is None else recent.row[recent.events["name"] == name]
        return self._per_row(np.bincount(rows[rows >= 0], minlength=self.rows.size))

    def _latest(self, recent: Recent, values: np.ndarray) -> np.ndarray:
        """Per row, the value of the newest entry about its item."""
        newest = np.full(self.rows.size + 1, -1)
        np.maximum.at(newest, recent.row, np.arange(len(values)))
        return or_nan(values, self._per_row(newest))

    def _per_row(self, values: np.ndarray) -> np.ndarray:
        return values[self._lists.originals]


def or_nan(values: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """The values at the indices, and NaN for -1."""
    return np.concatenate((values, _NAN))[indices]


def _first_rows(codes: np.ndarray) -> np.ndarray:
    """For each code that occurs, in ascending order, its first row."""
    order = codes.argsort(stable=True)
    return order[is_run_start(codes[order])]
