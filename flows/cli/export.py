"""Write the finished features as LETOR files, for RankLib, Solr or OpenSearch."""

from pathlib import Path

from typer import Option

from flows.cli.options import Config, Workdir


def run(
    config_file: Config,
    workdir: Workdir = None,
    output: Path = Option(metavar="DIR", help="folder to fill"),
) -> None:
    from clickrank.config import load_config

    config = load_config(config_file)

    from clickrank.pipeline import order as stages
    from clickrank.pipeline.cache import Cache
    from clickrank.serving.letor import export_letor
    from clickrank.util.workdir import open_workdir

    with Cache.open(open_workdir(workdir)) as cache:
        labelled = stages.label(cache, config, stages.ingest(cache, config))
        split = stages.split(cache, config, labelled)
        encoded = stages.encode(cache, config, labelled, split, refit=False)
        cleaned = stages.clean(cache, labelled, split, encoded, refit=False)
        features = stages.target_encode(
            cache, config, labelled, split, encoded, cleaned, refit=False
        )
        print(*export_letor(labelled, features, output), sep="\n")
