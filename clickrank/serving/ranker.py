"""Scoring with a published model."""

from collections.abc import Collection
from pathlib import Path

import numpy as np
import pandas as pd

from clickrank.model.attribution import Attribution
from clickrank.model.bundle import Bundle
from clickrank.model.registry import find_bundle
from clickrank.serving.candidates import CandidateReader
from clickrank.serving.matrix import Scorer
from clickrank.util.groups import ranks_within
from encoders.core.batch import Batch


class Ranker:
    """Takes candidates under the log's column names, without labels or positions.

    Rows form a query by search id if that is there, and otherwise by the query and user columns.
    Catalog columns may be left out: the bundle fills them in.
    """

    def __init__(self, bundle: Bundle):
        self._bundle = bundle
        self._scorer = Scorer(bundle)
        self._reader = CandidateReader(bundle)

    @classmethod
    def load(
        cls, bundle: str | Path, *, workdir: str | Path | None = None, trusted: Collection[str] = ()
    ) -> "Ranker":
        """From a bundle's folder, or from a model's `name` or `name@v3` in the workdir.

        `trusted` names the encoders of your own, as `module:Class`, that it may import.
        """
        return cls(Bundle.load(find_bundle(bundle, workdir), trusted))

    @property
    def required_columns(self) -> list[str]:
        return list(self._reader.required)

    def score(self, frame: pd.DataFrame) -> np.ndarray:
        """One float per row. Higher is better; only the order within a query means something."""
        return self._scorer.scores(self._batch(frame))

    def rank(self, frame: pd.DataFrame) -> pd.DataFrame:
        """The rows with `score` and `rank`: query after query, each best first."""
        batch = self._batch(frame)
        scores = self._scorer.scores(batch)
        ranks = ranks_within(batch.queries(), scores)
        own = {name: f"input_{name}" for name in ("score", "rank")}
        ranked = frame.rename(columns=own).assign(score=scores, rank=ranks)
        return ranked.iloc[np.lexsort((ranks, batch.queries()))]

    def explain(self, frame: pd.DataFrame) -> pd.DataFrame:
        """What each column adds to each row's score. With `(base)`, a row adds up to its score."""
        bundle = self._bundle
        attribution = Attribution(bundle.chain, bundle.layout, bundle.booster)
        return attribution.contributions(bundle.matrix(self._batch(frame))).set_axis(frame.index)

    def _batch(self, frame: pd.DataFrame) -> Batch:
        columns = self._reader.columns(frame, "The frame")
        return self._reader.batch(columns, self._reader.query_keys(columns, len(frame)))
