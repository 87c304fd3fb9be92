"""The `text_match` encoder."""

import numpy as np

from clickrank.features.chain import FittedStep
from clickrank.serving.compiled.cells import RequestCells
from clickrank.serving.compiled.step import UNUSED, Slots, slots_of
from clickrank.serving.compiled.text_measures import measure_texts
from clickrank.util.kernels import plain_array
from encoders.columns.terms import Text, Trigrams
from encoders.text.text_match import (
    MEASURES,
    TextMatchEncoder,
    with_standings,
)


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
