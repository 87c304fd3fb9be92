"""The gate's three checks.

With a refit, the current model has seen most of today's test queries, and the evaluated model has
seen none of the newest night. So held-out models are compared with each other, and the newest
queries are checked on their own.
"""

from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from clickrank.evaluation.measures import NDCG, RANKERS, WEIGHTED, measure, metric_name, normalised
from clickrank.evaluation.statistics import is_clear, paired_difference
from clickrank.gate.changes import sudden_changes
from clickrank.gate.seen import SeenQueries, fingerprints
from clickrank.io.fields import GRADE, QUERY, SOURCE, SPLIT, SUBSETS, TEST
from clickrank.model.bundle import Bundle
from clickrank.model.registry import Version
from clickrank.results.release import Decision
from clickrank.results.run import Run
from clickrank.serving.ranker import Ranker
from clickrank.util.errors import ClickrankError
from clickrank.util.groups import has_mixed_grades, run_numbers, run_starts
from clickrank.util.names import listing
from encoders.core.arrays import to_arrow, to_floats

HELD_OUT = "held_out"
MIN_QUERIES = 10
_SAMPLE_PARTS = 4


def decide(
    run: Run, held_out: Bundle, current: Version | None, trusted: Collection[str]
) -> Decision:
    decision = Decision(refusals=list(_behind_baselines(run)))
    if current is None:
        return decision
    data = run.labelled.dataset(run.split)
    parts = data.parts[:_SAMPLE_PARTS]
    rows = pa.concat_tables(run.labelled.read(part) for part in parts)
    rows = rows.append_column(SPLIT, pa.array(np.concatenate(list(map(data.subsets, parts)))))
    keys, memory = rows[QUERY].to_numpy(), SeenQueries.load(current.path)
    usable = has_mixed_grades(keys, rows[GRADE].to_numpy())[run_numbers(keys)]
    is_new = ~np.isin(fingerprints(rows), memory.fingerprints)[run_numbers(keys)]
    unseen = (rows[SPLIT].to_numpy() == SUBSETS.index(TEST)) & ~np.isin(keys, memory.learned)
    decision.changes += sudden_changes(rows, is_new, run.labelled.candidates)
    try:
        published, rival = (Bundle.load(p, trusted) for p in (current.path, _held_out_of(current)))
        _check_new_queries(decision, run, rows.filter(usable & is_new), published, current)
        _compare(decision, run, rows.filter(usable & unseen), held_out, rival)
    except ClickrankError as error:  # a changed config may have dropped a column that it needs
        decision.notes.append(f"Not compared with {current}. {error}")
    return decision


def _held_out_of(version: Version) -> Path:
    return version.path / HELD_OUT if (version.path / HELD_OUT).exists() else version.path


def _behind_baselines(run: Run) -> Iterator[str]:
    """The logged order is no baseline here, since the clicks were made on it."""
    metric = run.evaluated.deciding_metric
    for name in ("random", "popularity"):
        baseline = run.evaluated.metrics["baselines"][name]
        lead = baseline["lead"][metric]
        if lead["mean"] <= 0 or (name == "random" and not is_clear(lead)):
            figures = f"{run.evaluated.metrics[metric]:.3f} against {baseline[metric]:.3f}"
            beat = "clearly beat" if lead["mean"] > 0 else "beat"
            yield f"It does not {beat} {RANKERS[name]}: {metric_name(metric)} is {figures}."


def _compare(decision: Decision, run: Run, rows: pa.Table, ours: Bundle, theirs: Bundle) -> None:
    if (count := len(run_starts(rows[QUERY].to_numpy()))) < MIN_QUERIES:
        decision.notes.append(
            f"Not compared with the current model: {count} queries are unseen by both."
        )
        return
    metric = run.evaluated.deciding_metric
    lead = paired_difference(*(_measured(run, rows, bundle)[metric] for bundle in (ours, theirs)))
    figures = f"{lead['mean']:+.3f} in {metric_name(metric)} on {count:,} queries that neither saw"
    if lead["mean"] < 0 and is_clear(lead):
        decision.refusals.append(f"It is clearly worse than the current model: {figures}.")
    else:
        decision.notes.append(f"Against the current model: {figures}.")


def _check_new_queries(
    decision: Decision, run: Run, rows: pa.Table, bundle: Bundle, current: Version
) -> None:
    if not len(rows):
        return
    leads = _measured(run, rows, bundle) - _measured(run, rows, None)
    usual = current.lineage["metrics"]["baselines"]["random"]["lead"]
    # Whichever of the two told the model from chance more clearly when it was tested.
    metric = max(
        {NDCG, WEIGHTED} & set(usual) & set(leads),
        key=lambda m: usual[m]["low"] / (usual[m]["high"] or 1),
    )
    sources = rows[SOURCE].to_numpy()[run_starts(rows[QUERY].to_numpy())]
    at_fault = [
        s
        for s, own in leads[metric].groupby(sources)
        if _is_no_better_than_chance(own, usual[metric]["mean"])
    ]
    if not at_fault and _is_no_better_than_chance(leads[metric], usual[metric]["mean"]):
        at_fault = list(np.unique(sources))
    if at_fault:
        decision.files_at_fault = [run.labelled.files[source] for source in at_fault]
        decision.refusals.insert(
            0,
            "The current model does no better than chance on the new queries in "
            f"{listing(Path(file).name for file in decision.files_at_fault)}. Mend or remove them; "
            "or, if the change is real, promote this version yourself.",
        )


def _is_no_better_than_chance(leads: pd.Series, usual: float) -> bool:
    """Nearer to no lead than to the usual one, with enough queries to tell."""
    lead, error = leads.mean(), leads.sem()
    return len(leads) >= MIN_QUERIES and lead < min(usual / 2, 3.5 * error, usual - 2 * error)


def _measured(run: Run, rows: pa.Table, bundle: Bundle | None) -> pd.DataFrame:
    """Without a bundle, of a random order."""
    keys, scores = rows[QUERY].to_numpy(), np.zeros(len(rows))
    if bundle:
        ranker = Ranker(bundle)
        scores = ranker.score_batch(ranker.reader.read(rows, "Today's log", keys))
    attention, position = run.fit.features.attention, run.labelled.columns.position
    weights = attention.at(to_floats(to_arrow(rows[position]))) if attention and position else None
    return normalised([measure(keys, rows[GRADE].to_numpy(), scores, weights)])
