"""Measure a model on a labelled log, or estimate what a change would have earned."""

import json
import sys
from pathlib import Path
from typing import Annotated

from clickrank.util.errors import ClickrankError
from flows.cli.options import Json, Model, Trust, Workdir, path_option

_INPUT = "a holdout in the log's shape; may be repeated"
_CONFIG = "take columns, labels and baselines from this config (default: the model's own)"
_ACTIVITY = "more events, for a model with [activity]; may be repeated"
_OUTPUT = "the HTML report (default: a file under reports/ in the workdir)"


def run(
    model: Model,
    input: Annotated[list[str] | None, path_option(_INPUT, ...)] = None,
    log: str | None = path_option("the service's log, to replay its searches", metavar="DIR"),
    rules: str | None = path_option("with --log, a draft of the rules (default: the stored ones)"),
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

    if log and (input or activity or config or output):
        raise ClickrankError("--log goes with none of --input, --activity, --config and --output.")
    if log:
        _replay(find_bundle(model, workdir), log, rules, trust or [], as_json)
        return
    if rules:
        raise ClickrankError("--rules needs the service's log. Name it with --log.")
    if not input:
        raise ClickrankError("Name a holdout with --input, or the service's log with --log.")
    if output and ("://" in output or not output.lower().endswith((".html", ".htm"))):
        raise ClickrankError(f"--output must be a local file that ends in .html, not {output}.")
    folder, settings = find_bundle(model, workdir), load_config(config) if config else None
    find_sources(input, "--input")
    find_sources(activity or [], "--activity")

    from clickrank.pipeline.cache import Cache, digest
    from clickrank.pipeline.holdout import evaluate_holdout
    from clickrank.reporting.html import render_report
    from clickrank.reporting.summary import holdout_summary
    from clickrank.util.files import open_workdir, write_text

    with Cache.open(open_workdir(workdir)) as cache:
        holdout = evaluate_holdout(
            folder, input, cache, activity=activity or [], config=settings, trusted=trust or []
        )
    name = f"{holdout.name}-{digest([folder, holdout.labelled])[:8]}.html"
    report = Path(output) if output else cache.workdir / "reports" / name
    write_text(report, render_report(holdout))
    print(holdout_summary(holdout, report), file=sys.stderr if as_json else sys.stdout)
    if as_json:
        result = {
            "model": str(folder),
            "report": str(report),
            "metrics": holdout.evaluated.metrics.as_json(),
            "deciding_metric": holdout.evaluated.deciding_metric,
            "seen_queries": holdout.seen_queries,
            "warnings": list(map(str, holdout.warnings)),
        }
        print(json.dumps(result))


def _replay(bundle: Path, log: str, rules: str | None, trusted: list[str], as_json: bool) -> None:
    from clickrank.replay.estimate import estimate_on_log
    from clickrank.rules.rule import read_rules

    draft = read_rules(Path(rules))[0] if rules else None
    estimate = estimate_on_log(bundle, log, draft, trusted)
    print(estimate.as_text(), file=sys.stderr if as_json else sys.stdout)
    if as_json:
        print(json.dumps(estimate.as_json()))
