"""A bundle compiled for requests: how they are read, the feature plan, and the trees."""

from collections.abc import Sequence

import numpy as np

from clickrank.model.bundle import Bundle
from clickrank.model.forest import Forest
from clickrank.serving.candidates import CandidateReader
from clickrank.serving.compiled.cells import RequestCells
from clickrank.serving.compiled.members import as_sets, take
from clickrank.serving.compiled.plan import Plan
from clickrank.serving.compiled.reader import CellReader
from clickrank.util.keys import text_keys


class CompiledScorer:
    """`models` are the model and, if it has one, its fallback, both narrowed.

    They share one plan, so that the features of a large catalog are computed and kept once.
    """

    def __init__(
        self,
        bundle: Bundle,
        models: Sequence[Bundle],
        reader: CandidateReader,
        activity_names: Sequence[str],
    ):
        self.reader = CellReader(bundle, reader)
        features = list(dict.fromkeys(name for model in models for name in model.layout.names))
        self.plan = Plan(bundle.chain, features, self.reader.catalogs, activity_names)
        self._forests = [
            Forest(model.booster, [self.plan.slots[name] for name in model.layout.names])
            for model in models
        ]

    def score(
        self, cells: RequestCells, activity: np.ndarray, needs_fallback: np.ndarray
    ) -> np.ndarray:
        """`activity` has one row per name, in single precision."""
        matrix = self.plan.matrix(cells, activity)
        model = self._forests[0]
        fallback = self._forests[-1]
        n_stale = np.count_nonzero(needs_fallback)
        if fallback is model or not n_stale:
            return model.score(matrix)
        if n_stale == cells.n_rows:
            return fallback.score(matrix)
        return np.where(needs_fallback, fallback.score(matrix), model.score(matrix))

    def warm_up(self, blank: RequestCells, activity: np.ndarray) -> None:
        matrix = self.plan.warm_up(blank, activity)
        for forest in self._forests:
            forest.score(matrix)
        # Missing values do not reach the kernel that gathers lists.
        take(as_sets([2], text_keys(["a", "b"])), blank.groups)
