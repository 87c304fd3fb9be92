"""The items that a query may be after, by the log's similar queries and by the catalog's words.

An item gets up to a point from the likest query that it was chosen for, up to one from its own
text, and up to a half for each word of the query, as far as the queries with that word agree on it.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from clickrank.retrieval.lessons import Lessons, has_other_number
from clickrank.retrieval.queries import SimilarQueries, asked_words
from clickrank.retrieval.words import Sharing, WordIndex, Words
from clickrank.util.groups import run_starts
from clickrank.util.keys import KeyIndex, text_keys
from encoders.columns.arrays import to_arrow
from encoders.columns.hashing import combine
from encoders.columns.sums import look_up

IN_CATALOG = "its text has the query's words"
_SAMPLE, _PRIOR = 128, 4
"""Of the queries with one word, how many are heard, and how many more count as not agreeing."""
_LEAST_NAMED, _BREVITY = 0.3, 0.1
_WHOLE, _ALIKE = 0.8, 0.65
"""A text that covers so much of a query is about the same thing, if it is also so alike."""
_SURE = 1.95
"""What `_confidence` must reach, for a query that no text covers. Chosen on MSRD's validation."""
_NEAR_THE_BEST = 0.25
"""The share of the best score that an item needs."""
_MAIN_PART, _AGREED = 0.5, 0.35
"""If a query is covered, an item also needs so much of one of its points. Black is not enough."""


class Votes(NamedTuple):
    """The arrays have a value for each of some items."""

    keys: np.ndarray
    teachers: np.ndarray
    """The logged query to quote, or -1."""
    likeness: np.ndarray
    named: np.ndarray
    """The share of the query that its text has."""
    of_words: np.ndarray
    """A row for each word of the query."""
    sharing: Sharing
    is_covered: bool
    """Whether a logged query, or an item's text, is about the same thing."""


class Finder:
    """Safe in any thread."""

    def __init__(self, lessons: Lessons, similar: SimilarQueries):
        self._similar = similar
        self._declined = lessons.declined
        self._words = to_arrow(lessons.items["words"])
        self._ids = to_arrow(lessons.items["id"])
        self._keys = lessons.items["key"].to_numpy()
        self._catalog = WordIndex(self._words)
        self._rows = self._keys.argsort()
        self._index = KeyIndex(self._keys[self._rows])

    def warm_up(self) -> None:
        self.find("word", np.zeros(0, np.uint64), 1)
        self._index.find(np.zeros(1, np.uint64))

    def find(self, text: str, sent: np.ndarray, most: int) -> dict[str, str]:
        """The ids of the likeliest items whose keys are not among the `sent`, each with why."""
        words = asked_words(text)
        votes = self._votes(text, Words(words), most + len(sent))
        if not votes.is_covered and len(words) > 1:
            votes = self._votes(text, Words(words, is_doubted=True), most + len(sent))
        scores = votes.likeness + votes.named + votes.of_words.sum(axis=0) / 2
        if not len(scores) or not (votes.is_covered or _confidence(votes, scores) >= _SURE):
            return {}
        numbers = votes.sharing.numbers
        pairs = combine(text_keys([text]), votes.keys)
        is_wanted = look_up(self._declined, self._declined, pairs, 0) != pairs
        is_wanted &= (scores >= _NEAR_THE_BEST * scores.max()) & ~np.isin(votes.keys, sent)
        if votes.is_covered:
            has_main_part = np.maximum(votes.likeness, votes.named) >= _MAIN_PART
            is_wanted &= has_main_part | (votes.of_words.max(axis=0) >= _AGREED)
        places = np.flatnonzero(is_wanted)
        rows = self._rows[self._index.find(votes.keys[places])]
        order = np.lexsort((rows, -scores[places]))  # of equals, the most chosen
        places, rows = places[order], rows[order]
        if len(numbers):
            places, rows = places[: 2 * most], rows[: 2 * most]
            clashes = [has_other_number(words, own) for own in self._words.take(rows).to_pylist()]
            was_chosen_for_them = votes.of_words[numbers][:, places].all(axis=0)
            is_kept = ~np.array(clashes, bool) | was_chosen_for_them
            places, rows = places[is_kept], rows[is_kept]
        teachers = votes.teachers[places[:most]]
        quoted = self._similar.texts.take(pa.array(teachers, mask=teachers < 0)).to_pylist()
        reasons = [f"chosen for {query!r}" if query else IN_CATALOG for query in quoted]
        return dict(zip(self._ids.take(rows[:most]).to_pylist(), reasons, strict=True))

    def _votes(self, text: str, words: Words, most: int) -> Votes:
        sharing = self._similar.index.sharing(words, _SAMPLE)
        queries, shares, likeness = (own[0] for own in self._similar.like(text, words.is_doubted))
        order = (-likeness).argsort(kind="stable")
        order = order[queries[order] >= 0]
        teachers = np.append(queries[order], sharing.texts)
        taught, owners = self._similar.taught_by(teachers)
        (rows,), (covered,), _ = self._catalog.find([words], most, _LEAST_NAMED, _BREVITY)
        named, covered = self._keys[rows[rows >= 0]], covered[rows >= 0]
        # A word that the log knows is no typo, unless that leads to the items which it has taught.
        is_sure = likeness[order] >= _WHOLE
        sure = taught[owners < is_sure.sum()]
        if len(sure) and self._similar.has(text) and not np.isin(named, sure).any():
            named, covered = named[:0], covered[:0]

        keys, firsts, items = np.unique(np.append(taught, named), True, True)
        firsts = np.append(owners, np.full(len(named), len(teachers)))[firsts]
        of_teachers = np.zeros(len(teachers) + 1)
        of_teachers[: len(order)] = likeness[order]
        of_text = np.bincount(items[len(taught) :], covered, len(keys))
        is_shared = owners >= len(order)
        spellings = sharing.spellings[owners[is_shared] - len(order)]
        of_words = _agreement(sharing, spellings, items[: len(taught)][is_shared], len(keys))
        # A query that only has a word in common explains less than the item's own text does.
        quoted = np.where(of_text > of_teachers[firsts] + 0.25, -1, np.append(teachers, -1)[firsts])
        is_covered = ((shares >= _WHOLE) & (likeness >= _ALIKE)).any() or (covered >= _WHOLE).any()
        return Votes(keys, quoted, of_teachers[firsts], of_text, of_words, sharing, is_covered)


def _agreement(sharing: Sharing, spellings: np.ndarray, items: np.ndarray, size: int) -> np.ndarray:
    """For each word and item, by the share of the queries with that word that taught the item."""
    if not len(sharing.words):
        return np.zeros((0, size))
    shape = len(sharing.words), size
    counts = np.bincount(spellings * size + items, minlength=shape[0] * size).reshape(shape)
    shares = np.sqrt(counts / (sharing.heard[:, None] + _PRIOR)) * sharing.closeness[:, None]
    return np.maximum.reduceat(shares, run_starts(sharing.words))


def _confidence(votes: Votes, scores: np.ndarray) -> float:
    """That a query is after the best item. It is higher if its words are common in the log.

    Numbers match by chance far more often than words do.
    """
    sharing = votes.sharing
    familiarity = np.log1p(np.maximum.reduceat(sharing.heard, run_starts(sharing.words))).mean()
    return scores.max() + 0.5 * familiarity - 0.2 * len(sharing.numbers)
