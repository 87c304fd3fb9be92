"""A hash table from 64-bit keys to whole numbers, in one array that a snapshot can hold."""

import numpy as np

from clickrank.util.kernels import kernel, subroutine

SLOT = np.dtype([("key", np.uint64), ("value", np.int64)])
"""Key 0 marks a free slot. The last slot is not used, except that its value counts the keys."""
MAX_LOAD = 0.75
_HALF = np.uint64(32)


@kernel
def new_index(n_keys: int) -> np.ndarray:
    return np.zeros(2 * n_keys + 2, SLOT)


@subroutine
def find(index: np.ndarray, key: np.uint64) -> int:
    """-1 for a key that is not there."""
    slot = index[_place(index, key)]
    return slot.value if slot.key else -1


@subroutine
def put(index: np.ndarray, key: np.uint64, value: int) -> None:
    """The index must have room."""
    slot = index[_place(index, key)]
    if key and not slot.key:
        slot.key = key
        index[-1].value += 1
    slot.value = value


@subroutine
def _place(index: np.ndarray, key: np.uint64) -> int:
    """The key's slot, or the free one that it would get. Keys are hashes already."""
    size = len(index) - 1
    place = int(np.int64((key >> _HALF) * np.uint64(size) >> _HALF))
    while index[place].key and index[place].key != key:
        place = place + 1 if place + 1 < size else 0
    return place


def with_room(index: np.ndarray, wanted: int, lowest: int = 0) -> np.ndarray:
    """The index, or a new one without the values below `lowest` if `wanted` keys do not fit."""
    if index[-1]["value"] + wanted < MAX_LOAD * (len(index) - 1):
        return index
    return _rebuilt(index, wanted, lowest)


@kernel
def _rebuilt(index: np.ndarray, wanted: int, lowest: int) -> np.ndarray:
    kept = 0
    for slot in index:
        kept += slot.key != 0 and slot.value >= lowest
    rebuilt = new_index(kept + wanted)
    for slot in index:
        if slot.key and slot.value >= lowest:
            put(rebuilt, slot.key, slot.value)
    return rebuilt


@kernel
def index_of(keys: np.ndarray, capacity: int) -> np.ndarray:
    """From each key to the first place at which it stands."""
    index = new_index(capacity)
    for place in range(len(keys) - 1, -1, -1):
        put(index, keys[place], place)
    return index
