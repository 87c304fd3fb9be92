"""The log's queries that are like a given one, and what they say of some items."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clickrank.retrieval.lessons import (
    EVIDENCE,
    MAX_CHARACTERS,
    MAX_NEXT,
    Embed,
    Lessons,
    has_other_number,
    words_of,
)
from clickrank.retrieval.words import MAX_WORDS, Found, WordIndex, Words
from clickrank.util.kernels import kernel, plain_array
from encoders.columns.arrays import to_arrow
from encoders.columns.levels import ranges

_BY_WORDS, _BY_MEANING, _FOLLOWED = 32, 4, 2
"""How many similar queries count, and of how many of those the queries that were typed next."""
_LEAST_COVERED = 0.3
_BREVITY = 0.5
_NEXT = 0.9
"""How alike a query is to the one that was typed before it."""
_SAME_MEANING = 0.7
_SHARPNESS = 4
"""A query weighs its likeness to this power."""
_WORTH_ADDING = 0.2
"""Of the rate of the query's best item. Below that are slips of the finger."""
_SYNONYM = 0.85
_REMEMBERED = 20_000
_AT_ONCE = 10_000


class SimilarQueries:
    """Safe in any thread. Texts are as `plain_text` gives them."""

    def __init__(self, lessons: Lessons, embed: Embed | None, is_right: Callable[[str], bool]):
        """A word that `is_right` is not taken for a typo."""
        self._lessons = lessons
        self._embed = embed
        queries = lessons.queries
        self.texts = to_arrow(queries["text"])
        self.index = WordIndex(to_arrow(queries["words"]), is_right)
        self._starts = _starts(queries["items"])
        self._items = plain_array(pc.list_flatten(queries["items"]), np.uint64)
        self._rates = plain_array(pc.list_flatten(queries["rates"]), np.float32)
        # Its last row is for query -1.
        self._next = np.full((len(queries) + 1, MAX_NEXT), -1, np.int32)
        owners = pc.list_parent_indices(queries["next"]).to_numpy()
        places = np.arange(len(owners)) - _starts(queries["next"])[owners]
        self._next[owners, places] = pc.list_flatten(queries["next"]).to_numpy()
        self._remembered = lru_cache(_REMEMBERED)(lambda text, doubt: self._similar([text], doubt))

    def evidence(self, texts: Sequence[str], places: np.ndarray, items: np.ndarray) -> np.ndarray:
        """A row for each of `EVIDENCE`. `places` has each item's query among the texts."""
        found = self.like(texts[0]) if len(texts) == 1 else self._similar(texts)
        taught = self._starts, self._items, self._rates
        asked = plain_array(places, np.intp), plain_array(items, np.uint64)
        return _evidence(*taught, found.texts, found.likeness, *asked)

    def like(self, text: str, is_doubted: bool = False) -> Found:
        """Of one query, in one row."""
        return self._remembered(text[: MAX_CHARACTERS + 1], is_doubted)

    def has(self, text: str) -> bool:
        query = self.like(text).texts[0, 0]
        return bool(query >= 0) and self.texts[query].as_py() == text

    def taught_by(self, queries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The keys of the items that are worth adding, and for each its place in `queries`."""
        sizes = self._starts[queries + 1] - self._starts[queries]
        lessons = ranges(self._starts[queries], sizes)
        owners = np.arange(len(queries)).repeat(sizes)
        is_kept = self._is_worth_adding[lessons]
        return self._items[lessons[is_kept]], owners[is_kept]

    def synonyms(self) -> Iterator[tuple[str, list[str]]]:
        """Queries, the busiest first, with those that were typed next or are its usual spelling."""
        searches = self._lessons.queries["searches"].to_numpy()
        order = (-searches).argsort(kind="stable")
        for start in range(0, len(order), _AT_ONCE):
            rows = order[start : start + _AT_ONCE]
            words = self._lessons.queries["words"].take(rows).to_pylist()
            found = self.index.find(list(map(Words, words)), 3, _SYNONYM, 1.0)
            for row, others, likeness in zip(rows, found.texts, found.likeness, strict=True):
                usual = others[(likeness >= _SYNONYM) & (searches[others] > searches[row])]
                usual = [other for other in usual if self._teach_alike(row, other)]
                if meant := [*self._next[row][self._next[row] >= 0], *usual]:
                    texts = self.texts.take(list(dict.fromkeys(map(int, meant)))).to_pylist()
                    yield self.texts[row].as_py(), texts

    def _similar(self, texts: Sequence[str], is_doubted: bool = False) -> Found:
        """By their words, by their meaning, and then those that were typed next."""
        words = list(map(asked_words, texts))
        found = self.index.find(
            [Words(own, is_doubted) for own in words], _BY_WORDS, _LEAST_COVERED, _BREVITY
        )
        parts = [found]
        if self._embed and len(self._vectors[0]):
            parts.append(self._by_meaning(self._embed, texts, words))
        following = self._next[found.texts[:, :_FOLLOWED]].reshape(len(texts), -1)
        weights = (own[:, :_FOLLOWED].repeat(MAX_NEXT, axis=1) for own in found[1:])
        parts.append(Found(following, *(own * np.float32(_NEXT) for own in weights)))
        return Found(*map(np.hstack, zip(*parts, strict=True)))

    def _by_meaning(self, embed: Embed, texts: Sequence[str], words: list[list[str]]) -> Found:
        rows, vectors = self._vectors
        usual = self._lessons.source.usual_cosine or 0.0
        found = np.full((len(texts), _BY_MEANING), -1, np.int32)
        likeness = np.zeros(found.shape, np.float32)
        asked = embed([text if own else "" for text, own in zip(texts, words, strict=True)])
        for place, vector in enumerate(asked):
            alike = (vectors @ vector - usual) / (1 - usual)
            near = np.flatnonzero(alike >= _SAME_MEANING)
            near = near[(-alike[near]).argsort(kind="stable")[: 4 * _BY_MEANING]]
            others = self._lessons.queries["words"].take(rows[near]).to_pylist()
            near = near[[not has_other_number(words[place], own) for own in others]][:_BY_MEANING]
            found[place, : len(near)] = rows[near]
            likeness[place, : len(near)] = np.minimum(alike[near], 1)
        return Found(found, likeness, likeness)

    def _teach_alike(self, query: int, other: int) -> bool:
        ours, theirs = (self._items[self._starts[n] : self._starts[n + 1]] for n in (query, other))
        return bool(np.isin(ours, theirs).any())

    @cached_property
    def _is_worth_adding(self) -> np.ndarray:
        owners = np.arange(len(self.texts)).repeat(np.diff(self._starts))
        best = np.zeros(len(self.texts), np.float32)
        np.maximum.at(best, owners, self._rates)
        return self._rates >= _WORTH_ADDING * best[owners]

    @cached_property
    def _vectors(self) -> tuple[np.ndarray, np.ndarray]:
        """The queries that have one, and theirs."""
        column = to_arrow(self._lessons.queries["vector"])
        rows = np.flatnonzero(column.is_valid().to_numpy(zero_copy_only=False))
        return rows, column.flatten().to_numpy().reshape(len(rows), -1 if len(rows) else 0)


def asked_words(text: str) -> list[str]:
    """None of a text that is too long to be a query."""
    words = words_of(text) if len(text) <= MAX_CHARACTERS else []
    return words if len(words) <= MAX_WORDS else []


def _starts(lists: pa.ChunkedArray) -> np.ndarray:
    return np.append(0, pc.list_value_length(lists).to_numpy().cumsum()).astype(np.intp)


_N_EVIDENCE = len(EVIDENCE)


@kernel
def _evidence(
    starts: np.ndarray,
    taught: np.ndarray,
    rates: np.ndarray,
    queries: np.ndarray,
    likeness: np.ndarray,
    places: np.ndarray,
    items: np.ndarray,
) -> np.ndarray:
    """All is missing where no similar query has taught anything."""
    out = np.full((_N_EVIDENCE, len(items)), np.nan, np.float32)
    for row in range(len(items)):
        total = weighted = loose_total = loosely_weighted = closest = closest_teacher = its_rate = (
            0.0
        )
        for column in range(queries.shape[1]):
            query = queries[places[row], column]
            if query < 0 or starts[query] == starts[query + 1]:
                continue
            alike = likeness[places[row], column]
            total += alike**_SHARPNESS
            loose_total += alike
            closest = max(closest, alike)
            low, high = starts[query], starts[query + 1] - 1
            while low < high:
                middle = (low + high) // 2
                if taught[middle] < items[row]:
                    low = middle + 1
                else:
                    high = middle
            if taught[low] == items[row]:
                weighted += alike**_SHARPNESS * rates[low]
                loosely_weighted += alike * rates[low]
                if alike > closest_teacher:
                    closest_teacher = alike
                    its_rate = rates[low]
        if total:
            out[0, row] = weighted / total
            out[1, row] = closest_teacher
            out[2, row] = its_rate
            out[3, row] = closest
            out[4, row] = loosely_weighted / loose_total
    return out
