"""The mistakes in a config that can be found before any stage runs."""

from pathlib import Path

from clickrank.config import Config, load_config
from clickrank.util.errors import ClickrankError


def checked_config(path: str | Path, *, trains_here: bool = True) -> Config:
    config = load_config(path)
    try:
        check_config(config, trains_here)
    except ClickrankError as error:
        raise ClickrankError(f"{Path(path).absolute()}: {error}") from None
    return config


def check_config(config: Config, trains_here: bool = True) -> None:
    """The imports take a second, so only a config that needs them waits for them.

    Unless `trains_here`, this machine needs no GPU.
    """
    if config.features:
        from clickrank.features.plan import check_entries

        check_entries(config)
    if config.train.params:
        from clickrank.model.params import check_gpu_settings, check_params, require_gpu

        check_params(config.train.params)
        check_gpu_settings(config)
        if trains_here and not config.cluster.scheduler:  # the flows ask a cluster's workers
            require_gpu(config.train.params)
    if config.mlflow:
        from clickrank.tracking.launch import require_client

        require_client()


def preflight(path: str | None) -> None:
    """Also looks for the input files, so that a command need not start a server to miss them."""
    if path is not None:
        config = checked_config(path)
        from clickrank.io.sources import find_sources

        for key, locations in config.locations.items():
            find_sources([path for path in locations if isinstance(path, str)], key)
            for database in (entry for entry in locations if not isinstance(entry, str)):
                from clickrank.io.sql.connection import engine_for

                engine_for(database, database.label(key))
