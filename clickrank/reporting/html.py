"""The report: one HTML file without scripts or outside resources."""

from datetime import UTC, datetime
from functools import cache
from pathlib import Path

import jinja2

from clickrank.evaluation.metrics import NDCG, WEIGHTED, metric_name, ranker_name
from clickrank.io.fields import ACTIVITY, TRAIN
from clickrank.reporting import charts, words
from clickrank.reporting.text import plan_rows
from clickrank.results.release import Release
from clickrank.results.rows import REJECTED
from clickrank.results.run import Holdout, Run
from clickrank.retrieval.columns import WORDS
from clickrank.retrieval.lessons import EVIDENCE
from clickrank.util.names import listing


def render_report(
    run: Run | Holdout, released: Release | None = None, created: str | None = None
) -> str:
    """`created` is the version's time, in ISO format. A holdout has no sections on training."""
    data, evaluated = run.labelled, run.evaluated
    fit = run.fit if isinstance(run, Run) else None
    query = "moment" if data.retrieval else "query"
    funnel = {"Events in the log": data.events, f"Rows, one per {query} and item": data.rows}
    if fit:
        funnel[f"Rows in {data.lists} with mixed grades"] = sum(map(sum, fit.cleaned.rows.values()))
        funnel["Training rows"] = sum(fit.cleaned.rows[TRAIN])
    return _template().render(
        vars(evaluated),
        run=run,
        evaluated=evaluated,
        data=data,
        fit=fit,
        released=released,
        created=created and f"{datetime.fromisoformat(created).astimezone(UTC):%Y-%m-%d %H:%M} UTC",
        files=listing(Path(file).name for file in data.files),
        funnel=funnel,
        query=query,
        queries=data.lists,
        weighted=evaluated.deciding_metric != NDCG and WEIGHTED in evaluated.metrics.intervals,
        attention=run.fit.features.attention if isinstance(run, Run) else run.attention,
        of_activity=[row for row in evaluated.importances if row.column.startswith(ACTIVITY)],
    )


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("clickrank.reporting", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    layouts = {"n": "{:,}", "score": "{:.3f}", "signed": "{:+.3f}", "share": "{:.1%}"}
    environment.filters.update({name: layout.format for name, layout in layouts.items()})
    environment.filters.update(metric=metric_name, ranker=ranker_name)
    environment.globals.update(ACTIVITY=ACTIVITY, REJECTED=REJECTED, OF_RETRIEVAL=WORDS | EVIDENCE)
    environment.globals.update(charts=charts, words=words, plan_rows=plan_rows)
    return environment.get_template("report.html")
