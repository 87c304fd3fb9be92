"""Write the finished features as LETOR files, for RankLib, Solr or OpenSearch."""

import argparse
from pathlib import Path

from flows.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_config(parser, required=True)
    options.add_workdir(parser)
    parser.add_argument("--output", type=Path, required=True, metavar="DIR", help="folder to fill")


def run(arguments: argparse.Namespace) -> None:
    from clickrank.config import load_config

    config = load_config(arguments.config)

    from clickrank.pipeline import order as stages
    from clickrank.pipeline.cache import Cache
    from clickrank.serving.letor import export_letor
    from clickrank.util.workdir import open_workdir

    with Cache.open(open_workdir(arguments.workdir)) as cache:
        labelled = stages.label(cache, config, stages.ingest(cache, config))
        split = stages.split(cache, config, labelled)
        encoded = stages.encode(cache, config, labelled, split, refit=False)
        cleaned = stages.clean(cache, labelled, split, encoded, refit=False)
        features = stages.target_encode(
            cache, config, labelled, split, encoded, cleaned, refit=False
        )
        print(*export_letor(labelled, features, arguments.output), sep="\n")
