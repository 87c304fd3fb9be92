"""The encoders that count words: `bag_of_words`, `tfidf` and `overlap`."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import chain, repeat

import numpy as np

from clickrank.features.chain import FittedStep
from clickrank.ranking.compiled.cells import RequestCells
from clickrank.ranking.compiled.steps import UNUSED, Slots, slots_of
from clickrank.util.kernels import kernel, plain_array
from encoders import TfidfEncoder
from encoders.base.encoder import State
from encoders.columns.documents import words_of
from encoders.text.words import overlap_measures

_SHORT_TEXT = 200  # characters


def word_steps(link: FittedStep, slots: Slots) -> Iterator["WordCounts"]:
    """One for each of the link's columns that a tree uses."""
    encoder = link.encoder
    remaining = slots_of(link.features, slots)
    for column, vocabulary in zip(encoder.columns_, encoder.state_, strict=True):
        own, remaining = np.split(remaining, [len(vocabulary["names"])])
        if (own != UNUSED).any():
            yield WordCounts(column, vocabulary, own, isinstance(encoder, TfidfEncoder))


class WordCounts:
    def __init__(self, column: str, vocabulary: State, slots: np.ndarray, is_tfidf: bool):
        self._column = column
        self._places = {word: place for place, word in enumerate(vocabulary["names"])}
        self._weighting = plain_array(vocabulary["idf"], np.float64), is_tfidf
        self._slots = slots

    def write(self, cells: RequestCells, activity: np.ndarray, matrix: np.ndarray) -> None:
        texts, codes = cells.strings(self._column)
        words = [words_of(text) for text in texts]
        places = map(self._places.get, chain.from_iterable(words), repeat(-1))
        offsets = np.array([0, *map(len, words)]).cumsum()
        found = np.fromiter(places, np.intp, offsets[-1])
        _write_counts(codes, offsets, found, *self._weighting, self._slots, matrix)


class Overlap:
    def __init__(self, link: FittedStep, slots: Slots):
        self._columns = link.encoder.columns_
        own = slots_of(link.features, slots)
        self._used = np.flatnonzero(own != UNUSED)
        self._slots = own[self._used]

    def write(self, cells: RequestCells, activity: np.ndarray, matrix: np.ndarray) -> None:
        (queries, of_queries), (items, of_items) = map(cells.strings, self._columns)
        if len(queries) == 1:  # then equal items have equal measures
            places = {text: place for place, text in enumerate(dict.fromkeys(items))}
            rows = np.fromiter(map(places.__getitem__, items), np.intp, len(items))[of_items]
            pairs = zip(repeat(_word_set(queries[0])), map(_word_set, places))
        else:
            rows = np.arange(cells.n_rows)
            pairs = zip(_word_sets(queries, of_queries), _word_sets(items, of_items), strict=True)
        sizes = np.array(
            [(len(query & item), len(query), len(item)) for query, item in pairs], float
        )
        matrix[self._slots] = np.array(overlap_measures(*sizes.T))[self._used][:, rows]


def _word_sets(texts: list[str], codes: np.ndarray) -> Iterator[frozenset[str]]:
    return map(list(map(_word_set, texts)).__getitem__, codes.tolist())


def _word_set(text: str) -> frozenset[str]:
    return _remembered_word_set(text) if len(text) <= _SHORT_TEXT else frozenset(words_of(text))


@lru_cache(20_000)
def _remembered_word_set(text: str) -> frozenset[str]:
    return frozenset(words_of(text))


@kernel
def _write_counts(
    codes: np.ndarray,
    offsets: np.ndarray,
    places: np.ndarray,
    idf: np.ndarray,
    is_tfidf: bool,
    slots: np.ndarray,
    matrix: np.ndarray,
) -> None:
    """`places` has each word's place in the vocabulary, or -1, text after text."""
    counts = np.zeros(len(idf))
    present = np.empty(len(idf), np.intp)
    for row in range(len(codes)):
        size = 0
        for place in places[offsets[codes[row]] : offsets[codes[row] + 1]]:
            if place < 0:
                continue
            counts[place] += 1
            if counts[place] > 1:
                continue
            # In the vocabulary's order, so that the squares add up as in the encoder.
            position = size
            while position and present[position - 1] > place:
                present[position] = present[position - 1]
                position -= 1
            present[position] = place
            size += 1
        squares = 0.0
        for place in present[:size]:
            weight = counts[place] * idf[place]
            squares += weight * weight
        for place in present[:size]:
            if slots[place] != UNUSED:
                weight = counts[place] * idf[place] / np.sqrt(squares)
                matrix[slots[place], row] = weight if is_tfidf else counts[place]
            counts[place] = 0
