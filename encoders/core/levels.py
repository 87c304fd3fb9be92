"""A categorical column, a list column or a cross of them, as integer codes and stable keys."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from encoders.core.arrays import decoded, is_list, list_lengths, to_text
from encoders.core.hashing import combine, hash_text, scramble

MISSING_NAME = "(missing)"
_REDUCERS = {"mean": np.add, "sum": np.add, "min": np.minimum, "max": np.maximum}
AGGREGATES = tuple(_REDUCERS)


@dataclass(frozen=True)
class Levels:
    """Which levels each row has. A row has at least one: missing is a level too.

    An *entry* is one (row, level) pair. Without lists, entries and rows are the same thing.
    """

    keys: np.ndarray
    """One stable key per level, ascending. Some may have no entry."""
    codes: np.ndarray
    """For each entry, its level's index in `keys`."""
    sizes: np.ndarray | None
    """For lists, the number of entries in each row."""
    names: Callable[[np.ndarray], list[str]]
    """Readable names for some codes. Built on demand, since crosses have millions."""

    @property
    def n_rows(self) -> int:
        return len(self.codes if self.sizes is None else self.sizes)

    @cached_property
    def offsets(self) -> np.ndarray:
        """Where each row's entries start, and where the last row's end."""
        if self.sizes is None:
            return np.arange(self.n_rows + 1)
        return np.concatenate(([0], np.cumsum(self.sizes)))

    def spread(self, per_row: np.ndarray) -> np.ndarray:
        """Row values repeated for each of the row's entries."""
        return per_row if self.sizes is None else np.repeat(per_row, self.sizes, axis=0)

    def gather(self, per_entry: np.ndarray, how: str = "mean") -> np.ndarray:
        """Entry values aggregated to one per row."""
        if self.sizes is None:
            return per_entry
        reduced = _REDUCERS[how].reduceat(per_entry, self.offsets[:-1])
        return reduced / self.sizes if how == "mean" else reduced

    def gather_known(self, per_entry: np.ndarray) -> np.ndarray:
        """The mean of each row's entry values that are not NaN."""
        if self.sizes is None:
            return per_entry
        known = ~np.isnan(per_entry)
        with np.errstate(invalid="ignore"):
            return self.gather(np.where(known, per_entry, 0)) / self.gather(known.astype(float))

    def as_column(self, per_level: pa.Array) -> pa.Array:
        """A category, or a list of them, from one text per level."""
        values = per_level.take(self.codes)
        return values if self.sizes is None else pa.ListArray.from_arrays(self.offsets, values)

    def take(self, rows: np.ndarray) -> "Levels":
        sizes = None if self.sizes is None else self.sizes[rows]
        entries = rows if sizes is None else ranges(self.offsets[:-1][rows], sizes)
        used, codes = np.unique(self.codes[entries], return_inverse=True)
        return Levels(self.keys[used], codes, sizes, lambda selected: self.names(used[selected]))

    def row_keys(self) -> np.ndarray:
        """One key per row; a list counts as a set."""
        if self.sizes is None:
            return self.keys[self.codes]
        return self.gather(scramble(self.keys)[self.codes], "sum")

    def cross(self, other: "Levels") -> "Levels":
        """Every pair of a row's levels here with its levels in `other`."""
        sizes: np.ndarray | None
        if self.sizes is None or other.sizes is None:
            left, right = other.spread(self.codes), self.spread(other.codes)
            sizes = other.sizes if self.sizes is None else self.sizes
        else:
            sizes = self.sizes * other.sizes
            repeats = self.spread(other.sizes)
            left = np.repeat(self.codes, repeats)
            right = other.codes[ranges(self.spread(other.offsets[:-1]), repeats)]
        width = len(other.keys)
        if len(self.keys) * width > 4 * len(left):
            keys, codes = np.unique(
                combine(self.keys[left], other.keys[right]), return_inverse=True
            )
        else:  # few enough pairs to count them, which saves sorting the entries
            pairs = left * width + right
            code_of = np.bincount(pairs, minlength=len(self.keys) * width)
            present = np.flatnonzero(code_of)
            hashed = combine(self.keys[present // width], other.keys[present % width])
            keys, code_of[present] = np.unique(hashed, return_inverse=True)
            codes = code_of.take(pairs)

        def names(selected: np.ndarray) -> list[str]:
            example = np.empty(len(keys), np.intp)
            example[codes] = np.arange(len(codes))
            entries = example[selected]
            pairs = zip(self.names(left[entries]), other.names(right[entries]), strict=True)
            return [f"{a} × {b}" for a, b in pairs]

        return Levels(keys, codes, sizes, names)


def levels_of(array: pa.Array) -> Levels:
    if is_list(array.type):
        return _list_levels(array)
    if not pa.types.is_dictionary(array.type) or len(array.dictionary) > len(array):
        array = decoded(array).dictionary_encode()
    texts, indices = to_text(array.dictionary), array.indices
    if indices.null_count:
        indices = indices.cast(pa.int32()).fill_null(len(texts))
        texts = pa.concat_arrays([texts, pa.nulls(1, pa.string())])
    keys, text_codes = np.unique(hash_text(texts), return_inverse=True)

    def names(selected: np.ndarray) -> list[str]:
        example = np.empty(len(keys), np.intp)
        example[text_codes] = np.arange(len(text_codes))
        strings = texts.take(example[selected]).to_pylist()
        return [MISSING_NAME if name is None else name for name in strings]

    return Levels(keys, text_codes.take(indices.to_numpy()), None, names)


def ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Many `arange`s, end to end.

    >>> ranges(np.array([5, 0]), np.array([2, 3]))
    array([5, 6, 0, 1, 2])
    """
    return np.repeat(starts - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum())


def _list_levels(array: pa.Array) -> Levels:
    sizes, members = list_lengths(array), array.flatten()
    empty = np.flatnonzero(sizes == 0)
    rows = np.concatenate((np.repeat(np.arange(len(array)), sizes), empty))
    if len(empty):
        members = pa.concat_arrays([members, pa.nulls(len(empty), members.type)])
    flat = levels_of(members)
    # Sorting drops a row's repeated members, and makes sums independent of their order.
    entries = np.sort((rows << 32) | flat.codes)
    entries = entries[np.diff(entries, prepend=-1) != 0]
    sizes = np.bincount(entries >> 32, minlength=len(array))
    return Levels(flat.keys, entries & 0xFFFFFFFF, sizes, flat.names)
