"""Plain text for the terminal."""

import textwrap
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from clickrank.io.fields import ACTIVITY
from clickrank.results.fit import Encoded, Fit
from clickrank.results.rows import REJECTED, ActivityColumns, Labelled, SplitQueries
from clickrank.retrieval.columns import KINDS, LESSONS, kind_name
from clickrank.util.names import listing

Row = tuple[str, str]
"""A label, and its text."""
WIDTH = 100
GRADINGS = {"rate": ", from clicks over expected clicks"}


def printable(text: object) -> str:
    return "".join(c if c.isprintable() else " " for c in str(text))


def labelled_lines(rows: Sequence[tuple[str, object]]) -> str:
    """Two columns. Paths stay in one piece, so that they can be clicked."""
    indent = max(len(label) for label, _ in rows) + 4
    lines = []
    for label, text in rows:
        wrapped = textwrap.wrap(
            printable(text), WIDTH - indent, break_long_words=False, break_on_hyphens=False
        )
        lines.append(f"  {label:<{indent - 2}}" + ("\n" + " " * indent).join(wrapped))
    return "\n".join(lines)


def plan_rows(encoded: Encoded) -> list[Row]:
    keys: dict[str, list[str]] = {}
    for step in encoded.plan:
        keys.setdefault(step.encoder, []).append(step.key)
    rows = [(encoder, listing(dict.fromkeys(names), 40)) for encoder, names in keys.items()]
    return [*rows, ("not used", listing(encoded.unused, 20))] if encoded.unused else rows


def data_rows(data: Labelled, split: SplitQueries | None = None) -> Iterator[Row]:
    yield "data", f"{data.events:,} events, {data.rows:,} rows, {data.queries:,} {data.lists}"
    if retrieval := data.retrieval:
        kinds = ", ".join(f"{n:,} {kind_name(kind)}" for kind, n in retrieval.kinds.items())
        text = (
            f"{kinds}, since "
            f"{datetime.fromtimestamp(retrieval.start, UTC):%Y-%m-%d %H:%M} UTC. Candidates come "
            f"from the events before then, out of {retrieval.items:,} items"
        )
        yield "moments", text
        for kind in (kind for kind in KINDS if kind not in retrieval.kinds):
            yield "not learned", f"{kind_name(kind)}, which takes {LESSONS[kind]}"
    grades = ", ".join(f"{count:,} × {grade}" for grade, count in data.grades.items())
    yield "grades", grades + GRADINGS.get(data.grading, "")
    if split:
        sizes = (f"{subset} {n.all:,} ({n.usable:,} usable)" for subset, n in split.queries.items())
        yield "split", f"by {split.by}: {', '.join(sizes)}"
    yield from _counted(data)


def activity_rows(activity: ActivityColumns | None) -> Iterator[Row]:
    if activity:
        columns = sum(name.startswith(ACTIVITY) for name in activity.columns)
        yield "activity", f"{columns:,} columns; {activity.used:,} further events"
        yield from _counted(activity)


def _counted(result: Labelled | ActivityColumns) -> Iterator[Row]:
    yield from (("counted", f"{count:,} {what}") for what, count in result.counts.items())
    yield from (("rejected", f"{count:,}: {why}") for why, count in result.rejected.items())
    if result.rejected:
        yield "", f"listed in {result.path / REJECTED}"


def fit_rows(fit: Fit) -> Iterator[Row]:
    yield from data_rows(fit.labelled, fit.split)
    yield from activity_rows(fit.activity)
    if (taught := fit.taught) and taught.kept:
        learned = f"{taught.kept:,} of {taught.queries:,} different {taught.text!r} lead to items"
        yield "queries", f"{learned}; {taught.links:,} to a query that was typed next"
    useless = (
        "moments whose answer was no candidate"
        if fit.labelled.retrieval
        else "single-label queries"
    )
    yield "dropped", f"{fit.cleaned.dropped_queries:,} {useless}"
    constant = fit.constant_columns
    names = f": {listing(constant)}" if constant else ""
    yield "", f"{len(constant):,} of {fit.n_columns:,} columns as constant{names}"
    if fit.features.shuffled:
        yield "position", "the lists look shuffled, so there is no bias to correct"
    elif (curve := fit.features.attention) and fit.features.corrected:
        fall = f"{curve.values[-1]:.0%} of the top's by rank {curve.ranks[-1]:.0f}"
        yield "position", f"corrected; {curve.source} attention is {fall}"
    yield "trees", f"{fit.trained.rounds:,}"


def aligned(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    return "\n".join(
        printable("  " + "  ".join(map(str.ljust, row, widths))).rstrip() for row in [header, *rows]
    )
