"""The sentences and names that the terminal, the Prefect artifact and the report share."""

from clickrank.evaluation.measures import MODEL, NDCG, RANKERS, WEIGHTED, metric_name
from clickrank.evaluation.statistics import is_clear
from clickrank.results.run import Run

TOO_GOOD = 0.98
WHY_LOGGED_LOOKS_GOOD = (
    "People click what they are shown first, so raw clicks favour the logged order and anything "
    "that copies it. The weighted estimate counts a click for more where fewer people looked; "
    "compare rankers by that."
)


def verdict(run: Run) -> tuple[str, str]:
    """A tone ("good", "unsure" or "bad"), and one sentence."""
    metrics, metric = run.evaluated.metrics, run.evaluated.deciding_metric
    baselines = metrics["baselines"]
    best = max(baselines, key=lambda name: baselines[name][metric])
    lead, over_random = baselines[best]["lead"][metric], baselines["random"]["lead"][metric]
    if not (is_clear(over_random) and over_random["mean"] > 0):
        tone, best, claim = "bad", "random", "is not clearly better than a random order"
    elif metrics[NDCG] > TOO_GOOD:
        tone, claim = "unsure", "is nearly perfect, so look for a leak"
    elif not is_clear(lead):
        tone, claim = "unsure", "is level with the best baseline"
    elif lead["mean"] > 0:
        tone, claim = "good", "beats every baseline"
    else:
        tone, claim = "bad", "is behind a baseline"
    figures = f"{metrics[metric]:.3f} against {baselines[best][metric]:.3f} for {RANKERS[best]}"
    return tone, f"The model {claim}: {metric_name(metric)} is {figures}."


def left_out(run: Run) -> str:
    used, single = run.evaluated.metrics["queries"], run.evaluated.metrics["single_label_queries"]
    reason = f"; {single:,} more were left out because all their items have one grade" * bool(
        single
    )
    return f"Measured on {used:,} test queries{reason}."


def score_table(run: Run) -> tuple[list[str], list[list[str]]]:
    """The header and rows: every metric, and the model's lead on the deciding one."""
    metrics, deciding = run.evaluated.metrics, run.evaluated.deciding_metric
    names, rows = list(metrics["intervals"]), []
    for ranker, values in ({MODEL: metrics} | metrics["baselines"]).items():
        lead = values.get("lead", {}).get(deciding)
        gap = f"{lead['mean']:+.3f} ({lead['low']:+.3f} to {lead['high']:+.3f})" if lead else ""
        rows.append([RANKERS[ranker], *(f"{values[name]:.3f}" for name in names), gap])
    lead_name = "lead, weighted (95%)" if deciding == WEIGHTED else "lead, NDCG@10 (95%)"
    return ["", *(metric_name(name).replace(" NDCG@10", "") for name in names), lead_name], rows
