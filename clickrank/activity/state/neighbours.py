"""How close a candidate is to what its visitor touched, by the other visitors that they share.

Each item keeps the visitors with the highest hashes among those who touched it. All items so
sample the same visitors, and the order in which events arrive makes no difference.
"""

import numpy as np

from clickrank.activity.state.packed import SESSION, USER, Struct, find, new_index, put
from clickrank.util.kernels import subroutine

MAX_TOUCHED = 30
"""So many of the visitor's latest items count."""
DROPPED_BITS = np.uint64(12)  # the rest of a key fits a float exactly


@subroutine
def sample(visitors: np.ndarray, key: np.uint64) -> None:
    """A free place holds 0."""
    visitor = np.float64(key >> DROPPED_BITS)
    lowest = 0
    for place in range(len(visitors)):
        if visitors[place] == visitor:
            return
        if visitors[place] < visitors[lowest]:
            lowest = place
    visitors[lowest] = max(visitors[lowest], visitor)


@subroutine
def latest_items(touches: np.ndarray) -> np.ndarray:
    """The keys of the distinct ones, the newest first."""
    seen = new_index(MAX_TOUCHED)
    items = np.empty(MAX_TOUCHED, np.uint64)
    size = 0
    for touch in touches:
        if size < MAX_TOUCHED and find(seen, touch.item) < 0:
            put(seen, touch.item, size)
            items[size] = touch.item
            size += 1
    return items[:size]


@subroutine
def neighbour_features(
    touched: np.ndarray,
    listed: np.ndarray,
    start: int,
    search: Struct,
    out: np.ndarray,
    feature: int,
) -> int:
    """From the counters of the touched items and of the candidates, whose samples begin at `start`.

    Another visitor is the more similar, the more and the rarer items both have touched.
    """
    room = len(touched) * (touched.shape[1] - start)
    place_of = new_index(room)
    similarity = np.zeros(room)
    n_of_last = 0  # the visitors of the last touched item get the first places
    for step in range(len(touched)):
        size = 0
        for column in range(start, touched.shape[1]):
            size += _other(touched[step, column], search) != 0
        for column in range(start, touched.shape[1]):
            key = _other(touched[step, column], search)
            if key:
                if find(place_of, key) < 0:
                    put(place_of, key, place_of[-1].value)
                similarity[find(place_of, key)] += 1 / np.sqrt(size + 1)
        n_of_last += size * (step == 0)

    for number, row in enumerate(range(search.start, search.end)):
        size = 0
        total = 0.0
        with_last = 0
        for column in range(start, listed.shape[1] if len(touched) else 0):
            key = _other(listed[number, column], search)
            if key:
                size += 1
                place = find(place_of, key)
                total += similarity[place] if place >= 0 else 0
                with_last += place >= 0 and place < n_of_last
        out[feature, row] = total / (size + 2)
        out[feature + 1, row] = total / np.sqrt(size + 2)
        out[feature + 2, row] = with_last / np.sqrt((size + 2) * (n_of_last + 2))
    return feature + 3


@subroutine
def _other(visitor: float, search: Struct) -> np.uint64:
    """The key of a sampled visitor, or 0 for a free place and for the search's own."""
    short = np.uint64(visitor)
    for scope in (SESSION, USER):
        if short == search.owners[scope] >> DROPPED_BITS:
            return np.uint64(0)
    return short << DROPPED_BITS
