"""Fetching a config's queries. Each run does it, since only the rows tell whether they changed."""

from clickrank.config import Config
from clickrank.io.sources import Source
from clickrank.pipeline.cache import Cache


def fetch_queries(config: Config, cache: Cache) -> dict[str, list[Source]]:
    """The files of the rows under each key."""
    fetched: dict[str, list[Source]] = {}
    for key, locations in config.locations.items():
        for number, database in enumerate(locations, 1):
            if not isinstance(database, str):
                from clickrank.io.sql.fetching import fetch  # SQLAlchemy is slow to import

                entry = f"{key}.{number}" if len(locations) > 1 else key
                files = fetch(database, entry, lambda name, of: cache.artifact_for(name, "io", of))
                fetched.setdefault(key, []).extend(files)
    return fetched
