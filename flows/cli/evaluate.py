"""Measure a model on a labelled log of your own, without Prefect."""

import json
import sys
from pathlib import Path
from typing import Annotated

from flows.cli.options import Json, Model, Trust, Workdir, path_option

_CONFIG = "take columns, labels and baselines from this config (default: the model's own)"
_ACTIVITY = "more events, for a model with [activity]; may be repeated"
_OUTPUT = "the HTML report (default: a file under reports/ in the workdir)"


def run(
    model: Model,
    input: Annotated[list[str], path_option("a holdout in the log's shape; may be repeated", ...)],
    workdir: Workdir = None,
    trust: Trust = None,
    activity: Annotated[list[str] | None, path_option(_ACTIVITY, ...)] = None,
    config: str | None = path_option(_CONFIG),
    output: str | None = path_option(_OUTPUT),
    as_json: Json = False,
) -> None:
    from clickrank.config import load_config
    from clickrank.io.sources import find_sources
    from clickrank.model.registry import find_bundle
    from clickrank.util.errors import ClickrankError

    if output and ("://" in output or not output.lower().endswith((".html", ".htm"))):
        raise ClickrankError(f"--output must be a local file that ends in .html, not {output}.")
    folder, settings = find_bundle(model, workdir), load_config(config) if config else None
    find_sources(input, "--input")
    find_sources(activity or [], "--activity")

    from clickrank.pipeline.cache import Cache
    from clickrank.pipeline.digests import digest
    from clickrank.pipeline.holdout.evaluation import evaluate_holdout
    from clickrank.reporting.html import render_holdout_report
    from clickrank.reporting.summary import holdout_summary
    from clickrank.util.files import write_text
    from clickrank.util.workdir import open_workdir

    with Cache.open(open_workdir(workdir)) as cache:
        holdout = evaluate_holdout(
            folder, input, cache, activity=activity or [], config=settings, trusted=trust or []
        )
    name = f"{holdout.name}-{digest([folder, holdout.labelled])[:8]}.html"
    report = Path(output) if output else cache.workdir / "reports" / name
    write_text(report, render_holdout_report(holdout))
    print(holdout_summary(holdout, report), file=sys.stderr if as_json else sys.stdout)
    if as_json:
        result = {
            "model": str(folder),
            "report": str(report),
            "metrics": holdout.evaluated.metrics,
            "deciding_metric": holdout.evaluated.deciding_metric,
            "seen_queries": holdout.seen_queries,
            "warnings": holdout.warnings,
        }
        print(json.dumps(result))
