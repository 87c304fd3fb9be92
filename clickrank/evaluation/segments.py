"""Results for kinds of query, and the queries that gained and lost most."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from clickrank.data.dataset import Dataset
from clickrank.evaluation.metrics import MODEL, SCALE, WITHOUT_ACTIVITY
from clickrank.evaluation.statistics import MIN_FOR_INTERVAL, Interval, interval
from clickrank.features.chain import Chain, Step, fit_steps
from clickrank.io.fields import PREFIX, VISITOR_SILENCE
from clickrank.io.output import as_cells
from clickrank.model.bundle import Bundle
from clickrank.ranking.audit import KnownIds
from clickrank.util.groups import run_starts
from clickrank.util.names import listing
from clickrank.util.workers import Workers
from encoders.columns.batch import Batch

MAX_LEVELS = 6
MOVERS = 8
FREQUENT = 10
"""A query is so if it has as many training rows as that many searches do on average."""


class Segment(NamedTuple):
    """The deciding metric on one kind of query. With few queries there are no intervals."""

    by: str
    name: str
    queries: int
    model: float
    interval: Interval | None
    baselines: dict[str, float]
    best: str
    """The baseline that does best on these queries."""
    lead_interval: Interval | None
    without_activity: float | None = None

    @property
    def lead(self) -> float:
        return self.model - self.baselines[self.best]


class Mover(NamedTuple):
    query: str
    searches: int
    change: float
    """The change in the query's deciding metric, times its number of searches."""


class Movers(NamedTuple):
    reference: str
    gained: list[Mover]
    lost: list[Mover]


class TrainingCounts:
    """How often training saw each item, user and query, and each item's mean grade."""

    def __init__(
        self, data: Dataset, pooled: bool, text: str | None, searches: int, workers: Workers
    ):
        """`text` is the query's column of words, and `searches` counts those of training."""
        roles = data.columns
        keys = {"item": [roles.item], "user": [roles.user] if roles.user else []}
        keys["query"] = [] if pooled else [text] if text else roles.query
        steps = [Step(encoder="target", columns=[roles.item], name=f"{PREFIX}popularity")] + [
            Step(encoder="frequency", columns=columns, options={"cross": True}, name=PREFIX + name)
            for name, columns in keys.items()
            if columns
        ]
        rows = partial(data.training_batch, labels=True)
        self._chain = fit_steps(Chain(), steps, rows, data.training_parts, workers)
        self.columns = self._chain.columns
        self._frequent_share = (FREQUENT - 0.5) / searches

    def describe(self, batch: Batch) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Each row's popularity, and each query's segments."""
        seen = {n.removeprefix(PREFIX): v for n, v in self._chain.encode(batch).dense.items()}
        segments = _by_novelty({role: shares > 0 for role, shares in seen.items()}, batch)
        if "query" in seen:
            shares = seen["query"][run_starts(batch.queries())]
            kinds = [shares >= self._frequent_share, shares > 0]
            segments["Queries"] = np.select(kinds, ["frequent", "rare"], "unseen")
        return seen["popularity"], segments


class ModelCounts:
    """What a bundle still tells of its training rows, for a holdout."""

    def __init__(self, bundle: Bundle):
        self._item = bundle.columns.item
        self._known = KnownIds(replace(bundle, catalogs={}))  # listed is not trained on
        self.columns = [self._item, *self._known.columns]
        of_items = [link for link in bundle.chain.links if link.step.columns == [self._item]]
        self.popularity = [link for link in of_items if link.step.encoder == "target"][:1]

    def describe(self, batch: Batch) -> tuple[np.ndarray | None, dict[str, np.ndarray]]:
        known = {
            "item" if name == self._item else "user": self._known.has(name, batch)
            for name in self._known.columns
        }
        encoded = Chain(self.popularity).encode(batch).dense
        return next(iter(encoded.values()), None), _by_novelty(known, batch)


def _by_novelty(known: dict[str, np.ndarray], batch: Batch) -> dict[str, np.ndarray]:
    """`known` says for each row whether training had its "item" and its "user"."""
    starts = run_starts(batch.queries())
    segments = {}
    if "item" in known:
        all_known = np.minimum.reduceat(known["item"], starts)
        segments["Items"] = np.where(all_known, "all known", "some new")
    if "user" in known:
        segments["Users"] = np.where(known["user"][starts], "known", "new")
    return segments


def by_activity(batch: Batch) -> dict[str, np.ndarray]:
    silence = batch.numbers(VISITOR_SILENCE)[run_starts(batch.queries())]
    return {"Visitor's earlier activity": np.where(np.isnan(silence), "none", "some")}


def query_texts(batch: Batch, names: Sequence[str]) -> dict[str, pd.Series]:
    starts = pa.array(run_starts(batch.queries()))
    return {name: _texts(batch.columns[name].take(starts)) for name in names}


def naming_columns(data: Dataset) -> list[str]:
    """Search ids that were made up, for moments or for a log of lists, mean nothing to people."""
    roles = data.columns
    if data.answers:
        return [roles.session or roles.user or str(roles.time)]
    visit = [name for name in (roles.user, roles.time) if name]
    return roles.query or (visit if roles.parallel else roles.search)


def query_names(batch: Batch, data: Dataset) -> pd.Series:
    """By the `naming_columns`, or without any by the items."""
    if texts := list(query_texts(batch, naming_columns(data)).values()):
        return texts[0].str.cat(texts[1:], sep=" · ") if texts[1:] else texts[0]
    items = _texts(batch.columns[data.columns.item]).groupby(batch.queries())
    return items.agg(lambda shown: listing(sorted(shown), 3))


def _texts(values: pa.Array) -> pd.Series:
    if pa.types.is_timestamp(values.type):
        values = values.cast(pa.timestamp("s", values.type.tz), safe=False)
    return as_cells(values).fill_null("(missing)").to_pandas()


def by_level(segments: pd.DataFrame) -> Iterator[tuple[str, str, np.ndarray]]:
    """Each column's commonest values, and which queries have them."""
    for name, labels in segments.items():
        if labels.nunique() < 2:  # it would repeat the whole
            continue
        common = labels.value_counts().index[:MAX_LEVELS]
        labels = labels.where(labels.isin(common), "(others)")
        for level in dict.fromkeys([*common, *labels.unique()]):
            yield str(name), level, (labels == level).to_numpy()


def by_segment(values: pd.DataFrame, segments: pd.DataFrame) -> list[Segment]:
    """`values` has a column per ranker, and SCALE. Both have a row per query."""
    return [_segment(by, level, values[is_in]) for by, level, is_in in by_level(segments)]


def _segment(by: str, name: str, values: pd.DataFrame) -> Segment:
    ours, scales = values[MODEL], values[SCALE]
    means = (values.drop(columns=SCALE).sum() / scales.sum()).to_dict()
    model, without_activity = means.pop(MODEL), means.pop(WITHOUT_ACTIVITY, None)
    best = max(means, key=means.__getitem__)
    spread, lead = (
        interval(measured, scales) if len(values) >= MIN_FOR_INTERVAL else None
        for measured in (ours, ours - values[best])
    )
    return Segment(by, name, len(values), model, spread, means, best, lead, without_activity)


def movers(values: pd.DataFrame, names: pd.Series, reference: str) -> Movers:
    """Searches with the same query count together, and weigh by their number."""
    groups = values.groupby(names)
    sums, searches = groups.sum(), groups.size()
    changes = ((sums[MODEL] - sums[reference]) / sums[SCALE] * searches).sort_values(kind="stable")

    def rows(chosen: pd.Series) -> list[Mover]:
        return [
            Mover(name[:120], int(searches[name]), change)
            for name, change in chosen.iloc[:MOVERS].items()
        ]

    return Movers(reference, rows(changes[changes > 0].iloc[::-1]), rows(changes[changes < 0]))
