"""Grades for queries that are pooled over many searches: clicks over expected clicks."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from clickrank.config import Labels
from clickrank.data.labels.job import Job
from clickrank.data.splitting import Queries, assign_subsets
from clickrank.io.fields import GRADE, ITEM, QUERY
from encoders.core.arrays import to_arrow, to_floats
from encoders.core.hashing import combine

RATE_EDGES = (0.5, 1.0, 1.5, 2.5)
SHOWINGS_WORTH_A_RATE = 3
_PRIOR_SHOWINGS = 20


def tally_showings(showings: pa.Table, job: Job) -> tuple[pd.DataFrame, int]:
    """Of the training queries: sums per position, and the number of query and item pairs."""
    assert job.split is not None
    keys, split = showings[QUERY].to_numpy(), job.split
    subsets = assign_subsets(
        Queries(keys, keys, keys), "hash", split.validation, split.test, split.seed
    )
    training = showings.filter(subsets == 0)
    gains = training[GRADE].to_numpy()
    sums = pd.DataFrame({"showings": np.ones(len(gains)), "gain": gains, "positives": gains > 0})
    return sums.groupby(_positions(training, job)).sum(), len(np.unique(_pairs(training)))


@dataclass(frozen=True)
class Rates:
    per_position: pd.Series
    """The mean gain of one showing, where an event's gain is its grade."""
    overall: float
    prior: float

    @classmethod
    def of(cls, tallies: list[tuple[pd.DataFrame, int]], labels: Labels) -> "Rates | None":
        """None if the strongest event gives the grade."""
        sums = pd.concat(table for table, _ in tallies).groupby(level=0).sum()
        showings, gain, positives = sums.sum()
        often = labels.pool or showings >= SHOWINGS_WORTH_A_RATE * sum(n for _, n in tallies)
        usual = "rate" if often and not labels.transform and not labels.edges else "strongest"
        if (labels.method or usual) != "rate" or not positives:
            return None
        overall = gain / showings
        means = (sums["gain"] + _PRIOR_SHOWINGS * overall) / (sums["showings"] + _PRIOR_SHOWINGS)
        return cls(means, overall, labels.smoothing * gain / positives)

    def grades(self, showings: pa.Table, job: Job) -> np.ndarray:
        """For each showing, the grade of its query and item."""
        pair = np.unique(_pairs(showings), return_inverse=True)[1]
        usual = self.per_position.reindex(_positions(showings, job), fill_value=self.overall)
        gain, expected = np.bincount(pair, showings[GRADE].to_numpy()), np.bincount(pair, usual)
        rate = (gain + self.prior) / (expected + self.prior)
        return np.where(gain > 0, np.digitize(rate, job.labels.edges or RATE_EDGES), 0)[pair]


def _pairs(showings: pa.Table) -> np.ndarray:
    return combine(showings[QUERY].to_numpy(), showings[ITEM].to_numpy())


def _positions(showings: pa.Table, job: Job) -> np.ndarray:
    if not (column := job.inputs.columns.position):
        return np.zeros(len(showings))
    return np.nan_to_num(to_floats(to_arrow(showings[column])), nan=-1).round()
