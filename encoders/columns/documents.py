"""A text column as word counts. Logs repeat their texts, so each is split only once."""

import re
import unicodedata
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from encoders.columns.arrays import is_list, to_text
from encoders.columns.levels import Levels, levels_of, ranges
from encoders.columns.sums import look_up

# Combining accents and the vowel signs of Indic scripts and Thai are parts of words too.
_WORD = re.compile(r"(?:[^\W_]|[\u0300-\u036f\u0900-\u0963\u0966-\u0e4e])+")


def split_words(text: str) -> list[str]:
    """
    >>> split_words("Red_shoes, size 8!")
    ['red', 'shoes', 'size', '8']
    """
    return _WORD.findall(unicodedata.normalize("NFKC", text).casefold())


_remembered = lru_cache(maxsize=20_000)(split_words)


def words_of(text: str) -> list[str]:
    """Only short texts are cached, or a stream of long queries would fill the memory."""
    return _remembered(text) if len(text) <= 500 else split_words(text)


@dataclass(frozen=True)
class Documents:
    words: Levels
    counts: sparse.csr_matrix
    """One row per distinct text, and one column per key of `words`."""
    codes: np.ndarray
    """For each row of the batch, its row in `counts`."""

    @property
    def lengths(self) -> np.ndarray:
        return self.counts @ np.ones(self.counts.shape[1])

    def rows_per_word(self) -> np.ndarray:
        return self.counts.sign().T @ np.bincount(self.codes, minlength=self.counts.shape[0])

    def counts_at(self, indices: np.ndarray, width: int) -> sparse.csr_matrix:
        """`counts`, with word i moved to column `indices[i]`. An index of -1 drops the word."""
        cells = self.counts.tocoo()
        known = indices[cells.col] >= 0
        entries = cells.data[known], (cells.row[known], indices[cells.col[known]])
        return sparse.csr_matrix(entries, shape=(cells.shape[0], width))


def documents_of(array: pa.Array) -> Documents:
    texts, codes = texts_of(array)
    split = list(map(words_of, texts))
    words = levels_of(pa.array(list(chain.from_iterable(split)), pa.string()))
    offsets = np.array([0, *accumulate(map(len, split))])
    counts = _matrix(np.ones(len(words.codes)), words.codes.copy(), offsets, len(words.keys))
    counts.sum_duplicates()
    return Documents(words, counts, codes)


def texts_of(array: pa.Array) -> tuple[list[str], np.ndarray]:
    """The distinct texts, and each row's place among them.

    A list counts as the text of its members, and a missing value as an empty text.
    """
    if is_list(array.type):
        members = to_text(array.values).fill_null("")
        array = pc.binary_join(type(array).from_arrays(array.offsets, members), " ")
    texts, codes = _distinct_texts(array)
    return [text or "" for text in to_text(texts).to_pylist()], codes


def _distinct_texts(array: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """And each row's place among them. A dictionary is never expanded: its texts may be long."""
    if not pa.types.is_dictionary(array.type):
        array = to_text(array).dictionary_encode()
    if array.indices.null_count or len(array.dictionary) > 1:
        used = array.indices.dictionary_encode(null_encoding="encode")
        return array.dictionary.take(used.dictionary), used.indices.to_numpy().astype(np.intp)
    return array.dictionary[: len(array)], np.zeros(len(array), np.intp)


def paired(query: Documents, item: Documents) -> tuple[sparse.csr_matrix, np.ndarray, np.ndarray]:
    """For each distinct pair of texts, the item's count of each of the query's words.

    The columns are the item's words. Also returns one row of each pair, and each row's pair.
    """
    pair_codes = query.codes * item.counts.shape[0] + item.codes
    _, first_rows, pairs = np.unique(pair_codes, return_index=True, return_inverse=True)
    width, held = len(item.words.keys), item.counts
    entries, sizes = _entries(query.counts, query.codes[first_rows])
    as_items = look_up(item.words.keys, np.arange(width), query.words.keys, -1)
    words, pair = as_items[query.counts.indices[entries]], np.arange(len(sizes)).repeat(sizes)
    cells = np.arange(held.shape[0]).repeat(np.diff(held.indptr)) * width + held.indices
    counts = look_up(cells, held.data, item.codes[first_rows][pair] * width + words, 0)
    shared = (words >= 0) & (counts > 0)
    offsets = pair[shared].searchsorted(np.arange(len(sizes) + 1))
    return _matrix(counts[shared], words[shared], offsets, width), first_rows, pairs


def _entries(matrix: sparse.csr_matrix, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where the rows' entries are stored, and how many each row has."""
    sizes = matrix.indptr[rows + 1] - (starts := matrix.indptr[rows])
    return ranges(starts, sizes), sizes


def _matrix(
    values: np.ndarray, columns: np.ndarray, offsets: np.ndarray, width: int
) -> sparse.csr_matrix:
    return sparse.csr_matrix((values, columns, offsets), shape=(len(offsets) - 1, width))
