"""Burying, caps and pins, which come last and so decide where an item is shown."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from clickrank.serving.rules.effects import Cap, Effects


class Parts(NamedTuple):
    """The rows of a list, by what the rules leave to the ranker. Each is in the ranker's order."""

    free: np.ndarray
    buried: list[int]
    pinned: list[int]


class Placed(NamedTuple):
    rows: list[int]
    capped: dict[int, str]
    """The rows that a cap held back, or would have one position higher; and its name."""


def parts_of(order: np.ndarray, effects: Effects) -> Parts:
    """The order has no hidden row."""
    order = effects.boosted(order)
    own = effects.rows
    fixed = {row for row, effect in enumerate(own) if effect.pin or effect.is_buried}
    if not fixed:
        return Parts(order, [], [])
    rows = order.tolist()
    return Parts(
        np.array([row for row in rows if row not in fixed], np.intp),
        [row for row in rows if own[row].is_buried],
        [row for row in rows if own[row].pin],
    )


def place(parts: Parts, effects: Effects) -> Placed:
    """Pinned rows get their positions, and the free ones fill the rest before the buried do."""
    size = len(parts.free) + len(parts.buried) + len(parts.pinned)
    pins = _pinned_positions(parts.pinned, effects, size)
    waiting = parts.free.tolist()
    capped: dict[int, str] = {}
    if effects.caps:
        waiting = _within_caps(waiting, pins, effects.caps, capped)
    rows = waiting + parts.buried
    for index in sorted(pins):
        rows.insert(index, pins[index])
    return Placed(rows, capped)


def scores_by_rules(scores: np.ndarray, effects: Effects) -> np.ndarray:
    """One list's scores, dealt out again so that they sort as the rules want. None is hidden."""
    order = (-scores).argsort(kind="stable")
    rows = place(parts_of(order, effects), effects).rows
    if rows == order.tolist():
        return scores
    found = np.empty(len(scores))
    found[rows] = _falling(scores[order])
    return found


def _falling(scores: np.ndarray) -> np.ndarray:
    """Scores in descending order, with their ties broken by a hair."""
    scores = scores.astype(np.float64)
    for place in np.flatnonzero(scores[1:] >= scores[:-1]).tolist():
        scores[place + 1] = np.nextafter(scores[place], -np.inf)
    return scores


def _pinned_positions(pinned: list[int], effects: Effects, size: int) -> dict[int, int]:
    """From an index to its row. A taken position gives way to the next free one."""
    taken: dict[int, int] = {}
    # A stable sort keeps the ranker's order among the rows of one rule.
    for row in sorted(pinned, key=lambda row: (effects.rows[row].pin or (0, 0))[1]):
        wanted = min((effects.rows[row].pin or (1, 0))[0], size) - 1
        choices = (*range(wanted, size), *range(wanted - 1, -1, -1))
        taken[next(index for index in choices if index not in taken)] = row
    return taken


def _within_caps(
    waiting: list[int], pins: dict[int, int], caps: Sequence[Cap], capped: dict[int, str]
) -> list[int]:
    """Each position takes the first row that breaks no cap, or else the first row."""
    counts = [
        Counter[Any](cap.groups[row] for i, row in pins.items() if i < cap.within) for cap in caps
    ]
    waiting = list(waiting)
    rows = []
    index = 0
    start = 0  # the rows before it are known to break a cap

    def broken_cap(row: int, index: int) -> str | None:
        for cap, own in zip(caps, counts, strict=True):
            group = cap.groups[row]
            if index < cap.within and group is not None and own[group] >= cap.most:
                return cap.name
        return None

    last = max(cap.within for cap in caps)
    while waiting and index < last:
        if any(index == cap.within for cap in caps):
            start = 0
        if index not in pins:
            while start < len(waiting) and (name := broken_cap(waiting[start], index)):
                capped[waiting[start]] = name
                start += 1
            if start < len(waiting):
                row = waiting.pop(start)
            else:
                row = waiting.pop(0)
                start -= 1
            rows.append(row)
            for cap, own in zip(caps, counts, strict=True):
                own[cap.groups[row]] += 1
        index += 1
    # Chance may have put the next row just below the window, and must not decide if it counts.
    for row in waiting[start : start + 1]:
        if name := broken_cap(row, index - 1):
            capped[row] = name
    return rows + waiting
