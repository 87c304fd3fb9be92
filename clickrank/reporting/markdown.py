"""Markdown for the run's artifact in Prefect."""

import re
from collections.abc import Sequence

from clickrank.reporting.text import plan_rows, run_rows, score_rows
from clickrank.run import Run
from clickrank.stages.encode import planned_steps


def literal(text: str) -> str:
    """Text from a log stays text: no markup, links or table breaks."""
    return re.sub(
        r"[^\w\s,.%×-]|_|\.(?=[^\d\s])", lambda found: f"&#{ord(found[0])};", " ".join(text.split())
    )


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *([literal(cell) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def run_markdown(run: Run) -> str:
    plan = plan_rows(planned_steps(run.fit.encoded), run.fit.encoded.summary["unused"])
    sections = [
        f"# {literal(run.name)}",
        table(["ranker", "NDCG@10"], score_rows(run)),
        "## The run",
        table(["", ""], run_rows(run)),
        "## Feature plan",
        table(["encoder", "columns"], plan),
    ]
    return "\n\n".join(sections)
