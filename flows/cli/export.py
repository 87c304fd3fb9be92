"""Write the finished features as LETOR files, for RankLib, Solr or OpenSearch."""

from pathlib import Path

from typer import Option

from flows.cli.options import Config, Workdir


def run(
    config_file: Config,
    workdir: Workdir = None,
    output: Path = Option(metavar="DIR", help="folder to fill"),
) -> None:
    from clickrank.pipeline.preflight import checked_config

    config = checked_config(config_file)

    from clickrank.pipeline.cache import Cache
    from clickrank.pipeline.order import Pipeline
    from clickrank.serving.letor import export_letor
    from clickrank.util.workdir import open_workdir

    with Cache.open(open_workdir(workdir)) as cache:
        pipeline = Pipeline(config, cache)
        data = pipeline.labelled.dataset(pipeline.split)
        print(*export_letor(data, pipeline.features, output), sep="\n")
