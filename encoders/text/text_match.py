"""How well an item's texts match a query, allowing for typos, plurals and compounds."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from encoders.base.encoder import AdditiveEncoder, Output, State, require_columns
from encoders.columns.batch import Batch
from encoders.columns.levels import distinct
from encoders.columns.sums import add_tallies, look_up, tally
from encoders.columns.terms import Text, Trigrams, is_number

MEASURES = (
    "cosine", "bm25", "main", "covered", "last_word", "head", "phrase", "share", "numbers", "units"
)  # fmt: skip
_WITH_STANDING = 3  # the first measures
_MAX_QUERY_TERMS = 64
MIN_SIMILARITY = 0.3
K1 = 1.2
B = 0.75
_TEXTS_PER_PASS = 2_000


class WeighedQuery(NamedTuple):
    keys: np.ndarray
    """The trigrams of its words, end to end."""
    word_of: np.ndarray
    idf: np.ndarray
    sizes: np.ndarray
    """The number of trigrams in each word."""
    weights: np.ndarray
    numbers: np.ndarray
    """Whether each word is a number."""


class TextMatchEncoder(AdditiveEncoder):
    """A query column against one or more item columns, by character trigrams.

    Two words are as similar as the Dice coefficient of their trigrams, or 0 up to 0.3. Numbers
    must be equal. A trigram weighs its idf among the training rows' item texts, and a word the
    mean of its trigrams. docs/encoders.md lists the outputs. Without `groups`, all rows are one
    list.

    Examples
    --------
    >>> import pandas as pd
    >>> from encoders import TextMatchEncoder
    >>> X = pd.DataFrame({"query": "hamer", "title": ["Claw Hammer", "Hand Saw"]})
    >>> encoder = TextMatchEncoder().set_output(transform="pandas")
    >>> encoder.fit_transform(X)["query_title_match_covered"].round(2).tolist()
    [0.73, 0.0]
    """

    def check(self) -> None:
        require_columns(self.columns_, 2, np.inf, "the query's text and the item's texts")

    def learn(self, batch: Batch) -> State:
        tallies, lengths = [tally(np.zeros(0, np.uint32), np.zeros(0))], []
        for column in map(batch.terms, self.columns_[1:]):
            rows = np.bincount(column.codes, minlength=len(column.texts))
            lengths.append(rows @ np.array([len(text.sizes) for text in column.texts], float))
            for start in range(0, len(rows), _TEXTS_PER_PASS):
                part = slice(start, start + _TEXTS_PER_PASS)
                tallies.append(Trigrams.of(column.texts[part]).tally(rows[part]))
        return {"grams": add_tallies(tallies), "rows": batch.n_rows, "lengths": np.array(lengths)}

    def finish(self, statistics: State) -> State:
        rows, lengths = max(statistics["rows"], 1), statistics["lengths"]
        unseen = np.log(rows * len(lengths) + 1) + 1
        return {
            "keys": statistics["grams"]["keys"],
            "idf": unseen - np.log1p(statistics["grams"]["count"]),
            "unseen": float(unseen),
            "lengths": np.maximum(lengths / rows, 1),
        }

    def encode(self, batch: Batch) -> Output:
        query, *items = map(batch.terms, self.columns_)
        # Logs repeat their pairs of a query and an item, so each is measured only once.
        pairs = query.codes
        for item in items:
            keys, pairs = distinct(pairs * len(item.texts) + item.codes)
        rows = np.empty(len(keys), np.intp)
        rows[pairs] = np.arange(batch.n_rows)
        asked = query.codes[rows]
        starts = {0, *(np.diff(asked).nonzero()[0] + 1).tolist(), len(rows)}
        measured = np.empty((len(items) * len(MEASURES) + 1, len(rows)))
        for start, end in pairwise(sorted(starts.union(range(0, len(rows), _TEXTS_PER_PASS)))):
            some = rows[start:end]
            texts = [item.texts[code] for item in items for code in item.codes[some].tolist()]
            measured[:, start:end] = self._measure(query.texts[asked[start]], texts)
        groups = np.zeros(batch.n_rows, np.intp) if batch.groups is None else batch.groups
        return list(with_standings(measured.take(pairs, axis=1), groups))

    def output_names(self) -> list[str]:
        query, *items = self.columns_
        names = [f"{query}_{item}_match_{measure}" for measure in MEASURES for item in items]
        anywhere = [f"{query}_match_covered"] if items[1:] else []
        compared = [*names[: _WITH_STANDING * len(items)], *anywhere]
        return [*names, *anywhere, *(f"{name}_over_mean" for name in compared)]

    def weighed(self, query: Text) -> WeighedQuery:
        state = self.state_
        sizes = np.frombuffer(query.sizes[:_MAX_QUERY_TERMS], np.uint8).astype(np.intp)
        keys = np.frombuffer(query.keys, "<u4", sizes.sum())
        word_of = np.arange(len(sizes)).repeat(sizes)
        idf = look_up(state["keys"], state["idf"], keys, state["unseen"])
        weights = np.bincount(word_of, idf) / sizes
        weights /= weights.sum()
        return WeighedQuery(keys, word_of, idf, sizes, weights, is_number(keys[sizes.cumsum() - 1]))

    def _measure(self, query: Text, texts: list[Text]) -> np.ndarray:
        """One row per measure and column, then the coverage by all columns together.

        `texts` holds the first column of some items, then their second column, and so on.
        """
        state, items, n_texts = self.state_, Trigrams.of(texts), len(texts)
        n_columns = len(state["lengths"])
        keys, word_of, idf, sizes, weights, numbers = self.weighed(query)
        if not (n_words := len(sizes)):
            return np.full((n_columns * len(MEASURES) + 1, n_texts // n_columns), np.nan)

        def per_word(words: np.ndarray, texts: np.ndarray, values: np.ndarray) -> np.ndarray:
            """The largest value for each word of the query and each text."""
            largest = np.zeros(n_words * n_texts)
            np.maximum.at(largest, words * n_texts + texts, values)
            return largest.reshape(n_words, n_texts)

        gram, term = items.find(keys)
        text_of = np.arange(n_texts).repeat(items.lengths)
        counts = np.bincount(gram * n_texts + text_of[term], minlength=len(keys) * n_texts)
        n_grams = np.maximum(items.keys_per_text, 1)
        cosine = _weighted(idf, np.sqrt(counts).reshape(-1, n_texts)) / np.sqrt(
            n_grams * (idf @ idf)
        )

        # From here on, one entry for each similar pair of an item's term and a query's word.
        cells, shared = np.unique(term * n_words + word_of[gram], return_counts=True)
        term, word = np.divmod(cells, n_words)
        similarity = 2 * shared / (sizes[word] + items.sizes[term])
        (kept,) = (similarity > MIN_SIMILARITY).nonzero()
        cells, term, word, similarity = cells[kept], term[kept], word[kept], similarity[kept]
        text = text_of[term]
        place = term - (items.lengths.cumsum() - items.lengths)[text]
        to_head = items.main_lengths[text] - 1 - place

        best = per_word(word, text, similarity)
        counts = np.bincount(word * n_texts + text, similarity, best.size).reshape(best.shape)
        lengths = items.lengths / state["lengths"].repeat(n_texts // n_columns)
        saturated = counts * (K1 + 1) / (counts + K1 * (1 - B + B * lengths))
        before = look_up(cells, similarity, cells - n_words - 1, 0) * (place > 0)
        phrases = per_word(word, text, similarity * before)[1:]
        matched = np.bincount(text, similarity, n_texts)
        measures = [
            cosine,
            _weighted(weights, saturated),
            _weighted(weights, per_word(word, text, similarity * (to_head >= 0))),
            _weighted(weights, best),
            best[n_words - 1 - numbers[::-1].argmin()],
            per_word(word, text, similarity * (to_head == 0)).max(axis=0),
            _mean(phrases),
            np.minimum(matched / np.maximum(items.lengths, 1), 1),
            _mean(best[numbers]),
            _mean(phrases[numbers[:-1]]),
        ]
        anywhere = _weighted(weights, best.reshape(n_words, n_columns, -1).max(axis=1))
        return np.concatenate([*measures, anywhere]).reshape(-1, len(anywhere))


def with_standings(measures: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The encoder's outputs, from each row's measures and its coverage by all columns."""
    n_columns = len(measures) // len(MEASURES)
    compared = list(range(_WITH_STANDING * n_columns))
    if n_columns > 1:
        compared.append(-1)
    else:  # the coverage by all columns repeats that by the only one
        measures = measures[:-1]
    return np.concatenate([measures, _over_mean(measures[compared], groups)])


def _over_mean(measures: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Rounded to a binary fraction first, so that sums are exact in any order of the rows."""
    measures, known = np.round(measures * 2**24) / 2**24, ~np.isnan(measures[0])
    sums = np.array([np.bincount(groups, values) for values in np.where(known, measures, 0)])
    return measures - (sums / np.maximum(np.bincount(groups, known), 1)).take(groups, axis=1)


def _weighted(weights: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Unlike a matrix product, it rounds a column alike whatever the number of columns."""
    return (weights[:, None] * values).cumsum(axis=0)[-1]


def _mean(values: np.ndarray) -> np.ndarray:
    if not len(values):
        return np.full(values.shape[1], np.nan)
    return values.cumsum(axis=0)[-1] / len(values)
