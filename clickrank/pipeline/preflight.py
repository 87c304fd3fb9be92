"""The mistakes that can be found before a server is started."""

from clickrank.config import load_config


def preflight(config: str | None) -> None:
    if config is None:
        return
    data = load_config(config).data
    from clickrank.io.sources import find_sources  # only a valid config waits for this import

    for key, paths in data.locations.items():
        find_sources(paths, f"data.{key}")
