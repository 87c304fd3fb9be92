"""The `text_match` encoder and its kernels. `TextMatchEncoder` defines the measures."""

import numpy as np

from clickrank.features.chain import FittedStep
from clickrank.ranking.compiled.cells import RequestCells
from clickrank.ranking.compiled.steps import UNUSED, Slots, slots_of
from clickrank.util.kernels import kernel, plain_array
from encoders.columns.terms import Text, Trigrams
from encoders.text.text_match import (
    K1,
    MEASURES,
    MIN_SIMILARITY,
    B,
    TextMatchEncoder,
    with_standings,
)

_N_MEASURES = len(MEASURES)
_COSINE, _BM25, _MAIN, _COVERED, _LAST_WORD, _HEAD, _PHRASE, _SHARE, _NUMBERS, _UNITS = range(10)
# What `_compare` finds for each word of the query: its largest similarity to any term, to a term
# before a preposition and to the last of those, its summed similarity, and its best phrase.
_WORD_BEST, _WORD_MAIN, _WORD_HEAD, _WORD_TOTAL, _WORD_PHRASE = range(5)
_FILTER_MASK = 4_095


class TextMatch:
    def __init__(self, link: FittedStep, slots: Slots):
        assert isinstance(link.encoder, TextMatchEncoder)
        self._encoder = link.encoder
        self._lengths = plain_array(link.encoder.state_["lengths"], np.float64)
        own = slots_of(link.features, slots)
        self._used = np.flatnonzero(own != UNUSED)
        self._slots = own[self._used]

    def write(self, cells: RequestCells, activity: np.ndarray, matrix: np.ndarray) -> None:
        queries, *items = map(cells.texts, self._encoder.columns_)
        if queries.count(queries[0]) == len(queries):
            measures = self._measure(queries[0], [text for texts in items for text in texts])
        else:
            measures = np.empty((len(items) * len(MEASURES) + 1, cells.n_rows))
            rows_of: dict[Text, list[int]] = {}
            for row, query in enumerate(queries):
                rows_of.setdefault(query, []).append(row)
            for query, rows in rows_of.items():
                own = [texts[row] for texts in items for row in rows]
                measures[:, rows] = self._measure(query, own)
        matrix[self._slots] = with_standings(measures, cells.groups)[self._used]

    def _measure(self, text: Text, texts: list[Text]) -> np.ndarray:
        query = self._encoder.weighed(text)
        items = Trigrams.of(texts)
        return measure_texts(
            plain_array(query.keys, np.uint32),
            query.word_of,
            plain_array(query.idf, np.float64),
            float(query.idf @ query.idf),
            query.sizes,
            plain_array(query.weights, np.float64),
            query.numbers,
            plain_array(items.keys, np.uint32),
            plain_array(items.sizes, np.uint8),
            items.lengths,
            items.main_lengths,
            self._lengths,
        )


@kernel
def _compare(
    query_keys: np.ndarray,
    word_of: np.ndarray,
    word_sizes: np.ndarray,
    may_match: np.ndarray,
    keys: np.ndarray,
    sizes: np.ndarray,
    main_length: int,
    counts: np.ndarray,
    words: np.ndarray,
    scratch: np.ndarray,
) -> float:
    """Fills `counts` per trigram of the query and `words` per word, for one text.

    Returns the sum of all similarities.
    """
    counts.fill(0)
    words.fill(0)
    scratch.fill(0)
    shared = scratch[0]
    previous = scratch[1]
    matched = 0.0
    start = 0
    for term in range(len(sizes)):
        for entry in range(start, start + sizes[term]):
            if may_match[keys[entry] & _FILTER_MASK]:
                for gram in range(len(query_keys)):
                    if query_keys[gram] == keys[entry]:
                        counts[gram] += 1
                        shared[word_of[gram]] += 1
        start += sizes[term]
        before = 0.0  # the similarity of the previous word to the previous term
        for word in range(len(word_sizes)):
            similarity = (
                2 * shared[word] / (word_sizes[word] + sizes[term]) if shared[word] else 0.0
            )
            if similarity > MIN_SIMILARITY:
                matched += similarity
                words[_WORD_TOTAL, word] += similarity
                words[_WORD_BEST, word] = max(words[_WORD_BEST, word], similarity)
                words[_WORD_PHRASE, word] = max(words[_WORD_PHRASE, word], similarity * before)
                if term < main_length:
                    words[_WORD_MAIN, word] = max(words[_WORD_MAIN, word], similarity)
                if term == main_length - 1:
                    words[_WORD_HEAD, word] = similarity
            else:
                similarity = 0.0
            before = previous[word]
            previous[word] = similarity
            shared[word] = 0
    return matched


@kernel
def _summarise(
    words: np.ndarray, weights: np.ndarray, numbers: np.ndarray, length: float, out: np.ndarray
) -> None:
    """The measures that follow from `words`. `length` is the text's, relative to the average."""
    bm25 = 0.0
    main = 0.0
    covered = 0.0
    head = 0.0
    phrases = 0.0
    matched_numbers = 0.0
    units = 0.0
    n_numbers = 0
    n_units = 0
    last_word = len(weights) - 1
    for word in range(len(weights)):
        total = words[_WORD_TOTAL, word]
        bm25 += weights[word] * (total * (K1 + 1) / (total + K1 * (1 - B + B * length)))
        main += weights[word] * words[_WORD_MAIN, word]
        covered += weights[word] * words[_WORD_BEST, word]
        head = max(head, words[_WORD_HEAD, word])
        phrases += words[_WORD_PHRASE, word]
        if numbers[word]:
            matched_numbers += words[_WORD_BEST, word]
            n_numbers += 1
        else:
            last_word = word
        if word and numbers[word - 1]:
            units += words[_WORD_PHRASE, word]
            n_units += 1
    out[_BM25] = bm25
    out[_MAIN] = main
    out[_COVERED] = covered
    out[_LAST_WORD] = words[_WORD_BEST, last_word]
    out[_HEAD] = head
    out[_PHRASE] = phrases / (len(weights) - 1)
    out[_NUMBERS] = matched_numbers / n_numbers
    out[_UNITS] = units / n_units


@kernel
def measure_texts(
    query_keys: np.ndarray,
    word_of: np.ndarray,
    idf: np.ndarray,
    squared_norm: float,
    word_sizes: np.ndarray,
    weights: np.ndarray,
    numbers: np.ndarray,
    keys: np.ndarray,
    sizes: np.ndarray,
    lengths: np.ndarray,
    main_lengths: np.ndarray,
    average_lengths: np.ndarray,
) -> np.ndarray:
    """As `TextMatchEncoder._measure`. A mean of nothing is 0 / 0, which is NaN."""
    n_columns = len(average_lengths)
    n_rows = len(lengths) // n_columns
    n_words = len(weights)
    found = np.full((n_columns * _N_MEASURES + 1, n_rows), np.nan)
    if not n_words:
        return found
    may_match = np.zeros(_FILTER_MASK + 1, np.bool_)
    for key in query_keys:
        may_match[key & _FILTER_MASK] = True
    counts = np.empty(len(query_keys))
    measures = np.empty(_N_MEASURES)
    words = np.empty((5, n_words))
    scratch = np.empty((2, n_words))
    anywhere = np.zeros((n_rows, n_words))
    first_key = 0
    first_term = 0
    for text in range(len(lengths)):
        column, row = divmod(text, n_rows)
        own_sizes = sizes[first_term : first_term + lengths[text]]
        n_keys = 0
        for size in own_sizes:
            n_keys += size
        matched = _compare(
            query_keys, word_of, word_sizes, may_match, keys[first_key:], own_sizes,
            main_lengths[text], counts, words, scratch,
        )  # fmt: skip
        first_key += n_keys
        first_term += lengths[text]
        product = 0.0
        for gram in range(len(idf)):
            product += idf[gram] * np.sqrt(counts[gram])
        measures[_COSINE] = product / np.sqrt(max(n_keys, 1) * squared_norm)
        measures[_SHARE] = min(matched / max(lengths[text], 1), 1.0)
        _summarise(words, weights, numbers, lengths[text] / average_lengths[column], measures)
        for measure in range(_N_MEASURES):
            found[measure * n_columns + column, row] = measures[measure]
        for word in range(n_words):
            anywhere[row, word] = max(anywhere[row, word], words[_WORD_BEST, word])
    for row in range(n_rows):
        found[-1, row] = 0
        for word in range(n_words):
            found[-1, row] += weights[word] * anywhere[row, word]
    return found
