"""Scoring with a published model."""

import warnings
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from clickrank.activity.events import Events
from clickrank.activity.features import ITEM_SILENCE, ActivityFeatures
from clickrank.activity.history import Memory, Passed
from clickrank.io.fields import ACTIVITY, VISITOR_SILENCE
from clickrank.io.values.conversion import TYPES
from clickrank.model.attribution import Attribution
from clickrank.model.bundle import Bundle
from clickrank.model.prediction import Predictor
from clickrank.model.registry import find_bundle
from clickrank.model.trees import narrowed
from clickrank.serving.activity import activity_of, require_matching_items
from clickrank.serving.audit import Audit, InputWarning, KnownIds
from clickrank.serving.candidates import CandidateReader
from clickrank.serving.duplicates import without_duplicates
from clickrank.serving.lists import Unfolding, holds_lists
from clickrank.serving.matrix import MatrixBuilder
from clickrank.util.errors import ClickrankError
from clickrank.util.groups import ranks_within
from encoders.columns.batch import Batch


class Ranker:
    """Takes candidates under the log's column names, without labels or positions.

    Rows form a query by search id if that is there, and otherwise by the query and user columns.
    Catalog columns may be left out: the bundle fills them in.
    Unreadable values, and ids that are nearly all unknown, give an `InputWarning`.
    """

    def __init__(self, bundle: Bundle):
        self.bundle, self.activity_features = bundle, None
        if bundle.activity:
            spec, catalog = bundle.activity.spec, bundle.catalogs.get("items")
            self.activity_features = ActivityFeatures(
                spec, bundle.columns, catalog and catalog.only(spec.attributes)
            )
        self.reader = CandidateReader(bundle, self.activity_features)
        self.fallback = Ranker(other) if (other := bundle.without_activity()) else None
        read = [name for name in bundle.chain.columns if name.startswith(ACTIVITY)]
        silences = [
            VISITOR_SILENCE,
            *[ITEM_SILENCE]
            * bool(self.activity_features and "item" in self.activity_features.scopes),
        ]
        self.activity_columns = list(dict.fromkeys([*read, *silences])) if bundle.activity else []
        self.known_ids = KnownIds(bundle)
        self._matrix = MatrixBuilder(bundle)
        self._trees = Predictor(
            narrowed(bundle.booster, bundle.layout.names, self._matrix.features)
        )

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

    def score(self, frame: pd.DataFrame, activity: pd.DataFrame | None = None) -> np.ndarray:
        """One float per row. Higher is better; only the order within a query means something.

        Parameters
        ----------
        frame : DataFrame
            One row per candidate, of any number of queries.
        activity : DataFrame, optional
            Events in the log's shape, for a model with `[activity]`. A search sees those strictly
            before its time. Events that the model was trained on count once.

        Examples
        --------
        >>> query = {"user_id": "u7", "keywords": "cheap bags", "device": "phone"}
        >>> candidates = pd.DataFrame(query | {"product_id": ["00001", "00002"]})
        >>> Ranker.load("shop").score(candidates).shape
        (2,)
        """
        return self.score_batch(*self._read(frame, activity))

    def rank(self, frame: pd.DataFrame, activity: pd.DataFrame | None = None) -> pd.DataFrame:
        """The rows with `score` and `rank`: query after query, each best first.

        Parameters
        ----------
        frame : DataFrame
            As for `score`. Its own `score` and `rank` come back with the prefix `input_`.
            If the log had one row per search, this may too; the result has one row per item.
        activity : DataFrame, optional
            As for `score`.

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
        batch, memory = self._read(frame, activity)
        scores = self.score_batch(batch, memory)
        ranks = ranks_within(batch.queries(), scores)
        own = {name: f"input_{name}" for name in ("score", "rank")}
        ranked = frame.rename(columns=own).assign(score=scores, rank=ranks)
        return ranked.iloc[np.lexsort((ranks, batch.queries()))]

    def explain(self, frame: pd.DataFrame, activity: pd.DataFrame | None = None) -> pd.DataFrame:
        """What each column adds to each row's score. With `(base)`, a row adds up to its score.

        Parameters
        ----------
        frame : DataFrame
            As for `score`.
        activity : DataFrame, optional
            As for `score`.

        Examples
        --------
        >>> query = {"user_id": "u7", "keywords": "cheap bags", "device": "phone"}
        >>> candidates = pd.DataFrame(query | {"product_id": ["00001", "00002"]})
        >>> ranker = Ranker.load("shop")
        >>> np.allclose(ranker.explain(candidates).sum(axis=1), ranker.score(candidates), atol=1e-5)
        True
        """
        batch, memory = self._read(frame, activity)
        batch, places = without_duplicates(batch, self.bundle)
        is_stale = self._is_stale(batch, memory)
        found = Attribution(self.bundle).contributions(self.bundle.matrix(batch))
        if self.fallback and is_stale.any():
            bundle = self.fallback.bundle
            others = Attribution(bundle).contributions(bundle.matrix(batch))
            found.loc[is_stale] = others.reindex(columns=found.columns, fill_value=0).loc[is_stale]
        return found.iloc[places].set_axis(frame.index)

    # The methods below are for clickrank's own use.

    def features(self, frame: pd.DataFrame, activity: pd.DataFrame | None = None) -> pd.DataFrame:
        """The activity columns."""
        batch, memory = self._read(frame, activity)
        self.describe(batch, memory)
        found = {n: v.to_numpy() for n, v in batch.columns.items() if n.startswith(ACTIVITY)}
        return pd.DataFrame(found, frame.index)

    def memory(self, events: Events | None = None) -> Memory | None:
        """What the bundle kept of training, together with the events."""
        return self.bundle.activity and Passed(self.bundle.activity.history, events)

    def describe(self, batch: Batch, memory: Memory | None = None) -> None:
        """Adds the activity columns to the batch."""
        if not self.activity_features or not (memory := memory or self.memory()):
            return
        batch.add_numbers(
            self.activity_features.describe(self.activity_features.with_attributes(batch), memory)
        )

    def warm_up(self) -> None:
        """Builds what the first request would otherwise wait for."""
        if self.bundle.activity:
            self.bundle.activity.history.warm_up()
        kinds = self.bundle.schema.kinds
        blank = {name: pa.nulls(1, TYPES[kinds[name]]) for name in self.reader.required}
        for ranker in filter(None, (self, self.fallback)):
            batch = self.reader.batch(dict(blank), np.zeros(1))
            ranker._is_stale(batch, None)
            with suppress(Exception):  # an encoder of the user's may fail on missing values
                ranker._predict(batch)

    def score_batch(self, batch: Batch, memory: Memory | None = None) -> np.ndarray:
        """Files, the service, the gate and evaluation all score here."""
        if not batch.n_rows:
            return np.zeros(0)
        batch, places = without_duplicates(batch, self.bundle)
        is_stale = self._is_stale(batch, memory)
        if not self.fallback or not is_stale.any():
            return self._predict(batch)[places]
        others = self.fallback._predict(batch.copy())
        return (others if is_stale.all() else np.where(is_stale, others, self._predict(batch)))[
            places
        ]

    def _predict(self, batch: Batch) -> np.ndarray:
        return self._trees(self._matrix.build(batch))

    def _is_stale(self, batch: Batch, memory: Memory | None) -> np.ndarray:
        """Describes the batch, unless it has its activity columns from a training run."""
        if not self.activity_features:
            return np.zeros(batch.n_rows, bool)
        if VISITOR_SILENCE not in batch.columns:
            self.describe(batch, memory)
        for name in set(self.activity_columns) - set(batch.columns):
            batch.columns[name] = pa.nulls(batch.n_rows, pa.float32())
        return self.activity_features.is_stale(batch)

    def _read(
        self, frame: pd.DataFrame, activity: pd.DataFrame | None
    ) -> tuple[Batch, Memory | None]:
        if holds_lists(frame, self.bundle):
            raise ClickrankError(
                f"The frame, column {self.bundle.columns.item!r}: give one item per row, not "
                "lists. `Ranker.rank` takes lists, and returns one row per item."
            )
        batch = self.reader.read(frame, audit=(audit := Audit(self.known_ids)))
        events, found = (None, []) if activity is None else activity_of(self.bundle, activity)
        if events is not None:
            require_matching_items(
                self.bundle, events, batch.levels([self.bundle.columns.item]).keys
            )
        for warning in audit.warnings + found:
            warnings.warn(warning, InputWarning, stacklevel=3)
        return batch, self.memory(events)
