"""The held-out model on the test queries, beside the baselines; and the report."""

from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import xgboost

from clickrank.config import Evaluate
from clickrank.data.attention import Attention
from clickrank.data.dataset import Dataset
from clickrank.evaluation.columns import importances, information_values
from clickrank.evaluation.measures import (
    MODEL,
    NDCG,
    SCALE,
    WEIGHTED,
    measure,
    normalised,
    summarise,
)
from clickrank.evaluation.segments import TrainingCounts, by_segment, movers, query_texts
from clickrank.features.chain import Chain
from clickrank.features.table import FeatureTable
from clickrank.io.artifact import Artifact, Summary, write_part
from clickrank.io.fields import GRADE, QUERY, TEST
from clickrank.model.attribution import Attribution
from clickrank.pipeline.stages.encode import CHAIN
from clickrank.pipeline.stages.train import BOOSTER, load_booster
from clickrank.reporting.html import render_report
from clickrank.results.run import Fit, Run
from clickrank.util.errors import ClickrankError
from clickrank.util.names import suggestion
from clickrank.util.workers import Workers

REPORT = "_report.html"
_DEFAULT_SEGMENTS = 3


class Job(NamedTuple):
    out: Path
    data: Dataset
    table: FeatureTable
    booster: xgboost.Booster
    attention: Attention | None
    training_counts: TrainingCounts
    cutoffs: list[int]
    described_by: list[str]


def evaluate(
    out: Path,
    workers: Workers,
    title: str,
    settings: Evaluate,
    labelled: Artifact,
    split: Artifact,
    **stages: Artifact,
) -> Summary:
    fit, data = Fit(**stages), Dataset.open(labelled, split)
    table, booster = FeatureTable(fit.features), load_booster(fit.trained.path / BOOSTER)
    segmented, naming = _segment_columns(data, settings), data.columns.query or data.columns.search
    training_counts = TrainingCounts.of(data, workers)
    job = Job(
        out,
        data,
        table,
        booster,
        fit.attention,
        training_counts,
        settings.cutoffs,
        [*segmented, *naming],
    )
    parts, kinds, texts = zip(
        *workers.map(partial(_part, job), enumerate(table.parts(TEST))), strict=True
    )
    rankers = {name: normalised([part[name] for part in parts]) for name in parts[0]}
    about = pd.concat(texts, ignore_index=True)
    segments = pd.concat([pd.concat(kinds, ignore_index=True), about[segmented]], axis=1)

    fair = WEIGHTED if fit.attention and not fit.features.summary["shuffled"] else NDCG
    values = pd.DataFrame({name: metrics[fair] for name, metrics in rankers.items()})
    values[SCALE] = rankers[MODEL][SCALE] if fair == WEIGHTED else 1.0
    attribution = Attribution(Chain.load(fit.features.path / CHAIN), table.layout, booster)
    counts = split.summary["queries"][TEST]
    findings = {
        "metrics": summarise(rankers)
        | {"queries": counts["usable"], "single_label_queries": counts["all"] - counts["usable"]},
        "fair_metric": fair,
        "segments": list(by_segment(values, segments)),
        "movers": movers(values, about[naming], "logged_order" if fit.attention else "popularity"),
        "importances": importances(attribution, next(table.stream(TEST))),
        "information": information_values(data, labelled.summary["candidates"]),
    }
    report = render_report(Run(title, labelled, split, fit, findings))
    (out / REPORT).write_text(report, encoding="utf-8")
    return findings


def _segment_columns(data: Dataset, settings: Evaluate) -> list[str]:
    known = data.labelled.summary["candidates"]
    for name in set(settings.segments or ()) - set(known):
        raise ClickrankError(f"evaluate.segments: no column {name!r}. {suggestion(name, known)}")
    usual = [name for name in data.columns.query if data.schema.kinds[name] == "category"]
    return usual[:_DEFAULT_SEGMENTS] if settings.segments is None else settings.segments


def _part(
    job: Job, numbered: tuple[int, int]
) -> tuple[dict[str, pd.DataFrame], pd.DataFrame, pd.DataFrame]:
    (number, part), data, roles = numbered, job.data, job.data.columns
    examples, keys = job.table.read(part, TEST), [*(roles.search or roles.query), roles.item]
    names = [*keys, *job.described_by, *job.training_counts.chain.columns]
    rows = data.table(part, names).take(examples.rows)
    batch = data.batch(rows, training=False)
    popularity, segments = job.training_counts.describe(batch)
    predicted = job.booster.inplace_predict(examples.matrix)
    scores = {MODEL: predicted, "popularity": popularity, "random": np.zeros(len(rows))}
    attention = None
    if roles.position:
        positions = batch.numbers(roles.position)
        scores["logged_order"] = -np.nan_to_num(positions, nan=np.inf)
        attention = job.attention.at(positions) if job.attention else None
    kept = {name: rows[name] for name in [*keys, QUERY, GRADE]}
    write_part(job.out, number, pa.table(kept | {"score": predicted}))
    least = min(map(int, data.labelled.summary["grades"])) + 1
    measured = {
        name: measure(examples.queries, examples.grades, values, attention, job.cutoffs, least)
        for name, values in scores.items()
    }
    return measured, pd.DataFrame(segments), pd.DataFrame(query_texts(batch, job.described_by))
