"""Each column's importance to the model, and its information value alone."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from clickrank.data.dataset import Dataset
from clickrank.io.fields import QUERY
from clickrank.model.attribution import BASE, Attribution
from clickrank.model.bundle import Bundle
from encoders.columns.arrays import to_seconds
from encoders.columns.batch import Batch
from encoders.numeric.bins import bin_numbers, inner_edges
from encoders.supervised.woe import information_value, weight_of_evidence

SHAP_ROWS = 1_000
IV_ROWS = 50_000
BANDS = {0.02: "useless", 0.1: "weak", 0.3: "medium", 0.5: "strong", np.inf: "suspect"}
_RARE = 10  # expected events; smaller levels would look informative by chance


class Importance(NamedTuple):
    column: str
    shap: float
    gain: float


class Information(NamedTuple):
    column: str
    value: float
    band: str


def importances(bundle: Bundle, data: Dataset, rows: pa.Table) -> list[Importance]:
    """Shares of all gain, and of the SHAP values' spread within a query, which moves the order."""
    queries, attribution = rows[QUERY].to_numpy(), Attribution(bundle)
    whole_queries = rows.filter(np.isin(queries, queries[:SHAP_ROWS]))
    matrix = bundle.matrix(data.batch(whole_queries, training=False))
    shap = attribution.contributions(matrix[:SHAP_ROWS]).drop(columns=BASE)
    spread = (shap - shap.groupby(queries[:SHAP_ROWS]).transform("mean")).abs().mean()
    table = pd.DataFrame({"shap": spread, "gain": attribution.gains()})
    table = (table / table.sum()).fillna(0).sort_values("shap", ascending=False, kind="stable")
    return [Importance(*row) for row in table.itertuples()]


def information_values(data: Dataset) -> list[Information]:
    """Rows count by `data.attention`, so a column gets no credit for where its items were shown."""
    part, names = data.training_parts[0], data.candidates
    rows = data.table(part, names).take(np.flatnonzero(data.subsets(part) == 0)[:IV_ROWS])
    batch, kinds = data.batch(rows, training=True), data.schema.kinds
    entries = [_information(batch, n, kinds[n]) for n in names if kinds[n] != "vector"]
    return sorted(entries, key=lambda entry: -entry.value)


def _information(batch: Batch, name: str, kind: str) -> Information:
    events = batch.labels() > batch.labels().min()
    views = np.ones(len(events)) if batch.weights is None else batch.weights
    if kind in ("number", "time"):
        numbers = batch.numbers(name) if kind == "number" else to_seconds(batch.columns[name])
        codes = bin_numbers(numbers, inner_edges(numbers, 10, "quantile"))
    else:
        levels = batch.levels([name])
        codes, events, views = levels.codes, levels.spread(events), levels.spread(views)
    expected = np.bincount(codes, views) * events.sum() / views.sum()
    codes = np.where(expected[codes] < _RARE, 0, codes + 1)
    count, hits = np.bincount(codes, views), np.bincount(codes, events)
    woe = weight_of_evidence(count, hits, count.sum(), hits.sum(), 0.5)
    value = information_value(count, hits, woe)
    band = next(band for top, band in BANDS.items() if value < top)
    if band == "useless" and count[0] > count.sum() / 2:  # most rows were pooled as rare
        band = "unknown"
    return Information(name, value, band)
