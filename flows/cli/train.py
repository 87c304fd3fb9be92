"""Train, evaluate and publish a ranker."""

import json

from typer import Option

from clickrank.util.errors import ClickrankError
from flows.cli.options import Json, OptionalConfig, Workdir


def run(
    config: OptionalConfig = None,
    workdir: Workdir = None,
    no_promote: bool = Option(False, "--no-promote", help="keep the version, but not as current"),
    as_json: Json = False,
) -> None:
    from clickrank.pipeline.preflight import preflight
    from clickrank.util.files import open_workdir, workdir_path
    from flows.server import prefect_server

    try:
        preflight(config)
    except ClickrankError as error:
        # Only now, since it is slow to import.
        from clickrank.monitoring.trainings import note_early_failure

        if config and not no_promote:
            note_early_failure(config, workdir_path(workdir), error)
        raise
    workdir = str(open_workdir(workdir))
    with prefect_server() as server:
        from flows.train import train

        result = server.run(train, config=config, workdir=workdir, promote=not no_promote)
    if as_json:
        print(json.dumps(result))
