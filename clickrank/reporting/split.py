"""An A/B test's outcome, in words and as JSON."""

import math
from collections.abc import Iterator
from typing import Any

from clickrank.experiments.design import Experiment
from clickrank.experiments.means import MIN_ACTIVE, Comparison
from clickrank.experiments.split import SplitOutcome
from clickrank.reporting.text import aligned, labelled_lines

SMALL_LIFT = 0.05
_NAMES = {
    "clicks": "clicks per visitor",
    "conversion": "conversion",
    "revenue": "revenue per visitor",
}


def split_text(experiment: Experiment, outcome: SplitOutcome) -> str:
    end = f"to {experiment.stopped:%Y-%m-%d %H:%M} UTC" if experiment.stopped else "UTC, running"
    rows = [["visitors", *(f"{count:,}" for count in outcome.visitors), ""]]
    rows.append(["searches", *(f"{count:,}" for count in outcome.searches), ""])
    for name, found in outcome.metrics.items():
        layout = "{:.2%}" if name == "conversion" else "{:,.3f}"
        title = _NAMES[name] + " (decides)" * (name == experiment.metric)
        rows.append([title, *map(layout.format, found.means), _lift_text(found)])
    lines = [("experiment", f"{experiment.id}, from {experiment.started:%Y-%m-%d %H:%M} {end}")]
    lines += [("note", note) for note in _notes(outcome)]
    table = aligned(["", *experiment.arms, "lift (95%)"], rows)
    return f"{_verdict(experiment, outcome)}\n\n{table}\n\n{labelled_lines(lines)}"


def split_json(experiment: Experiment, outcome: SplitOutcome) -> dict[str, Any]:
    winner = _winner(experiment, outcome)
    metrics = {
        name: {"means": found.means, "cap": found.cap, "lift": _lift(found)}
        for name, found in outcome.metrics.items()
    }
    included = {"id", "arms", "started", "stopped", "split", "metric"}
    return experiment.model_dump(mode="json", include=included) | {
        "winner": None if winner is None else experiment.arms[winner],
        "verdict": _verdict(experiment, outcome),
        "visitors": outcome.visitors,
        "searches": outcome.searches,
        "metrics": metrics,
        "sample_ratio": {"p": outcome.ratio_p, "is_ok": not outcome.is_lopsided},
        "days_to_verdict": 0 if winner is not None else _days_left(experiment, outcome, None),
        "notes": list(_notes(outcome)),
    }


def _deciding(experiment: Experiment, outcome: SplitOutcome) -> Comparison:
    return outcome.metrics[experiment.metric or "clicks"]


def _winner(experiment: Experiment, outcome: SplitOutcome) -> int | None:
    return None if outcome.is_lopsided else _deciding(experiment, outcome).winner


def _verdict(experiment: Experiment, outcome: SplitOutcome) -> str:
    arms = experiment.arms
    metric = _NAMES[experiment.metric or "clicks"]
    if (winner := _winner(experiment, outcome)) is not None:
        return f"{arms[winner]} is better than {arms[1 - winner]} in {metric}."
    if not sum(outcome.visitors):
        reason = "the log holds no visitor of this test. It needs --log, and a user or session."
    elif outcome.is_lopsided:
        share = outcome.visitors[1] / sum(outcome.visitors)
        reason = (
            f"the sample ratio is off. {arms[1]} has {share:.1%} of the visitors and should have "
            f"{experiment.split:.1%}. Look for a part of the log that is missing."
        )
    elif math.isinf(_deciding(experiment, outcome).high):
        reason = f"fewer than {MIN_ACTIVE} visitors count towards {metric}."
        reason += " Send `revenue` with each purchase." * (experiment.metric == "revenue")
    else:
        reason = f"either arm may be the better one in {metric}."
        for lift, words in ((None, "the lift so far"), (SMALL_LIFT, f"a lift of {SMALL_LIFT:.0%}")):
            if not experiment.stopped and (days := _days_left(experiment, outcome, lift)):
                reason += f" With {words}, a verdict should take {_duration(days)} more."
    return f"No verdict{'' if experiment.stopped else ' yet'}: {reason}"


def _days_left(experiment: Experiment, outcome: SplitOutcome, lift: float | None) -> float | None:
    """If visitors go on coming as they have."""
    found = _deciding(experiment, outcome)
    growth = found.growth_needed(lift * found.capped_means[0] if lift else found.difference)
    return None if growth is None else (growth - 1) * outcome.days


def _duration(days: float) -> str:
    if days > 365:
        return "over a year"
    if days >= 1.5:
        return f"about {days:.0f} days"
    return f"about {days * 24:.0f} hours" if days * 24 >= 1.5 else "about an hour or less"


def _lift(found: Comparison) -> dict[str, float | None]:
    """The difference over the first arm's mean. None if it is unbounded or unknown."""
    first = found.capped_means[0]
    differences = {"estimate": found.difference, "low": found.low, "high": found.high}
    return {
        n: d / first if first > 0 and math.isfinite(d) else None for n, d in differences.items()
    }


def _lift_text(found: Comparison) -> str:
    estimate, low, high = _lift(found).values()
    if low is None or high is None:
        return "too few"
    return f"{estimate:+.1%} ({low:+.1%} to {high:+.1%})"


def _notes(outcome: SplitOutcome) -> Iterator[str]:
    for name, found in outcome.metrics.items():
        if found.cap is not None:
            yield f"In the lift, one visitor's {name} counts as {found.cap:,.6g} at most."
    if outcome.unreadable_revenue:
        yield f"Events left out, whose revenue is no number: {outcome.unreadable_revenue:,}."
    if outcome.damaged_lines:
        yield f"Lines of the log left out, being damaged: {outcome.damaged_lines:,}."
