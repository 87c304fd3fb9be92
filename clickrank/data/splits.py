"""The rules that hold out whole queries. None of them looks at a label."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from clickrank.config import Columns, Split
from clickrank.io.artifact import Artifact
from clickrank.io.fields import GRADE, JUDGED, QUERY, SUBSETS, TEST, TRAIN, VALIDATION
from clickrank.util.groups import has_mixed_grades, is_run_start, row_keys, run_starts
from clickrank.util.workers import Workers
from encoders.columns.arrays import to_arrow, to_seconds
from encoders.columns.hashing import scramble


@dataclass(frozen=True)
class Queries:
    """One entry per query."""

    keys: np.ndarray
    times: np.ndarray
    users: np.ndarray
    """A query without a user has its own key here."""


def assign_subsets(
    queries: Queries, by: str, validation: float, test: float, seed: int
) -> np.ndarray:
    """Each query's subset, as an index into SUBSETS."""
    if by == "last_per_user":
        later, earlier = user_query_counts(queries)
        is_test = (later == 0) & (earlier > 0)
        is_validation = (later == 1) & (earlier > 0) & (validation > 0)
    else:
        fraction = split_fraction(queries, by, seed)
        is_test, is_validation = fraction >= 1 - test, fraction >= 1 - test - validation
    choices = [SUBSETS.index(TEST), SUBSETS.index(VALIDATION)]
    return np.select([is_test, is_validation], choices, SUBSETS.index(TRAIN)).astype(np.int8)


def split_fraction(queries: Queries, by: str, seed: int) -> np.ndarray:
    """A number from 0 to 1 per query. Hashed ones stay the same as the log grows."""
    if by == "time":
        order = np.lexsort((queries.keys, np.nan_to_num(queries.times, nan=-np.inf)))
        return (order.argsort() + 0.5) / len(order)
    return (scramble(queries.users if by == "user" else queries.keys, seed + 1) >> 11) / 2.0**53


def user_query_counts(queries: Queries) -> tuple[np.ndarray, np.ndarray]:
    """How many queries of the same user come later, and how many earlier."""
    order = np.lexsort((queries.keys, np.nan_to_num(queries.times, nan=-np.inf), queries.users))
    starts = run_starts(queries.users[order])
    user = np.cumsum(is_run_start(queries.users[order])) - 1
    earlier = np.arange(len(order)) - starts[user]
    later = np.diff(starts, append=len(order))[user] - 1 - earlier
    undo = order.argsort()
    return later[undo], earlier[undo]


def query_subsets(
    labelled: Artifact, columns: Columns, settings: Split, workers: Workers
) -> tuple[list[np.ndarray], np.ndarray]:
    """The subsets of each part's queries, and which of all queries have anything to rank."""
    parts = list(workers.map(partial(describe_queries, labelled, columns), labelled.parts))
    keys, times, users, usable, logged = map(np.concatenate, zip(*parts, strict=True))
    queries = Queries(keys[logged], times[logged], users[logged])
    shares = settings.validation, settings.test
    subsets = np.full(len(keys), SUBSETS.index(TRAIN), np.int8)
    subsets[logged] = assign_subsets(queries, split_rule(columns, settings), *shares, settings.seed)
    return np.split(subsets, np.cumsum([len(part[0]) for part in parts])[:-1]), usable


def split_rule(columns: Columns, settings: Split) -> str:
    return settings.by or ("time" if columns.time else "hash")


def describe_queries(labelled: Artifact, columns: Columns, part: int) -> tuple[np.ndarray, ...]:
    """Each query's key, time and user; whether it has anything to rank; and if it is the log's.

    The others are rated queries, which only train.
    """
    names = [QUERY, GRADE, columns.time, columns.user, JUDGED]
    rows = labelled.read(part, [name for name in labelled.column_names() if name in names])
    usable = has_mixed_grades(rows[QUERY].to_numpy(), rows[GRADE].to_numpy())
    firsts = rows.take(run_starts(rows[QUERY].to_numpy()))
    times = to_seconds(to_arrow(firsts[columns.time])) if columns.time else np.zeros(len(firsts))
    is_logged = judged_keys(firsts) == 0
    return firsts[QUERY].to_numpy(), times, visitor_keys(firsts, columns.user), usable, is_logged


def judged_keys(rows: pa.Table) -> np.ndarray:
    is_marked = JUDGED in rows.column_names
    return rows[JUDGED].to_numpy() if is_marked else np.zeros(len(rows), np.uint64)


def visitor_keys(firsts: pa.Table, name: str | None) -> np.ndarray:
    """The key of the user or session; where that is missing, the query's own."""
    if not name:
        return firsts[QUERY].to_numpy()
    values = to_arrow(firsts[name])
    missing = values.is_null().to_numpy(zero_copy_only=False)
    return np.where(missing, firsts[QUERY].to_numpy(), row_keys({name: values}, [name]))
