"""Remove old cache entries and model versions."""

import argparse

from clickrank.util.errors import ClickrankError
from flows.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_workdir(parser)
    parser.add_argument(
        "--days", type=float, help="keep cache entries used this recently (default: 7)"
    )
    parser.add_argument(
        "--versions", type=int, help="keep this many of each model (default: its keep.versions)"
    )


def run(arguments: argparse.Namespace) -> None:
    from clickrank.config import Keep
    from clickrank.model.registry import Registry
    from clickrank.pipeline.pruning import prune_cache
    from clickrank.util.workdir import workdir_path

    workdir, days, keep = workdir_path(arguments.workdir), arguments.days, arguments.versions
    if keep is not None and keep < 1:
        raise ClickrankError("--versions must be at least 1.")
    entries, size = prune_cache(workdir / "cache", Keep().cache_days if days is None else days)
    print(f"Removed {entries:,} cache entries ({size / 1e6:,.1f} MB) from {workdir}.")
    for registry in Registry.all_in(workdir):
        for newest in registry.versions()[-1:]:
            for version in registry.prune(keep or newest.lineage["config"]["keep"]["versions"]):
                print(f"Removed {version}.")
