"""The held-out model on the test queries, beside the baselines."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from clickrank.config import Evaluate
from clickrank.data.dataset import Dataset
from clickrank.evaluation import measures
from clickrank.evaluation.columns import importances, information_values
from clickrank.evaluation.measures import MODEL, NDCG, SCALE, WEIGHTED, measure, normalised
from clickrank.evaluation.segments import (
    TrainingCounts,
    by_segment,
    movers,
    naming_columns,
    query_names,
    query_texts,
)
from clickrank.features.table import parts_of
from clickrank.io.artifact import write_part
from clickrank.io.fields import GRADE, QUERY, TEST
from clickrank.model.attribution import Attribution
from clickrank.results.evaluation import Evaluated
from clickrank.results.rows import Labelled, SplitQueries
from clickrank.results.run import Fit
from clickrank.serving.ranker import Ranker
from clickrank.util.errors import ClickrankError
from clickrank.util.names import suggestion
from clickrank.util.workers import Workers

_DEFAULT_SEGMENTS = 3


class Job(NamedTuple):
    out: Path
    data: Dataset
    fit: Fit
    ranker: Ranker
    least_relevant: int
    training_counts: TrainingCounts
    cutoffs: list[int]
    segmented: list[str]


def evaluate(
    out: Path,
    workers: Workers,
    settings: Evaluate,
    labelled: Labelled,
    split: SplitQueries,
    fit: Fit,
) -> Evaluated:
    data, parts = labelled.dataset(split), parts_of(fit.features, TEST)
    ranker = Ranker(replace(fit.bundle(labelled), catalogs={}))  # the rows are joined already
    segmented = _segment_columns(data, settings)
    seen, least = TrainingCounts.of(data, labelled.pooled, workers), min(labelled.grades) + 1
    job = Job(out, data, fit, ranker, least, seen, settings.cutoffs, segmented)
    measured, kinds, names = zip(*workers.map(partial(_part, job), enumerate(parts)), strict=True)
    rankers = {name: normalised([part[name] for part in measured]) for name in measured[0]}

    metric, counts = WEIGHTED if fit.features.is_biased else NDCG, split.queries[TEST]
    values = pd.DataFrame({name: metrics[metric] for name, metrics in rankers.items()})
    values[SCALE] = rankers[MODEL][SCALE] if metric == WEIGHTED else 1.0
    sizes = {"queries": counts.usable, "single_label_queries": counts.all - counts.usable}
    attention = fit.features.attention if fit.features.is_biased else None
    strongest = str(values.drop(columns=[MODEL, SCALE]).sum().idxmax())
    reference = "logged_order" if attention else strongest
    return Evaluated(
        out,
        measures.summarise(rankers) | sizes,
        metric,
        list(by_segment(values, pd.concat(kinds, ignore_index=True))),
        movers(values, pd.concat(names, ignore_index=True), reference),
        importances(Attribution(ranker.bundle), fit.features.examples(parts[0], TEST)),
        information_values(replace(data, attention=attention), data.candidates),
    )


def _segment_columns(data: Dataset, settings: Evaluate) -> list[str]:
    known = data.candidates
    for name in set(settings.segments or ()) - set(known):
        raise ClickrankError(f"evaluate.segments: no column {name!r}. {suggestion(name, known)}")
    usual = [name for name in data.columns.query if data.schema.kinds[name] == "category"]
    return usual[:_DEFAULT_SEGMENTS] if settings.segments is None else settings.segments


def _part(
    job: Job, numbered: tuple[int, int]
) -> tuple[dict[str, pd.DataFrame], pd.DataFrame, pd.Series]:
    (number, part), data, roles = numbered, job.data, job.data.columns
    keys, curve = [*(roles.search or roles.query), roles.item], job.fit.features.attention
    read = [*job.training_counts.chain.columns, *job.ranker.bundle.chain.columns]
    rows = data.table(part, [*keys, *job.segmented, *naming_columns(roles), *read])
    rows = rows.take(job.fit.cleaned.kept_rows(part, TEST))
    batch = data.batch(rows, training=False)
    popularity, segments = job.training_counts.describe(batch)
    predicted = job.ranker.score_batch(batch)
    scores = {MODEL: predicted, "popularity": popularity, "random": np.zeros(len(rows))}
    attention = None
    if roles.position:
        positions = batch.numbers(roles.position)
        scores["logged_order"] = -np.nan_to_num(positions, nan=np.inf)
        attention = curve.at(positions) if curve else None
    kept = {name: rows[name] for name in [*keys, QUERY, GRADE]}
    write_part(job.out, number, pa.table(kept | {"score": predicted}))
    judged = batch.queries(), rows[GRADE].to_numpy()
    measured = {
        name: measure(*judged, values, attention, job.cutoffs, job.least_relevant)
        for name, values in scores.items()
    }
    kinds = [pd.DataFrame(segments), pd.DataFrame(query_texts(batch, job.segmented))]
    return measured, pd.concat(kinds, axis=1), query_names(batch, roles)
