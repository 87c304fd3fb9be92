"""What a training run ends with in the terminal."""

import textwrap

from clickrank.evaluation.measures import WEIGHTED
from clickrank.reporting.text import WIDTH, aligned, labelled_lines, printable, run_rows
from clickrank.reporting.words import WHY_LOGGED_LOOKS_GOOD, left_out, score_table, verdict
from clickrank.results.release import REPORT, Release
from clickrank.results.run import Run


def gate_rows(released: Release) -> list[tuple[str, str]]:
    decision = released.decision
    details = [*(("", n) for n in decision.notes), *(("changed", c) for c in decision.changes)]
    return [("gate", str(released)), *(details if released.outcome != "unchanged" else [])]


def summary(run: Run, released: Release) -> str:
    notes, folder = [verdict(run)[1], left_out(run)], released.version.path
    if run.evaluated.deciding_metric == WEIGHTED:
        notes.append(WHY_LOGGED_LOOKS_GOOD)
    outputs = [*gate_rows(released), ("model", str(folder)), ("report", str(folder / REPORT))]
    sections = [
        f"\n{run.name}\n{labelled_lines(run_rows(run))}",
        aligned(*score_table(run)),
        "\n".join(textwrap.fill(printable(note), WIDTH) for note in notes),
        *(labelled_lines([("warning", warning)]) for warning in run.warnings),
        labelled_lines(outputs),
    ]
    return "\n\n".join(sections)
