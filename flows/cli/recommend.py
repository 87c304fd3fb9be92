"""Recommend items for each row of a file, with a model that has [recommend]."""

import json
import sys
from typing import Annotated

from typer import Option

from clickrank.util.errors import ClickrankError
from flows.cli.options import Model, Trust, Workdir, path_option

_ACTIVITY = "events since training; may be repeated"


def run(
    model: Model,
    workdir: Workdir = None,
    trust: Trust = None,
    input: str = path_option("a row per request: a visitor, or an item to find others for", ...),
    output: str = path_option("a row per request and item, with score and rank", ...),
    activity: Annotated[list[str] | None, path_option(_ACTIVITY, ...)] = None,
    limit: int = Option(20, help="items for each request"),
    exclude: str | None = Option(None, metavar="seen|bought", help="leave out the visitor's own"),
    kind: str | None = Option(None, metavar="similar|together|again", help="what to recommend"),
    filter: str = Option("{}", metavar="JSON", help="conditions on the items, as in a rule"),
) -> None:
    from clickrank.ranking.files import recommend_file
    from clickrank.ranking.ranker import Ranker

    try:
        conditions = json.loads(filter)
    except (ValueError, RecursionError) as error:
        raise ClickrankError(f"--filter is not valid JSON: {error}.") from None
    ranker = Ranker.load_for_batches(model, workdir=workdir, trusted=trust or (), live=True)
    rows, warnings = recommend_file(
        ranker, input, output, activity or [], limit, exclude, kind, conditions
    )
    for warning in warnings:
        print(warning, file=sys.stderr)
    print(f"Wrote {rows:,} recommendations to {output}")
