"""An experiment's result, in words and as JSON."""

import math
from collections.abc import Iterator
from dataclasses import asdict
from math import inf
from typing import Any

from clickrank.experiments.design import Experiment
from clickrank.experiments.intervals import MIN_ACTIVE, Comparison
from clickrank.experiments.outcomes import DAILY_SEARCHES, RECENT, Outcome, SplitOutcome
from clickrank.reporting.text import aligned, labelled_lines
from clickrank.util.names import listing

FEW_CLICKS = 100
SMALL_LIFT = 0.05
_NAMES = {
    "clicks": "clicks per visitor",
    "conversion": "conversion",
    "revenue": "revenue per visitor",
}


def experiment_text(experiment: Experiment, outcome: Outcome) -> str:
    (first, second), lift = experiment.arms, outcome.lift
    tally = f"{outcome.wins:,} wins, {outcome.losses:,} losses, {outcome.ties:,} ties"
    clicks = f"{outcome.clicks[1]:,} for {second}, {outcome.clicks[0]:,} for {first}"
    lines = [
        ("experiment", _period(experiment)),
        ("searches", f"{outcome.searches:,} by {outcome.visitors:,} visitors"),
        (second, f"{tally} against {first}"),
        ("clicks", f"{clicks}, {outcome.shared_clicks:,} where they agreed"),
    ]
    if lift.estimate is not None:
        interval = f"{_percent(lift.low)} to {_percent(lift.high)}"
        lines.append(("lift", f"{_percent(lift.estimate)} for {second} (95%: {interval})"))
    lines += [("note", note) for note in _notes(outcome)]
    return f"{_verdict(experiment, outcome)}\n\n{labelled_lines(lines)}"


def experiment_json(experiment: Experiment, outcome: Outcome) -> dict[str, Any]:
    winner = outcome.lift.winner
    return {
        **experiment.model_dump(
            mode="json", include={"id", "arms", "started", "stopped", "reason"}
        ),
        "winner": None if winner is None else experiment.arms[winner],
        "verdict": _verdict(experiment, outcome),
        **asdict(outcome),
        "lift": {k: None if value == inf else value for k, value in asdict(outcome.lift).items()},
        "notes": list(_notes(outcome)),
    }


def _period(experiment: Experiment) -> str:
    end = f"to {experiment.stopped:%Y-%m-%d %H:%M} UTC" if experiment.stopped else "UTC, running"
    reason = f". It ended since {experiment.reason}" if experiment.reason else ""
    return f"{experiment.id}, from {experiment.started:%Y-%m-%d %H:%M} {end}{reason}"


def _verdict(experiment: Experiment, outcome: Outcome) -> str:
    arms, clicks = experiment.arms, sum(outcome.clicks)
    if (winner := outcome.lift.winner) is not None:
        return f"{arms[winner]} is better than {arms[1 - winner]}."
    if not outcome.searches:
        reason = "the log holds no search of this experiment. Is the service running with --log?"
    elif not outcome.contested_searches:
        reason = f"{arms[0]} and {arms[1]} gave the same order in every search."
    elif not clicks + outcome.shared_clicks:
        reason = (
            "no search has a click. Send /events the answer's search_id, the item, and one of "
            f"these events: {listing(experiment.events, 10)}."
        )
        if outcome.other_events:
            reason += f" These do not count: {listing(outcome.other_events)}."
    elif clicks < FEW_CLICKS:
        reason = f"too few clicks ({clicks}) on items where the arms differ."
    else:
        reason = "either arm may be the better one. The interval says by how much at most."
    return f"No verdict{'' if experiment.stopped else ' yet'}: {reason}"


def _notes(outcome: Outcome) -> Iterator[str]:
    counts = {
        f"Searches of the last {RECENT.seconds // 60} minutes, whose clicks may still come": (
            outcome.recent_searches
        ),
        "Searches with no user or session, each taken as a visitor of its own, which makes the "
        "interval too narrow if a few people made most of them": outcome.anonymous_searches,
        f"Searches left out, past a visitor's first {DAILY_SEARCHES} of a day": (
            outcome.excess_searches
        ),
        "Searches left out, which repeat one search and its clicks as a script does": (
            outcome.repeated_searches
        ),
        "Clicks left out, on an item that the answer did not hold": outcome.unlisted_clicks,
        "Clicks left out, without a search id or an item": outcome.clicks_without_ids,
        "Lines of the log left out, being damaged": outcome.damaged_lines,
    }
    return (f"{what}: {count:,}." for what, count in counts.items() if count)


def _percent(lift: float) -> str:
    return "unbounded" if lift == inf else f"{lift:+.1%}"


def split_text(experiment: Experiment, outcome: SplitOutcome) -> str:
    rows = [["visitors", *(f"{count:,}" for count in outcome.visitors), ""]]
    rows.append(["searches", *(f"{count:,}" for count in outcome.searches), ""])
    for name, found in outcome.metrics.items():
        layout = "{:.2%}" if name == "conversion" else "{:,.3f}"
        title = f"{_NAMES[name]} (decides)" if name == experiment.metric else _NAMES[name]
        rows.append([title, *map(layout.format, found.means), _lift_text(found)])
    lines = [("experiment", _period(experiment))]
    lines += [("note", note) for note in _split_notes(outcome)]
    table = aligned(["", *experiment.arms, "lift (95%)"], rows)
    return f"{_split_verdict(experiment, outcome)}\n\n{table}\n\n{labelled_lines(lines)}"


def split_json(experiment: Experiment, outcome: SplitOutcome) -> dict[str, Any]:
    winner = _winner(experiment, outcome)
    metrics = {
        name: {"means": found.means, "cap": found.cap, "lift": _lift(found)}
        for name, found in outcome.metrics.items()
    }
    included = {"id", "arms", "started", "stopped", "reason", "split", "metric"}
    return experiment.model_dump(mode="json", include=included) | {
        "winner": None if winner is None else experiment.arms[winner],
        "verdict": _split_verdict(experiment, outcome),
        "visitors": outcome.visitors,
        "visitors_in_both_arms": outcome.in_both_arms,
        "searches": outcome.searches,
        "metrics": metrics,
        "currency": outcome.currency or None,
        "revenues": outcome.revenues,
        "sample_ratio": {"p": outcome.ratio_p, "is_ok": not outcome.is_lopsided},
        "days_to_verdict": 0 if winner is not None else _days_left(experiment, outcome, None),
        "notes": list(_split_notes(outcome)),
    }


def _deciding(experiment: Experiment, outcome: SplitOutcome) -> Comparison:
    return outcome.metrics[experiment.metric or "clicks"]


def _winner(experiment: Experiment, outcome: SplitOutcome) -> int | None:
    return None if outcome.is_lopsided else _deciding(experiment, outcome).winner


def _split_verdict(experiment: Experiment, outcome: SplitOutcome) -> str:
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
        if experiment.metric == "revenue":
            reason += " Send `revenue` with each purchase."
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


def _split_notes(outcome: SplitOutcome) -> Iterator[str]:
    if len(outcome.revenues) > 1:
        sums = (f"{a:,.2f} and {b:,.2f} {name}" for name, (a, b) in outcome.revenues.items())
        yield (
            f"Revenue is compared in {outcome.currency}, which most sales have. The arms' sums "
            f"are {listing(sums, 10)}."
        )
    for name, found in outcome.metrics.items():
        if found.cap is not None:
            yield f"In the lift, one visitor's {name} counts as {found.cap:,.6g} at most."
    counts = {
        "Visitors who saw both arms, and count in their first": outcome.in_both_arms,
        "Clicks left out, on an item that the answer did not hold": outcome.unlisted_clicks,
        "Events left out, whose revenue is no number": outcome.unreadable_revenue,
        "Events whose revenue is left out, since they are no sale": outcome.revenue_of_others,
        "Lines of the log left out, being damaged": outcome.damaged_lines,
    }
    yield from (f"{what}: {count:,}." for what, count in counts.items() if count)
