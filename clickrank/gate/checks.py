"""The gate's three checks.

With a refit, the current model has seen most of today's test queries, and the evaluated model has
seen none of the newest night. So held-out models are compared with each other, and the newest
queries are checked on their own.
"""

import os
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from clickrank.data.dataset import first_rows, is_rankable
from clickrank.data.labels.depth import NO_IMPRESSIONS
from clickrank.evaluation.judged import judged_ndcg
from clickrank.evaluation.metrics import (
    NDCG,
    WEIGHTED,
    Metrics,
    metric_name,
    ranker_name,
)
from clickrank.evaluation.statistics import paired_difference
from clickrank.gate.changes import SeenQueries, fingerprints, sudden_changes
from clickrank.gate.sample import first_parts, is_test, measured, whole_lists
from clickrank.io.fields import GRADE, QUERY, SOURCE
from clickrank.model.bundle import Bundle
from clickrank.model.registry import Version
from clickrank.results.fit import Fit
from clickrank.results.release import Note, Refusal
from clickrank.results.rows import Labelled
from clickrank.results.run import Run
from clickrank.retrieval.columns import KIND, KINDS, kind_name
from clickrank.util.errors import ClickrankError
from clickrank.util.groups import run_numbers, run_starts
from clickrank.util.names import canonical, listing
from clickrank.util.notices import Notice

HELD_OUT = "held_out"
MIN_QUERIES = 10
# Two equally good trainings differ by up to this much, which many test queries would show clearly.
_TRAINING_NOISE = 0.01
# Queries on which the current model fails refuse a night if they are a large share of all queries,
# or of the new ones. In that case they must also be more than a stray hour's.
_SHARE_OF_ALL = 0.1
_SHARE_OF_NEW = 0.25
_STRAY_QUERIES = 50
# Where a rule is right nearly always, trees come close to it and no further.
_BEHIND_A_RULE = 0.05


Relabel = Callable[[list[str], list[str]], Labelled]
"""Gives the run's rows again: with these ignored columns, and these as they were typed."""


def findings(
    run: Run, current: Version | None, trusted: Collection[str], relabel: Relabel
) -> list[Notice]:
    against = _against_rules if run.labelled.retrieval else _against_baselines
    notices = [*against(run), *_on_judgments(run)]
    if current is not None:
        try:
            for notice in _against_current(run, current, trusted, relabel):
                notices.append(notice)  # one by one, so that an error leaves those before it
        except ClickrankError as error:
            reason = str(error).replace(f"{current.path.parent}{os.sep}", "")
            sentence = f"It could not be compared with {current}. {reason}"
            notices.append(Refusal("not_compared", sentence))
    is_refused = any(isinstance(notice, Refusal) for notice in notices)
    if is_refused and NO_IMPRESSIONS in run.labelled.warnings:
        notices.append(Refusal(NO_IMPRESSIONS.code, NO_IMPRESSIONS.sentence))
    return notices


def held_out_bundle(version: Version, trusted: Collection[str]) -> Bundle:
    """The model that has not seen its run's test queries."""
    folder = version.path / HELD_OUT
    return Bundle.load(folder if folder.exists() else version.path, trusted)


def _against_baselines(run: Run) -> Iterator[Notice]:
    """Other baselines only warn: the clicks were made on the logged order, and so favour it."""
    metrics, metric = run.evaluated.metrics, run.evaluated.deciding_metric
    if metrics.queries < MIN_QUERIES:
        yield Refusal(
            "few_queries",
            f"It could not be checked: that takes {MIN_QUERIES} usable test queries, and the log "
            f"has {metrics.queries}. Add data, or raise split.test.",
        )
        return
    for name in sorted(metrics.baselines, key=lambda name: name != "random"):
        baseline = metrics.baselines[name]
        lead, ranker = baseline.lead[metric], ranker_name(name)
        figures = f"{metric_name(metric)} is {metrics[metric]:.3f} against {baseline[metric]:.3f}"
        if (name == "random" and lead.mean <= 0) or (name == "popularity" and lead.is_behind):
            yield Refusal("behind", f"It does not beat {ranker}: {figures}.", name)
        elif name == "random" and not lead.is_clear:
            yield Refusal("level", f"It does not clearly beat {ranker}: {figures}.", name)
        elif lead.is_behind:
            yield Notice("behind", f"It is behind {ranker}: {figures}.", name)
        elif name == "popularity" and lead.mean <= 0:
            yield Notice(
                "level", f"It is not ahead of {ranker}, perhaps by chance: {figures}.", name
            )


def _against_rules(run: Run) -> Iterator[Notice]:
    """A recommender's kinds, each beside its simple rules.

    Where customers follow no pattern, one kind may learn nothing while the others are good.
    """
    kinds = run.evaluated.metrics.kinds.items()
    tested = {kind: own for kind, own in kinds if kind in KINDS and own.queries >= MIN_QUERIES}
    if not tested:
        yield Refusal(
            "few_queries",
            f"It could not be checked: that takes {MIN_QUERIES} test moments of one kind. Add "
            "data, or raise split.test.",
        )
    elif not any(own.baselines["random"].lead[NDCG].is_ahead for own in tested.values()):
        yield Refusal("level", "It does not clearly beat a random order in any kind.", "random")
    for kind, own in tested.items():
        rule = own.baselines[own.best_rule]
        if (lead := rule.lead[NDCG]).is_behind:
            sentence = (
                f"In {kind_name(kind)!r} it is behind {ranker_name(own.best_rule)}: NDCG@10 is "
                f"{own[NDCG]:.3f} against {rule[NDCG]:.3f}."
            )
            is_far = lead.high < -_BEHIND_A_RULE * rule[NDCG]
            yield (Refusal if is_far else Notice)("behind", sentence, kind)


def _on_judgments(run: Run) -> Iterator[Notice]:
    if not (judged := run.evaluated.metrics.judgments):
        return
    if judged.queries < MIN_QUERIES or not judged.lead:
        yield Notice(
            "few_judgments",
            f"The judgments decide nothing: that takes {MIN_QUERIES} rated queries with items of "
            f"different grades, and there are {judged.queries}.",
        )
        return
    figures = f"NDCG@10 is {judged[NDCG]:.3f} against {judged.random:.3f}"
    if judged.lead.is_behind:
        yield Refusal("behind", f"On the judgments it is behind a random order: {figures}.")
    elif not judged.lead.is_clear:
        yield Notice("level", f"On the judgments it is no better than chance: {figures}.")


def _against_current(
    run: Run, current: Version, trusted: Collection[str], relabel: Relabel
) -> Iterator[Notice]:
    ours = run.fit.bundle()
    published = Bundle.load(current.path, trusted)
    rival = held_out_bundle(current, trusted)
    if bool(published.recommending) != bool(ours.recommending):
        sentence = f"It was not compared with {current}, since only one of them has [recommend]."
        yield Notice("not_compared", sentence)
        return
    memory = SeenQueries.load(current.path)
    run = replace(run, fit=_with_columns(run.fit, [published, rival], relabel))
    rows = first_parts(run.fit)
    if published.recommending and ours.recommending:
        yield from _lost_kinds(published.recommending.kinds, ours.recommending.kinds, current)
        if known := set(published.recommending.kinds) & set(ours.recommending.kinds):
            rows = rows.filter(np.isin(np.array(KINDS)[_kinds(rows)], list(known)))
    keys = rows[QUERY].to_numpy()
    is_usable = is_rankable(rows)
    is_new = ~np.isin(fingerprints(rows), memory.fingerprints)[run_numbers(keys)]
    yield from sudden_changes(rows, is_new, run.labelled.candidates)
    n_usable = len(run_starts(keys[is_usable]))
    yield from _on_new_queries(run, rows.filter(is_usable & is_new), n_usable, published, current)

    rows = rows.filter(is_usable & is_test(rows) & ~np.isin(keys, memory.learned))
    if (count := len(first_rows(rows))) < MIN_QUERIES:
        raise ClickrankError(
            f"That takes {MIN_QUERIES} test queries that neither saw, and the log has {count}."
        )
    metric = run.evaluated.deciding_metric
    new, old = (measured(whole_lists(run.fit, rows), bundle)[metric] for bundle in (ours, rival))
    if ours.recommending:
        kinds = _kinds(first_rows(rows))
        for kind, size in zip(*np.unique(kinds, return_counts=True), strict=True):
            where = f"in {metric_name(metric)} on {size:,} moments of {kind_name(KINDS[kind])!r}"
            yield _weighed(new[kinds == kind], old[kinds == kind], f"{where} that neither saw")
    else:
        yield _weighed(new, old, f"in {metric_name(metric)} on {count:,} queries that neither saw")
    if run.judged:
        new, old = (judged_ndcg(bundle, run.judged)[0]["model"] for bundle in (ours, rival))
        if len(new) >= MIN_QUERIES:
            yield _weighed(new, old, f"in NDCG@10 on {len(new):,} rated queries")


def _kinds(rows: pa.Table) -> np.ndarray:
    return rows[KIND].to_numpy().astype(int)


def _lost_kinds(theirs: list[str], ours: list[str], current: Version) -> Iterator[Notice]:
    """The service holds such a version back, if callers ask for that kind by name."""
    for kind in (kind for kind in theirs if kind not in ours):
        yield Notice("lost_kind", f"It has not learned {kind_name(kind)!r}, which {current} has.")


def _with_columns(fit: Fit, current: list[Bundle], relabel: Relabel) -> Fit:
    """With those that this run ignores or respells, and the current model reads as they are."""
    needed = [name for bundle in current for name in bundle.read_columns]
    absent = set(map(canonical, needed)) - set(map(canonical, fit.labelled.column_names()))
    wanted = [name for name in fit.labelled.columns.ignore if canonical(name) in absent]
    respelt = [] if fit.labelled.pooled else fit.labelled.schema.texts
    typed = set(needed) - {*current[0].schema.texts, *fit.labelled.columns.search}
    as_typed = [name for name in respelt if name in typed]
    if not wanted and not as_typed:
        return fit
    labelled = relabel(wanted, as_typed)
    for part in labelled.parts:
        if labelled.read(part, [QUERY, GRADE]) != fit.labelled.read(part, [QUERY, GRADE]):
            raise ClickrankError("It needs ignored columns, and the log has other rows with them.")
    return replace(fit, labelled=labelled)


def _weighed(new: pd.Series, old: pd.Series, where: str) -> Notice:
    lead = paired_difference(new, old)
    figures = f"{lead.mean:+.3f} {where}"
    if lead.mean < -_TRAINING_NOISE and lead.is_clear:
        return Refusal("worse", f"It is clearly worse than the current model: {figures}.")
    return Note("compared", f"Against the current model: {figures}.")


def _on_new_queries(
    run: Run, rows: pa.Table, n_all: int, bundle: Bundle, current: Version
) -> Iterator[Notice]:
    sources = first_rows(rows)[SOURCE].to_numpy()
    if (count := len(sources)) < MIN_QUERIES:
        if count:
            yield Note("few_new", f"Too few queries are new to check them on their own: {count}.")
        return
    ours, chance = (measured(whole_lists(run.fit, rows), ranker) for ranker in (bundle, None))
    leads = ours - chance
    usual = Metrics(**current.lineage["metrics"]).baselines["random"].lead
    # Whichever of the two told the model from chance more clearly when it was tested.
    metric = max(
        {NDCG, WEIGHTED} & set(usual) & set(leads),
        key=lambda m: usual[m].low / (usual[m].high or 1),
    )
    by_source = leads[metric].groupby(sources)
    at_fault = [s for s, some in by_source if _is_no_better_than_chance(some, usual[metric].mean)]
    if not at_fault and _is_no_better_than_chance(leads[metric], usual[metric].mean):
        at_fault = list(np.unique(sources))
    if not at_fault:
        return
    files = [run.labelled.files[source] for source in at_fault]
    finding = (
        "The current model does no better than chance on the new queries in "
        f"{listing(Path(file).name for file in files)}."
    )
    n_bad = int(np.isin(sources, at_fault).sum())
    if n_bad >= min(_SHARE_OF_ALL * n_all, max(_SHARE_OF_NEW * count, _STRAY_QUERIES)):
        advice = "Mend or remove them, unless the change is real."
        yield Refusal("bad_files", f"{finding} {advice}", files=files)
    else:
        yield Notice("bad_files", f"{finding} They are only {n_bad / n_all:.1%} of the queries.")


def _is_no_better_than_chance(leads: pd.Series, usual: float) -> bool:
    """Nearer to no lead than to the usual one, with enough queries to tell."""
    lead, error = leads.mean(), leads.sem()
    return len(leads) >= MIN_QUERIES and lead < min(usual / 2, 3.5 * error, usual - 2 * error)
