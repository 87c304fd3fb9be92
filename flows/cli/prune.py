"""Remove old cache entries and model versions."""

from typer import Option

from clickrank.util.errors import ClickrankError
from flows.cli.options import Workdir


def run(
    workdir: Workdir = None,
    days: float | None = Option(None, help="keep cache entries used this recently (default: 7)"),
    versions: int | None = Option(
        None, help="keep this many of each model (default: keep.versions)"
    ),
) -> None:
    from clickrank.config import Keep
    from clickrank.model.registry import Registry
    from clickrank.pipeline.cache import prune_cache
    from clickrank.util.files import workdir_path

    folder, keep = workdir_path(workdir), versions
    if keep is not None and keep < 1:
        raise ClickrankError("--versions must be at least 1.")
    entries, size = prune_cache(folder / "cache", Keep().cache_days if days is None else days)
    print(f"Removed {entries:,} cache entries ({size / 1e6:,.1f} MB) from {folder}.")
    for registry in Registry.all_in(folder):
        for newest in registry.versions()[-1:]:
            for version in registry.prune(keep or newest.lineage["config"]["keep"]["versions"]):
                print(f"Removed {version}.")
