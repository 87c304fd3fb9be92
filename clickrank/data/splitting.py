"""The rules that hold out whole queries. None of them looks at a label."""

from dataclasses import dataclass

import numpy as np

from clickrank.io.fields import SUBSETS, TEST, TRAIN, VALIDATION
from clickrank.util.groups import is_run_start, run_starts
from encoders.core.hashing import scramble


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
    """Each query's role, as a place in ROLES."""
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
    """Each query's place between 0 and 1. Hashed places stay the same as the log grows."""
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
