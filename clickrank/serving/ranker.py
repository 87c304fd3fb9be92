"""Scoring with a published model."""

import warnings
from collections.abc import Collection
from pathlib import Path

import numpy as np
import pandas as pd

from clickrank.model.attribution import Attribution
from clickrank.model.bundle import Bundle
from clickrank.model.registry import find_bundle
from clickrank.model.trees import narrowed
from clickrank.serving.audit import Audit, InputWarning, KnownIds
from clickrank.serving.candidates import CandidateReader
from clickrank.serving.duplicates import without_duplicates
from clickrank.serving.lists import Unfolding, holds_lists
from clickrank.serving.matrix import MatrixBuilder
from clickrank.util.errors import ClickrankError
from clickrank.util.groups import ranks_within
from encoders.core.batch import Batch


class Ranker:
    """Takes candidates under the log's column names, without labels or positions.

    Rows form a query by search id if that is there, and otherwise by the query and user columns.
    Catalog columns may be left out: the bundle fills them in.
    Unreadable values, and ids that are nearly all unknown, give an `InputWarning`.
    """

    def __init__(self, bundle: Bundle):
        self.bundle, self.reader = bundle, CandidateReader(bundle)
        self.known_ids = KnownIds(bundle)
        self._matrix = MatrixBuilder(bundle)
        self._booster = narrowed(bundle.booster, bundle.layout.names, self._matrix.features)

    @classmethod
    def load(
        cls, bundle: str | Path, *, workdir: str | Path | None = None, trusted: Collection[str] = ()
    ) -> "Ranker":
        """Open a published model.

        Parameters
        ----------
        bundle : str or Path
            A bundle's folder, a model's `name` for its current version, or `name@v3`.
        workdir : str or Path, optional
            Where named models are; by default `$CLICKRANK_WORKDIR` or `.clickrank`.
        trusted : collection of str
            The encoders of your own, as `module:Class`, that the bundle may import.

        Examples
        --------
        The examples in this class use the model that `make demo` trains.

        >>> ranker = Ranker.load("shop")
        """
        return cls(Bundle.load(find_bundle(bundle, workdir), trusted))

    @property
    def required_columns(self) -> list[str]:
        """The columns that candidates must have.

        Examples
        --------
        >>> sorted(Ranker.load("shop").required_columns)
        ['device', 'keywords', 'product_id', 'user_id']
        """
        return list(self.reader.required)

    def score(self, frame: pd.DataFrame) -> np.ndarray:
        """One float per row. Higher is better; only the order within a query means something.

        Parameters
        ----------
        frame : DataFrame
            One row per candidate, of any number of queries.

        Examples
        --------
        >>> query = {"user_id": "u7", "keywords": "cheap bags", "device": "phone"}
        >>> candidates = pd.DataFrame(query | {"product_id": ["00001", "00002"]})
        >>> Ranker.load("shop").score(candidates).shape
        (2,)
        """
        return self.score_batch(self._read(frame))

    def rank(self, frame: pd.DataFrame) -> pd.DataFrame:
        """The rows with `score` and `rank`: query after query, each best first.

        Parameters
        ----------
        frame : DataFrame
            As for `score`. Its own `score` and `rank` come back with the prefix `input_`.
            If the log had one row per search, this may too; the result has one row per item.

        Examples
        --------
        >>> query = {"user_id": "u7", "keywords": "cheap bags", "device": "phone"}
        >>> candidates = pd.DataFrame(query | {"product_id": ["00001", "00002"]})
        >>> Ranker.load("shop").rank(candidates)["rank"].tolist()
        [1, 2]
        """
        if holds_lists(frame, self.bundle):
            unfolding = Unfolding(self.bundle, "The frame")
            frame = unfolding.frame(frame)
            for warning in unfolding.warnings:
                warnings.warn(warning, InputWarning, stacklevel=2)
        scores = self.score_batch(batch := self._read(frame))
        ranks = ranks_within(batch.queries(), scores)
        own = {name: f"input_{name}" for name in ("score", "rank")}
        ranked = frame.rename(columns=own).assign(score=scores, rank=ranks)
        return ranked.iloc[np.lexsort((ranks, batch.queries()))]

    def explain(self, frame: pd.DataFrame) -> pd.DataFrame:
        """What each column adds to each row's score. With `(base)`, a row adds up to its score.

        Parameters
        ----------
        frame : DataFrame
            As for `score`.

        Examples
        --------
        >>> query = {"user_id": "u7", "keywords": "cheap bags", "device": "phone"}
        >>> candidates = pd.DataFrame(query | {"product_id": ["00001", "00002"]})
        >>> ranker = Ranker.load("shop")
        >>> np.allclose(ranker.explain(candidates).sum(axis=1), ranker.score(candidates), atol=1e-5)
        True
        """
        batch, places = without_duplicates(self._read(frame), self.bundle)
        contributions = Attribution(self.bundle).contributions(self.bundle.matrix(batch))
        return contributions.iloc[places].set_axis(frame.index)

    def score_batch(self, batch: Batch) -> np.ndarray:
        """For clickrank's own use: files, the service, the gate and evaluation all score here."""
        if not batch.n_rows:
            return np.zeros(0)
        batch, places = without_duplicates(batch, self.bundle)
        matrix = self._matrix.build(batch)
        scores = self._booster.inplace_predict(matrix, validate_features=False)
        return scores.astype(np.float64)[places]

    def _read(self, frame: pd.DataFrame) -> Batch:
        if holds_lists(frame, self.bundle):
            raise ClickrankError(
                f"The frame, column {self.bundle.columns.item!r}: give one item per row, not "
                "lists. `Ranker.rank` takes lists, and returns one row per item."
            )
        batch = self.reader.read(frame, audit=(audit := Audit(self.known_ids)))
        for warning in audit.warnings:
            warnings.warn(warning, InputWarning, stacklevel=3)
        return batch
