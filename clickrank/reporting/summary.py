"""What a run ends with: plain text for the terminal, and Markdown for its artifact in Prefect."""

import base64
import textwrap
from collections.abc import Sequence
from pathlib import Path

from clickrank.model.registry import REPORT
from clickrank.reporting import words
from clickrank.reporting.charts import attention_curve, learning_curve
from clickrank.reporting.text import (
    WIDTH,
    Row,
    aligned,
    data_rows,
    fit_rows,
    labelled_lines,
    plan_rows,
    printable,
)
from clickrank.results.release import Release
from clickrank.results.run import Evaluated, Holdout, Run
from clickrank.util.names import listing

_LOOK_ALIKES = str.maketrans("|<>[]`*\\&", "\u00a6\u2039\u203a\u27e6\u27e7\u02cb\u2217\u2216\uff06")


def gate_rows(released: Release) -> list[Row]:
    decision = released.decision
    details = [*(("", n) for n in decision.notes), *(("changed", c) for c in decision.changes)]
    return [("gate", str(released)), *(details if released.outcome != "unchanged" else [])]


def summary(run: Run, released: Release) -> str:
    folder = released.version.path
    outputs = [("model", str(folder)), ("report", str(folder / REPORT))]
    return _summary(run, list(fit_rows(run.fit)), gate_rows(released), outputs)


def holdout_summary(holdout: Holdout, report: Path) -> str:
    rows = [("holdout", listing(holdout.labelled.files)), *data_rows(holdout.labelled)]
    return _summary(holdout, rows, [], [("report", str(report))]).lstrip()


def _summary(run: Run | Holdout, rows: list[Row], gate: list[Row], outputs: list[Row]) -> str:
    """It ends with what matters most: the verdict, what needs attention, and where to read on."""
    evaluated = run.evaluated
    notes = [words.left_out(run), words.without_activity(evaluated)]
    notes += [words.on_judgments(evaluated), words.why_weighted(evaluated)]
    warnings = [("warning", str(warning)) for warning in run.warnings]
    sections = [
        f"\n{run.name}\n{labelled_lines(rows)}",
        *(aligned(header, rows) for header, rows in _tables(evaluated)),
        "\n".join(textwrap.fill(printable(note), WIDTH) for note in notes if note),
        textwrap.fill(printable(words.verdict(evaluated)[1]), WIDTH),
        labelled_lines([*gate, *warnings, *outputs]),
    ]
    return "\n\n".join(sections)


def _tables(evaluated: Evaluated) -> list[tuple[list[str], list[list[str]]]]:
    tables = words.kinds_table(evaluated), words.score_table(evaluated)
    return [(header, rows) for header, rows in tables if rows]


def literal(text: object) -> str:
    """Text from a log stays text. Prefect shows escapes in tables as typed, so use look-alikes."""
    return " ".join(printable(text).split()).translate(_LOOK_ALIKES).replace("://", ":\u2215\u2215")


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(literal, line))} |" for line in lines)


def run_markdown(run: Run, released: Release) -> str:
    evaluated = run.evaluated
    basis = f"{words.left_out(run)} {words.without_activity(evaluated)}".rstrip()
    plots = {
        "Learning curve": learning_curve(run.fit),
        "Attention": attention_curve(run.fit.features.attention),
    }
    sections = [
        f"# {literal(run.name)}",
        f"**{literal(released)}**",
        f"**{literal(words.verdict(evaluated)[1])}** {basis}",
        *(f"> **Warning:** {literal(warning)}" for warning in run.warnings),
        # A code block, so that the path can be copied exactly.
        f"The full report:\n\n    {printable(str(released.version.path / REPORT))}",
        *(table(header, rows) for header, rows in _tables(evaluated)),
        words.on_judgments(evaluated),
        words.why_weighted(evaluated),
        *(f"## {title}\n\n{_image(title, svg)}" for title, svg in plots.items() if svg),
        "## The run",
        table(["", ""], [*gate_rows(released), *fit_rows(run.fit)]),
        "## Feature plan",
        table(["encoder", "columns"], plan_rows(run.fit.encoded)),
    ]
    return "\n\n".join(sections)


def _image(title: str, svg: str) -> str:
    return f"![{title}](data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()})"
