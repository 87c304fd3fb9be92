"""Search for better features and parameters, and write them as a config."""

import json

from typer import Option

from flows.cli.options import Json, OptionalConfig, Workdir, path_option, positive


def run(
    config: OptionalConfig = None,
    workdir: Workdir = None,
    as_json: Json = False,
    minutes: float = Option(10, callback=positive, help="time for the search"),
    output: str | None = path_option("default: NAME.tuned.toml, beside the config"),
) -> None:
    from clickrank.pipeline.preflight import preflight
    from clickrank.util.files import open_workdir
    from flows.server import prefect_server

    preflight(config)
    workdir = str(open_workdir(workdir))
    with prefect_server() as server:
        from flows.tune import tune

        result = server.run(tune, config=config, workdir=workdir, minutes=minutes, output=output)
    if as_json:
        print(json.dumps(result))
