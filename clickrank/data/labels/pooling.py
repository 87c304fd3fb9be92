"""Grades for queries that are pooled over many searches: clicks over expected clicks."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from clickrank.config import Labels
from clickrank.data.labels.job import Job
from clickrank.data.splitting import Queries, assign_subsets
from clickrank.io.fields import GRADE, ITEM, QUERY
from encoders.columns.arrays import to_arrow, to_floats
from encoders.columns.hashing import combine

RATE_EDGES = (0.5, 1.0, 1.5, 2.5)
MIN_IMPRESSIONS_PER_PAIR = 3
_PRIOR_IMPRESSIONS = 20


def tally_impressions(impressions: pa.Table, job: Job) -> tuple[pd.DataFrame, int]:
    """Of the training queries: sums per position, and the number of query and item pairs."""
    assert job.split is not None
    keys, split = impressions[QUERY].to_numpy(), job.split
    subsets = assign_subsets(
        Queries(keys, keys, keys), "hash", split.validation, split.test, split.seed
    )
    training = impressions.filter(subsets == 0)
    gains = training[GRADE].to_numpy()
    sums = pd.DataFrame({"count": np.ones(len(gains)), "gain": gains, "positives": gains > 0})
    return sums.groupby(_positions(training, job)).sum(), len(np.unique(_pairs(training)))


@dataclass(frozen=True)
class Rates:
    per_position: pd.Series
    """The mean gain of one impression, where an event's gain is its grade."""
    overall: float
    prior: float

    @classmethod
    def of(cls, tallies: list[tuple[pd.DataFrame, int]], labels: Labels) -> "Rates | None":
        """None if the strongest event gives the grade."""
        sums = pd.concat(table for table, _ in tallies).groupby(level=0).sum()
        impressions, gain, positives = sums.sum()
        often = labels.pool or impressions >= MIN_IMPRESSIONS_PER_PAIR * sum(n for _, n in tallies)
        default = "rate" if often and not labels.transform and not labels.edges else "strongest"
        if (labels.method or default) != "rate" or not positives:
            return None
        overall = gain / impressions
        means = (sums["gain"] + _PRIOR_IMPRESSIONS * overall) / (sums["count"] + _PRIOR_IMPRESSIONS)
        return cls(means, overall, labels.smoothing * gain / positives)

    def grades(self, impressions: pa.Table, job: Job) -> np.ndarray:
        """For each impression, the grade of its query and item."""
        pair = np.unique(_pairs(impressions), return_inverse=True)[1]
        means = self.per_position.reindex(_positions(impressions, job), fill_value=self.overall)
        gain, expected = np.bincount(pair, impressions[GRADE].to_numpy()), np.bincount(pair, means)
        rate = (gain + self.prior) / (expected + self.prior)
        return np.where(gain > 0, np.digitize(rate, job.labels.edges or RATE_EDGES), 0)[pair]


def _pairs(impressions: pa.Table) -> np.ndarray:
    return combine(impressions[QUERY].to_numpy(), impressions[ITEM].to_numpy())


def _positions(impressions: pa.Table, job: Job) -> np.ndarray:
    if not (column := job.inputs.columns.position):
        return np.zeros(len(impressions))
    return np.nan_to_num(to_floats(to_arrow(impressions[column])), nan=-1).round()
