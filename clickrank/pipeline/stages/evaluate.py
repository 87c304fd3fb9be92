"""The held-out model on the test queries, beside the baselines."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from clickrank.config import Evaluate
from clickrank.data.dataset import JudgedRows
from clickrank.evaluation.columns import importances, information_values
from clickrank.evaluation.comparison import (
    BY_KIND,
    Comparison,
    Measured,
)
from clickrank.evaluation.judged import judged_scores
from clickrank.evaluation.metrics import (
    MODEL,
    NDCG,
    SCALE,
    SCALES,
    UNSEEN_ONLY,
    VALUE,
    WEIGHTED,
    Metrics,
    normalised,
    summarise,
)
from clickrank.evaluation.segments import TrainingCounts, by_segment, movers
from clickrank.io.fields import TEST, TRAIN
from clickrank.results.fit import Fit
from clickrank.results.run import SEGMENTS, Evaluated
from clickrank.retrieval.columns import KINDS
from clickrank.util.workers import Workers


def evaluate(
    out: Path, workers: Workers, settings: Evaluate, fit: Fit, judged: JudgedRows | None
) -> Evaluated:
    bundle = fit.bundle()
    text = fit.taught.text if fit.taught else None
    searches = fit.split.queries[TRAIN].all
    counts = TrainingCounts(fit.data, fit.labelled.pooled, text, searches, workers)
    comparison = Comparison(
        settings, fit.data, TEST, bundle, counts, fit.features.attention, min(fit.labelled.grades)
    )
    evaluated = compare(
        out, workers, comparison, fit.features.is_biased, fit.split.queries[TEST].all
    )
    if judged:
        evaluated.metrics.judgments = judged_scores(bundle, judged)
    return evaluated


def compare(
    out: Path, workers: Workers, comparison: Comparison, is_biased: bool, n_queries: int
) -> Evaluated:
    """On a training run's test queries, or on a user's holdout."""
    data, bundle = comparison.data, comparison.scorer.bundle
    parts = [part for part in data.parts if len(comparison.usable_rows(part))]
    results = list(workers.map(partial(comparison.measure, out), enumerate(parts)))
    rankers = _joined([part.rankers for part in results])
    segments = pd.concat(part.segments for part in results)
    segments.to_parquet(out / SEGMENTS)
    names = pd.concat((part.names for part in results), ignore_index=True)
    if bundle.recommending:
        kinds = segments[BY_KIND].to_numpy()
        metrics = _of_recommender(
            results, rankers, kinds, len(bundle.recommending.neighbours.items)
        )
        is_first = kinds == next(iter(metrics.kinds))
        rankers = _only(rankers, is_first)
        segments, names = segments[is_first], names[is_first].reset_index(drop=True)
    else:
        metrics = summarise(rankers, n_queries)

    metric = VALUE if bundle.valuation else WEIGHTED if is_biased else NDCG
    values = pd.DataFrame({name: ranker[metric] for name, ranker in rankers.items()})
    values[SCALE] = rankers[MODEL][SCALES[metric]] if metric in SCALES else 1.0
    strongest = str(values[list(metrics.baselines)].sum().idxmax())
    reference = "logged_order" if is_biased else strongest
    return Evaluated(
        out,
        metrics,
        metric,
        by_segment(values, segments),
        movers(values, names, reference),
        importances(bundle, data, comparison.rows(parts[0])),
        information_values(replace(data, attention=comparison.attention if is_biased else None)),
    )


def _of_recommender(
    results: list[Measured], rankers: dict[str, pd.DataFrame], kinds: np.ndarray, n_items: int
) -> Metrics:
    """`kinds` has each moment's."""
    of_kinds = {}
    for kind, answers in pd.concat(part.answers for part in results).groupby("kind"):
        is_own = kinds == kind
        of_kinds[kind] = own = summarise(_only(rankers, is_own), int(is_own.sum()))
        own.recall = float(answers["is_retrieved"].mean())
        own.seen_share = float(answers["is_seen"].mean())
    of_kinds = {kind: of_kinds[kind] for kind in KINDS if kind in of_kinds}
    if parts := [part.unseen for part in results if part.unseen]:
        unseen = _joined(parts)
        of_kinds[UNSEEN_ONLY] = summarise(unseen, len(unseen[MODEL]))
    listed = np.unique(np.concatenate([part.listed for part in results if part.listed is not None]))
    first = next(iter(of_kinds.values()))
    return first.model_copy(update={"kinds": of_kinds, "coverage": len(listed) / n_items})


def _joined(parts: list[dict[str, pd.DataFrame]]) -> dict[str, pd.DataFrame]:
    return {name: normalised([part[name] for part in parts]) for name in parts[0]}


def _only(rankers: dict[str, pd.DataFrame], rows: np.ndarray) -> dict[str, pd.DataFrame]:
    """Some moments, and the rankers that they have."""
    kept = {name: values[rows].dropna(how="all") for name, values in rankers.items()}
    return {name: normalised([values]) for name, values in kept.items() if len(values)}
