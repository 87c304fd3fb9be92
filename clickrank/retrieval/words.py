"""Finds the texts that have a query's words, allowing for typos, plurals and unfinished words."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clickrank.util.kernels import inner_loop, kernel, plain_array

MAX_WORDS = 16
"""Of a query."""
_PLURAL, _TYPO, _JOINED = 0.95, 0.9, 0.95
"""How close each is, where the same word has 1."""
_SHORTEST_CORRECTED = 4
_SHORTEST_BEGUN = 3
_COMMONER = 5
"""A known word may be a typo of one that is so many times as common."""
_MAX_SPELLINGS = 6
_REMEMBERED_WORDS = 100_000
_SCANNED_OF_RAREST, _SCANNED, _MAX_COMPARED = 30_000, 500, 100
"""Texts, of those with one word. These bound a search, however many texts there are."""

Spelling = tuple[int, float]
"""The number of a known word, and how close it is to the typed one."""


class Words(NamedTuple):
    """Of a query."""

    words: list[str]
    is_doubted: bool = False
    """Whether even a right word may lack a letter, as "pay" does in "eat pay love"."""


class Found(NamedTuple):
    """A row for each query, and in it the likest texts first."""

    texts: np.ndarray
    """Their numbers, and then -1."""
    covered: np.ndarray
    """The share of the query that the text has. Rare words count for more."""
    likeness: np.ndarray
    """The same, less for what else the text has."""


class Sharing(NamedTuple):
    """Some of the texts that have each spelling of each word of a query."""

    texts: np.ndarray
    spellings: np.ndarray
    """For each of the texts."""
    words: np.ndarray
    """For each spelling, as are the next two. A word that no text has is there once."""
    closeness: np.ndarray
    heard: np.ndarray
    """How many of the texts are for it."""
    numbers: np.ndarray
    """Which of the query's words are numbers."""


class _Arrays(NamedTuple):
    starts: np.ndarray
    words: np.ndarray
    """Of all texts, end to end."""
    weights: np.ndarray
    """Of each word."""
    is_number: np.ndarray
    posting_starts: np.ndarray
    postings: np.ndarray
    """For each word, the texts that have it."""
    signatures: np.ndarray
    """For each posting, a bit for each word of its text, which rules out most texts unread."""


class WordIndex:
    """Safe in any thread. Of equally alike texts, and of very many, the earlier ones are found."""

    def __init__(self, texts: pa.Array, is_right: Callable[[str], bool] | None = None):
        """Each text is a list of distinct words.

        A word that `is_right` is not taken for a typo. By default those are the texts' own.
        """
        levels = texts.flatten().dictionary_encode()
        order = pc.sort_indices(levels.dictionary).to_numpy()
        self._words: list[str] = levels.dictionary.take(order).to_pylist()
        words = order.argsort().astype(np.int32)[levels.indices.to_numpy()]
        starts = np.append(0, texts.value_lengths().to_numpy().cumsum())
        self._counts = np.bincount(words, minlength=len(order))
        self._unknown_weight = float(np.log(len(texts) + 2))
        weights = self._unknown_weight - np.log(self._counts) + 0.1
        is_number = np.array([word[0].isdecimal() for word in self._words], bool)
        posting_starts = np.append(0, self._counts.cumsum())
        postings = _postings(starts, words, posting_starts)
        self._arrays = _Arrays(starts, words, weights, is_number, posting_starts, *postings)
        keys, owners = _shortened(self._words)
        order = keys.argsort()
        self._shortened = keys[order], owners[order]
        self._is_right = is_right or self.has
        self._spellings = lru_cache(_REMEMBERED_WORDS)(self._spelt_like)

    def has(self, word: str) -> bool:
        return self._number(word) >= 0

    def find(self, queries: Sequence[Words], most: int, least: float, brevity: float) -> Found:
        """Up to `most` texts that cover at least a share `least` of each query.

        The higher `brevity` is, the more a text loses for its other words.
        """
        asked = [list(self._asked(*query)) for query in queries]
        starts = np.cumsum([0, *map(len, asked)])
        rows = np.array([row for own in asked for row in own], np.float64).reshape(-1, 5)
        return Found(*_find(self._arrays, starts, rows, most, least, brevity))

    def sharing(self, query: Words, most: int) -> Sharing:
        """Up to `most` texts for each spelling."""
        asked = np.array(list(self._asked(*query)), np.float64).reshape(-1, 5)
        texts, spellings = _sharing(self._arrays, asked, most)
        heard = np.bincount(spellings, minlength=len(asked))
        words = asked[:, _PLACE].astype(np.intp)
        numbers = words[asked[:, _IS_NUMBER] > 0]
        return Sharing(texts, spellings, words, asked[:, _CLOSENESS], heard, numbers)

    def _asked(self, words: list[str], is_doubted: bool) -> Iterator[tuple[float, ...]]:
        """For each spelling: which word it is of, its number and closeness, and that word's weight.

        Lastly, whether it is a number. A word that no text has is there once, as -1.
        """
        words = [part for word in dict.fromkeys(words) for part in self._parted(word)]
        spellings = [list(self._spellings(word, word == words[-1], is_doubted)) for word in words]
        for place, pair in enumerate(pairwise(words)):
            if (joined := self._number("".join(pair))) >= 0 and not self._arrays.is_number[joined]:
                for own in spellings[place : place + 2]:
                    own.append((joined, _JOINED))
        for place, (word, own) in enumerate(zip(words, spellings, strict=True)):
            weight = self._arrays.weights[own[0][0]] if own else self._unknown_weight
            for number, closeness in own or [(-1, 0.0)]:
                yield place, number, closeness, weight, word[0].isdecimal()

    def _parted(self, word: str) -> Sequence[str]:
        """As two known words, if that is all that it can be."""
        if not word[0].isdecimal() and not self._spellings(word, False, False):
            for cut in range(_SHORTEST_BEGUN, len(word) - _SHORTEST_BEGUN + 1):
                if self.has(word[:cut]) and self.has(word[cut:]):
                    return word[:cut], word[cut:]
        return (word,)

    def _spelt_like(self, word: str, is_last: bool, is_doubted: bool) -> list[Spelling]:
        """The closest first, and of those the commonest. A number has only itself."""
        own = self._number(word)
        found = {own: 1.0}
        if not word[0].isdecimal() and len(word) >= _SHORTEST_BEGUN:
            for form in (word + "s", word + "es", word.removesuffix("s"), word.removesuffix("es")):
                found.setdefault(self._number(form), _PLURAL)
            others = []
            if not self._is_right(word):
                others = [*self._typos(word), *(self._endings(word) if is_last else ())]
            elif is_doubted:
                others = [
                    typo for typo in self._typos(word) if len(self._words[typo[0]]) > len(word)
                ]
            fewest = _COMMONER * self._counts[own] if own >= 0 else 0
            for number, closeness in others:
                if self._counts[number] >= fewest:
                    found.setdefault(number, closeness)
        found.pop(-1, None)
        ranked = sorted(found.items(), key=lambda pair: (-pair[1], -self._counts[pair[0]]))
        return ranked[:_MAX_SPELLINGS]

    def _typos(self, word: str) -> Iterator[Spelling]:
        """Two words are a typo apart only if they are equal with at most a letter less of each."""
        keys, owners = self._shortened
        wanted = _shortened([word])[0]
        spans = zip(keys.searchsorted(wanted), keys.searchsorted(wanted, "right"), strict=True)
        for start, end in spans:
            for number in owners[start:end].tolist() if end > start else ():
                if _is_typo(word, self._words[number]):
                    yield number, _TYPO

    def _endings(self, begun: str) -> Iterator[Spelling]:
        start = bisect_left(self._words, begun)
        end = bisect_left(self._words, begun + "\U0010ffff", start)
        for number in (start + (-self._counts[start:end]).argsort()[:_MAX_SPELLINGS]).tolist():
            yield number, 0.4 + 0.5 * len(begun) / len(self._words[number])

    def _number(self, word: str) -> int:
        place = bisect_left(self._words, word)
        return place if self._words[place : place + 1] == [word] else -1


def _is_typo(typed: str, word: str) -> bool:
    """A letter dropped, added, changed or swapped. People rarely change the first.

    >>> [_is_typo(typed, "table") for typed in ("tble", "tabel", "tabke", "tabble", "cable")]
    [True, True, True, True, False]
    """
    if len(word) < _SHORTEST_CORRECTED or word[0].isdecimal():
        return False
    if len(typed) != len(word):
        return True
    wrong = [place for place, letter in enumerate(typed) if letter != word[place]]
    if len(wrong) == 2:
        first, second = wrong
        return second == first + 1 and (typed[first], typed[second]) == (word[second], word[first])
    return len(wrong) == 1 and wrong[0] > 0 and len(word) > _SHORTEST_CORRECTED


def _shortened(words: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """The keys of each word and of what is left of it without one letter, and whose each is."""
    letters = np.frombuffer("".join(words).encode("utf-32-le"), np.uint32)
    return _keys_without_a_letter(plain_array(letters, np.uint32), np.cumsum([0, *map(len, words)]))


@kernel
def _keys_without_a_letter(
    letters: np.ndarray, starts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    keys = np.zeros(len(letters) + len(starts) - 1, np.uint64)
    owners = np.empty(len(keys), np.int32)
    for word in range(len(starts) - 1):
        for left_out in range(starts[word], starts[word + 1] + 1):
            key = np.uint64(0xCBF29CE484222325)  # FNV-1a
            for place in range(starts[word], starts[word + 1]):
                if place != left_out:
                    key = (key ^ np.uint64(letters[place])) * np.uint64(0x100000001B3)
            keys[left_out + word] = key
            owners[left_out + word] = word
    return keys, owners


@inner_loop
def _bit(word: int) -> np.uint64:
    return np.uint64(1) << (np.uint64(word) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(58))


@kernel
def _postings(
    starts: np.ndarray, words: np.ndarray, posting_starts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    postings = np.empty(len(words), np.int32)
    signatures = np.empty(len(words), np.uint64)
    ends = posting_starts.copy()
    for text in range(len(starts) - 1):
        signature = np.uint64(0)
        for place in range(starts[text], starts[text + 1]):
            signature |= _bit(words[place])
        for place in range(starts[text], starts[text + 1]):
            postings[ends[words[place]]] = text
            signatures[ends[words[place]]] = signature
            ends[words[place]] += 1
    return postings, signatures


_PLACE, _WORD, _CLOSENESS, _WEIGHT, _IS_NUMBER = range(5)


@kernel
def _find(
    index: _Arrays, starts: np.ndarray, rows: np.ndarray, most: int, least: float, brevity: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    texts = np.full((len(starts) - 1, most), -1, np.int32)
    covered = np.zeros(texts.shape, np.float32)
    likeness = np.zeros(texts.shape, np.float32)
    best = np.zeros(2 * MAX_WORDS)
    for query in range(len(texts)):
        asked = rows[starts[query] : starts[query + 1]]
        shares = np.zeros(int(asked[-1, _PLACE]) + 1 if len(asked) else 0)
        masks = np.zeros(len(shares), np.uint64)
        for row in range(len(asked)):
            shares[int(asked[row, _PLACE])] = asked[row, _WEIGHT]
            if asked[row, _WORD] >= 0:
                masks[int(asked[row, _PLACE])] |= _bit(int(asked[row, _WORD]))
        shares /= shares.sum()
        possible = _at_most(~np.uint64(0), masks, shares)
        rarest = (shares * (masks != 0)).argmax() if len(asked) else 0
        for row in range(len(asked) if possible >= least else 0):
            word = int(asked[row, _WORD])
            if word < 0:
                continue
            n_whole = n_partial = 0
            start = index.posting_starts[word]
            # A text that has all the words has the rarest too.
            end = start + (_SCANNED_OF_RAREST if asked[row, _PLACE] == rarest else _SCANNED)
            for place in range(start, min(index.posting_starts[word + 1], end)):
                bound = _at_most(index.signatures[place], masks, shares)
                if bound < least or np.float32(bound) <= likeness[query, -1]:
                    continue
                # Texts that lack a word must not use up the turns of those that may have all.
                if bound < possible and n_partial == _MAX_COMPARED:
                    continue
                if n_whole == _MAX_COMPARED + most:
                    break
                n_partial += bound < possible
                n_whole += bound >= possible
                text = index.postings[place]
                share, own_share = _compared(index, text, asked, shares, best)
                if share >= least:
                    alike = np.float32(share * own_share**brevity)
                    _keep(texts[query], covered[query], likeness[query], text, share, alike)
    return texts, covered, likeness


@kernel
def _sharing(index: _Arrays, asked: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    texts = np.empty(len(asked) * most, np.int32)
    spellings = np.empty(len(texts), np.intp)
    shares, best = np.ones(2 * MAX_WORDS), np.zeros(2 * MAX_WORDS)
    size = 0
    for row in range(len(asked)):
        word = int(asked[row, _WORD])
        if word < 0:
            continue
        start = index.posting_starts[word]
        for place in range(start, min(index.posting_starts[word + 1], start + most)):
            if _compared(index, index.postings[place], asked, shares, best)[0] > 0:
                texts[size] = index.postings[place]
                spellings[size] = row
                size += 1
    return texts[:size], spellings[:size]


@inner_loop
def _at_most(signature: np.uint64, masks: np.ndarray, shares: np.ndarray) -> float:
    bound = 0.0
    for place in range(len(masks)):
        bound += shares[place] * (signature & masks[place] != 0)
    return bound


@inner_loop
def _compared(
    index: _Arrays, text: int, asked: np.ndarray, shares: np.ndarray, best: np.ndarray
) -> tuple[float, float]:
    """The share of the query that the text has, and that of the text which the query has.

    Both are 0 if the text has another number in the place of one of the query's.
    """
    for place in range(len(shares)):
        best[place] = 0
    matched = total = 0.0
    has_other_number = False
    for word in index.words[index.starts[text] : index.starts[text + 1]]:
        closeness = 0.0
        for row in range(len(asked)):
            if asked[row, _WORD] == word:
                place = int(asked[row, _PLACE])
                best[place] = max(best[place], asked[row, _CLOSENESS])
                closeness = max(closeness, asked[row, _CLOSENESS])
        matched += index.weights[word] * closeness
        total += index.weights[word]
        has_other_number |= index.is_number[word] and closeness == 0
    for row in range(len(asked) if has_other_number else 0):
        if asked[row, _IS_NUMBER] and best[int(asked[row, _PLACE])] == 0:
            return 0.0, 0.0
    share = 0.0
    for place in range(len(shares)):
        share += shares[place] * best[place]
    return share, matched / total


@inner_loop
def _keep(
    texts: np.ndarray,
    covered: np.ndarray,
    likeness: np.ndarray,
    text: int,
    share: float,
    alike: np.float32,
) -> None:
    """In its place among the likest so far, unless it is there already."""
    place = 0
    for earlier in range(len(texts)):
        if texts[earlier] == text:
            return
        place += likeness[earlier] >= alike
    for later in range(len(texts) - 1, place, -1):
        texts[later] = texts[later - 1]
        covered[later] = covered[later - 1]
        likeness[later] = likeness[later - 1]
    if place < len(texts):
        texts[place] = text
        covered[place] = share
        likeness[place] = alike
