"""What is likely to spoil a model, as far as it shows before training."""

from collections.abc import Iterator

import numpy as np

from clickrank.config import Config
from clickrank.config.durations import DAY
from clickrank.data.labels.inputs import UNLISTED
from clickrank.data.labels.job import newest_plausible
from clickrank.data.position_bias import attention_of
from clickrank.io.fields import TEST
from clickrank.results.fit import Encoded
from clickrank.results.rows import Labelled, SplitQueries
from clickrank.results.run import log_warnings
from clickrank.tracking.launch import NO_URI
from encoders.columns.arrays import to_arrow, to_seconds

FEW_TEST_QUERIES = 200


def likely_problems(
    config: Config, labelled: Labelled, split: SplitQueries, encoded: Encoded
) -> Iterator[str]:
    data, queries = labelled.dataset(split), split.queries
    yield from map(str, log_warnings(labelled))
    if rejected := labelled.rejected.total():
        yield f"{rejected:,} of {labelled.records:,} records were rejected, for the reasons above."
    yield from map(str, encoded.warnings)
    yield from map(str, attention_of(data, config.position)[1])
    if not config.columns.position and not config.columns.label and not config.recommend:
        yield "There is no columns.position, so the model partly copies the old ranker."
    if config.mlflow and not config.mlflow.uri:
        yield f"{NO_URI}, so nothing will be logged."
    if (usable := queries[TEST].usable) < FEW_TEST_QUERIES:
        yield f"Only {usable} test {labelled.lists} are usable, so metrics will be rough."
    if 10 * sum(n.usable for n in queries.values()) < labelled.queries and not config.recommend:
        yield "Over 90% of queries have one grade only. Check columns.search and the event grades."
    for key, subject in ((data.columns.item, "items"), (data.columns.user, "users")):
        what = UNLISTED.format(key, subject)
        if 5 * (count := labelled.counts.get(what, 0)) > labelled.rows:
            yield f"{count / labelled.rows:.0%} are {what}. Are the ids spelt alike in both?"
    if data.columns.time:
        seconds = to_seconds(to_arrow(labelled.read(0, [data.columns.time])[0]))
        days, events = np.unique(seconds[~np.isnan(seconds)] // DAY, return_counts=True)
        if len(days) and newest_plausible(days * DAY, events) < days[-1] * DAY:
            last = np.datetime64(int(days[-1]), "D")
            yield f"A few events lie far after the rest, up to {last}. data.window_days drops them."
