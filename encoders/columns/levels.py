"""A categorical column, a list column or a cross of them, as integer codes and stable keys."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from encoders.columns.arrays import decoded, is_list, list_lengths, to_text
from encoders.columns.hashing import combine, hash_text, scramble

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
        offsets = np.zeros(len(self.sizes) + 1, np.intp)
        self.sizes.cumsum(out=offsets[1:])
        return offsets

    def spread(self, per_row: np.ndarray) -> np.ndarray:
        """Row values repeated for each of the row's entries."""
        return per_row if self.sizes is None else per_row.repeat(self.sizes, axis=0)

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
        used, codes = renumbered(self.codes[entries], len(self.keys))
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
            keys, codes = distinct(combine(self.keys[left], other.keys[right]))
        else:  # few enough pairs to count them, which saves sorting the entries
            pairs, codes = renumbered(left * width + right, len(self.keys) * width)
            keys, order = distinct(combine(self.keys[pairs // width], other.keys[pairs % width]))
            codes = order.take(codes)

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
    keys, text_codes = distinct(hash_text(texts))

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
    shifts = (starts - (lengths.cumsum() - lengths)).repeat(lengths)
    return shifts + np.arange(len(shifts))


def distinct(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`np.unique` with the inverse, without the overhead that dominates on a request's few rows.

    >>> distinct(np.array([7, 3, 7]))
    (array([3, 7]), array([1, 0, 1]))
    """
    if len(keys) < 2:
        return keys, np.zeros(len(keys), np.intp)
    order, codes = ascending_order(keys), np.zeros(len(keys), np.intp)
    ascending = keys[order]
    is_first = np.empty(len(keys), bool)
    is_first[:1], is_first[1:] = True, ascending[1:] != ascending[:-1]
    codes[order[1:]] = is_first[1:].astype(np.intp).cumsum()
    return ascending[is_first], codes


def renumbered(codes: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """`distinct` for codes below `count`. Unless they are few, marking them beats sorting them."""
    if count > 50 * len(codes):
        return distinct(codes)
    is_used, places = np.zeros(count, bool), np.empty(count, np.intp)
    is_used[codes] = True
    (used,) = is_used.nonzero()
    places[used] = np.arange(len(used))
    return used, places.take(codes)


def _list_levels(array: pa.Array) -> Levels:
    sizes, members = list_lengths(array), array.flatten()
    empty = np.flatnonzero(sizes == 0)
    rows = np.concatenate((np.repeat(np.arange(len(array)), sizes), empty))
    if len(empty):
        members = pa.concat_arrays([members, pa.nulls(len(empty), members.type)])
    flat = levels_of(members)
    # Sorting drops a row's repeated members, and makes sums independent of their order.
    entries = np.sort((rows << 32) | flat.codes, kind="stable")  # quick, as rows are in order
    entries = entries[np.diff(entries, prepend=-1) != 0]
    sizes = np.bincount(entries >> 32, minlength=len(array))
    return Levels(flat.keys, entries & 0xFFFFFFFF, sizes, flat.names)


_FEW = 4_000


def ascending_order(values: np.ndarray) -> np.ndarray:
    """`values.argsort(kind="stable")`, in under half the time if they are many and spread out.

    numpy sorts 16-bit digits by radix. The two leading ones leave hashes or times almost in order,
    which its stable sort then finishes in about one pass.

    >>> ascending_order(np.array([7, 3, 7]))
    array([1, 0, 2])
    """
    if len(values) < _FEW or values.dtype.kind not in "iuf":
        return values.argsort(kind="stable")
    low = float(values.min())
    if not 1 <= (span := float(values.max()) - low) < np.inf:
        return values.argsort(kind="stable")
    bits = 16 if values.dtype.kind != "f" and span < 2**16 else 32
    scaled = np.subtract(values, low, dtype=np.float64)
    scaled *= (2**bits - 1) / span
    leading = scaled.astype(np.uint32)
    order = np.lexsort([(leading >> shift).astype(np.uint16) for shift in range(0, bits, 16)])
    return order.take(values.take(order).argsort(kind="stable"))
