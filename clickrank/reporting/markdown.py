"""Markdown for the run's artifact in Prefect."""

import base64
import re
from collections.abc import Sequence

from clickrank.evaluation.measures import WEIGHTED
from clickrank.gate.release import Release
from clickrank.reporting.charts import attention_curve, learning_curve
from clickrank.reporting.summary import gate_rows
from clickrank.reporting.text import plan_rows, run_rows
from clickrank.reporting.words import WHY_LOGGED_LOOKS_GOOD, left_out, score_table, verdict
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


def run_markdown(run: Run, released: Release) -> str:
    plan = plan_rows(planned_steps(run.fit.encoded), run.fit.encoded.summary["unused"])
    plots = {"Learning curve": learning_curve(run.fit), "Attention": attention_curve(run.fit)}
    sections = [
        f"# {literal(run.name)}",
        f"**{verdict(run)[1]}** {left_out(run)}",
        table(*score_table(run)),
        WHY_LOGGED_LOOKS_GOOD if run.findings["fair_metric"] == WEIGHTED else "",
        *(f"## {title}\n\n{_image(title, svg)}" for title, svg in plots.items() if svg),
        "## The run",
        table(["", ""], [*gate_rows(released), *run_rows(run)]),
        "## Feature plan",
        table(["encoder", "columns"], plan),
    ]
    return "\n\n".join(sections)


def _image(title: str, svg: str) -> str:
    return f"![{title}](data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()})"
