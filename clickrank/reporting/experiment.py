"""An experiment's result as text, and as JSON."""

from collections.abc import Iterator
from dataclasses import asdict
from math import inf
from typing import Any

from clickrank.experiments.design import Experiment
from clickrank.experiments.outcome import DAILY_SEARCHES, RECENT, Outcome
from clickrank.reporting.text import labelled_lines
from clickrank.util.names import listing

FEW_CLICKS = 100


def experiment_text(experiment: Experiment, outcome: Outcome) -> str:
    (first, second), lift = experiment.arms, outcome.lift
    end = f"to {experiment.stopped:%Y-%m-%d %H:%M} UTC" if experiment.stopped else "UTC, running"
    tally = f"{outcome.wins:,} wins, {outcome.losses:,} losses, {outcome.ties:,} ties"
    clicks = f"{outcome.clicks[1]:,} for {second}, {outcome.clicks[0]:,} for {first}"
    lines = [
        ("experiment", f"{experiment.id}, from {experiment.started:%Y-%m-%d %H:%M} {end}"),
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
        **experiment.model_dump(mode="json", include={"id", "arms", "started", "stopped"}),
        "winner": None if winner is None else experiment.arms[winner],
        "verdict": _verdict(experiment, outcome),
        **asdict(outcome),
        "lift": {k: None if value == inf else value for k, value in asdict(outcome.lift).items()},
        "notes": list(_notes(outcome)),
    }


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
