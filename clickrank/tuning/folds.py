"""Validation folds in memory, cut by the split's own rule. They hold no test query."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from clickrank.config import Split
from clickrank.data import splitting
from clickrank.data.dataset import Dataset
from clickrank.data.splitting import Queries
from clickrank.io.fields import GRADE, QUERY, SUBSETS, TEST
from clickrank.util.errors import ClickrankError
from clickrank.util.groups import has_mixed_grades, run_numbers
from encoders.core.batch import Batch

N_FOLDS = 3
MAX_ROWS = 400_000
_FOLD_SHARE = 0.2
_MIN_QUERIES = 10


@dataclass(frozen=True)
class Fold:
    training: Batch
    validation: Batch
    validation_grades: np.ndarray


def validation_folds(data: Dataset, settings: Split) -> list[Fold]:
    rows, queries = _development_rows(data)
    keys, grades = rows[QUERY].to_numpy(), rows[GRADE].to_numpy()
    usable, query, folds = has_mixed_grades(keys, grades), run_numbers(keys), []
    by = splitting.split_rule(data.columns, settings)
    for number in range(N_FOLDS):
        masks = [m & usable for m in _cut(queries, by, settings.seed, number)]
        if min(mask.sum() for mask in masks) >= _MIN_QUERIES:
            training, validation = (rows.filter(mask[query]) for mask in masks)
            batches = data.batch(training, training=True), data.batch(validation, training=False)
            folds.append(Fold(*batches, validation[GRADE].to_numpy()))
    if not folds:
        raise ClickrankError("Too few usable queries to tune on. Add data.")
    return folds


def _development_rows(data: Dataset) -> tuple[pa.Table, Queries]:
    """Parts are random samples of whole queries, so a large log is tuned on its first few."""
    tables, described = list[pa.Table](), []
    for part in data.parts:
        if sum(map(len, tables)) >= MAX_ROWS:
            break
        table = data.table(part, [*data.candidates, *data.activity_columns])
        tables.append(table.filter(data.subsets(part) != SUBSETS.index(TEST)))
        keys, times, users, _ = splitting.describe_queries(data.labelled, data.columns, part)
        kept = np.isin(keys, tables[-1][QUERY].to_numpy())
        described.append((keys[kept], times[kept], users[kept]))
    queries = Queries(*(np.concatenate(column) for column in zip(*described, strict=True)))
    return pa.concat_tables(tables).combine_chunks(), queries


def _cut(queries: Queries, by: str, seed: int, number: int) -> tuple[np.ndarray, np.ndarray]:
    """Which queries train and which validate. Where time matters, training is always earlier."""
    if by == "last_per_user":
        later, earlier = splitting.user_query_counts(queries)
        return (later > number) | (earlier == 0), (later == number) & (earlier > 0)
    fraction = splitting.split_fraction(queries, by, seed)
    if by == "time":
        block = (1 - fraction) // _FOLD_SHARE
        return block > number, block == number
    block = fraction / (fraction.max() + 1e-9) * N_FOLDS // 1
    return block != number, block == number
