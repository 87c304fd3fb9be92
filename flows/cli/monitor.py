"""Roll back a new version that is clearly worse, and look for drift."""

import json
from typing import Annotated

from typer import Option

from flows.cli.options import Json, Workdir, path_option


def run(
    model: Annotated[str, Option(metavar="NAME", help="the name in the model's config")],
    log: str | None = path_option("the service's log (default: where it wrote)", metavar="DIR"),
    workdir: Workdir = None,
    as_json: Json = False,
) -> None:
    from clickrank.model.registry import Registry
    from clickrank.util.files import workdir_path
    from flows.server import prefect_server

    registry = Registry.named(workdir_path(workdir), model)
    with prefect_server() as server:
        from flows.monitor import monitor

        result = server.run(monitor, model=model, workdir=str(registry.workdir), log=log)
    if as_json:
        print(json.dumps(result))
