"""The sentences and names that the terminal, the Prefect artifact and the report share."""

from clickrank.evaluation.metrics import (
    NDCG,
    WEIGHTED,
    Metrics,
    metric_name,
    ranker_name,
)
from clickrank.evaluation.statistics import MIN_FOR_INTERVAL, Difference
from clickrank.results.fit import Fit
from clickrank.results.run import Evaluated, Holdout, Run
from clickrank.retrieval.columns import KINDS, kind_name
from clickrank.util.names import listing

WHY_LOGGED_LOOKS_GOOD = (
    "People click what they are shown first, so raw clicks favour the logged order and anything "
    "that copies it. The weighted estimate counts a click for more where fewer people looked; "
    "compare rankers by that."
)


def verdict(evaluated: Evaluated) -> tuple[str, str]:
    """A tone ("good", "unsure" or "bad"), and one sentence."""
    if evaluated.metrics.kinds and not evaluated.is_near_perfect:
        return _verdict_on_kinds(evaluated.metrics.kinds)
    metric, others = evaluated.deciding_metric, evaluated.baselines
    best, *_ = others
    lead = others[best].lead[metric]
    if not others["random"].lead[metric].is_ahead:
        tone, best, claim = "bad", "random", "is not clearly better than a random order"
    elif evaluated.is_near_perfect:
        tone, claim = "unsure", "is nearly perfect, so look for a leak"
    elif not lead.is_clear:
        side = "ahead of" if lead.mean > 0 else "behind"
        tone, claim = "unsure", f"is {side} the best baseline, but not clearly"
    elif lead.is_ahead:
        tone, claim = "good", "beats every baseline"
    else:
        tone, claim = "bad", "is behind a baseline"
    figures = f"{evaluated.figure:.3f} against {others[best][metric]:.3f} for {ranker_name(best)}"
    return tone, f"The model {claim}: {metric_name(metric)} is {figures}."


def _verdict_on_kinds(kinds: dict[str, Metrics]) -> tuple[str, str]:
    claims = {"good": "beats", "unsure": "is level with", "bad": "is behind"}
    by_tone: dict[str, list[str]] = {tone: [] for tone in claims}
    for kind in filter(kinds.__contains__, KINDS):
        lead = kinds[kind].baselines[kinds[kind].best_rule].lead[NDCG]
        tone = "good" if lead.is_ahead else "bad" if lead.is_behind else "unsure"
        by_tone[tone].append(repr(kind_name(kind)))
    tones = [tone for tone in claims if by_tone[tone]]
    parts = [f"{claims[tone]} the best simple rule in {listing(by_tone[tone])}" for tone in tones]
    return tones[-1], f"The model {', and '.join(parts)}."


def kinds_table(evaluated: Evaluated) -> tuple[list[str], list[list[str]]]:
    """The header and rows: each kind of recommendation beside its best rule. No rows for search."""
    rows = []
    for kind, own in evaluated.metrics.kinds.items():
        rule = own.baselines[own.best_rule]
        gap = lead_text(rule.lead[NDCG], own.has_intervals)
        figures = f"{own[NDCG]:.3f}", ranker_name(own.best_rule), f"{rule[NDCG]:.3f}"
        rows.append([kind_name(kind), f"{own.queries:,}", *figures, gap])
    return ["kind", "moments", "NDCG@10", "best rule", "its NDCG@10", "model's lead (95%)"], rows


def lead_text(lead: Difference, has_interval: bool = True) -> str:
    return f"{lead.mean:+.3f}" + f" ({lead.low:+.3f} to {lead.high:+.3f})" * has_interval


def about_trees(fit: Fit) -> str:
    """Why the model does not end where the learning curve peaks."""
    curve, kept = fit.trained.curve, fit.trained.rounds
    peak = 1 + curve.index(max(curve))
    if peak == kept:
        return f"The model keeps {kept:,} trees, where the curve peaks."
    if kept == len(curve):
        return f"The curve peaks at {peak:,} trees. All {kept:,} are kept: early stopping was off."
    return (
        f"The curve peaks at {peak:,} trees, and the model keeps {kept:,}. A single peak is often "
        "luck, the more so an early one. So the curve is smoothed, and its first trees (150 by "
        "default) are always kept."
    )


def left_out(run: Run | Holdout) -> str:
    metrics = run.evaluated.metrics
    text = f"Measured on {metrics.queries:,} {'holdout' if isinstance(run, Holdout) else 'test'}"
    if metrics.kinds:
        return (
            f"{text} moments of {kind_name(next(iter(metrics.kinds)))!r}. {metrics.recall:.1%} of "
            "their answers were among the candidates, and the others count as misses. The visitor "
            f"had already touched {metrics.seen_share:.1%} of them. The lists hold "
            f"{metrics.coverage:.1%} of all items."
        )
    text += " query" if metrics.queries == 1 else " queries"
    if not metrics.has_intervals:
        text += ", too few for intervals"
    if single := metrics.single_label_queries:
        text += f"; {single:,} more left out because all their items have one grade"
    return f"{text}."


def without_activity(evaluated: Evaluated) -> str:
    """Empty for a model that has no activity features."""
    if not (scores := evaluated.metrics.without_activity):
        return ""
    metric = evaluated.deciding_metric
    return (
        f"Without activity, {metric_name(metric)} is {scores[metric]:.3f}. "
        "That model ranks the searches about which nothing recent is known."
    )


def on_judgments(evaluated: Evaluated) -> str:
    """Empty without `[judgments]`."""
    if not (judged := evaluated.metrics.judgments) or not judged.interval:
        return ""
    text = f"On {judged.queries:,} rated queries, NDCG@10 is {judged[NDCG]:.3f}"
    if judged.queries >= MIN_FOR_INTERVAL:
        text += " ({:.3f} to {:.3f})".format(*judged.interval)
    return f"{text}, against {judged.random:.3f} for a random order."


def why_weighted(evaluated: Evaluated) -> str:
    return WHY_LOGGED_LOOKS_GOOD if evaluated.deciding_metric == WEIGHTED else ""


def score_table(evaluated: Evaluated) -> tuple[list[str], list[list[str]]]:
    """The header and rows: the deciding metric, the model's lead on it, and then the others."""
    deciding, others, rows = evaluated.deciding_metric, evaluated.other_metrics, []
    spread = evaluated.metrics.has_intervals
    for ranker, scores in evaluated.rankers.items():
        gap = lead_text(scores.lead[deciding], spread) if scores.lead else ""
        figures = [f"{scores[name]:.3f}" for name in others]
        rows.append([ranker_name(ranker), f"{scores[deciding]:.3f}", gap, *figures])
    lead_name = "model's lead (95%)" if spread else "model's lead"
    return ["", metric_name(deciding), lead_name, *map(metric_name, others)], rows
