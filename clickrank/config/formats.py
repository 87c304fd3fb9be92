"""The formats of logs: their columns and traits, and the names of the service's files."""

import glob
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

SUFFIX = ".clickrank.jsonl"
ERASURES = "erased-users.clickrank.jsonl"
"""It lies among the log's files, and is none of them."""
_NAME = re.compile(rf"{re.escape(SUFFIX)}(\.\w+)?$")  # it may have been compressed since


@dataclass(frozen=True)
class LogFormat:
    """What a config and the stages need to know of a format. Its `Reader` has the rest."""

    name: str
    columns: dict[str, Any] = field(default_factory=dict)
    """The column that it gives for each role."""
    fits_a_query: bool = False
    """Whether a database's rows can be in this format."""
    needs_linking: bool = False
    """Whether its events name no search, so that searches are made of each visitor's events."""
    has_intraday_tables: bool = False
    spreads_searches: bool = False
    """Whether a search is in several records, and its impressions name no event."""
    hits_lack_visitor: bool = False
    """Whether only a search's events name its user and its session."""
    has_scopes: bool = False
    """Whether items, users and searches have fields of their own, which records change in part."""
    omits_zeros: bool = False
    has_ratings: bool = False
    """Whether it has rated queries in the place of searches."""

    @property
    def is_table(self) -> bool:
        """Whether only the config says what its columns are."""
        return not self.columns

    def roles(self, given: dict[str, Any], pool: bool) -> dict[str, Any]:
        """A config's `[columns]`, completed with the format's."""
        return self.columns | given


class _ServiceLog(LogFormat):
    def roles(self, given: dict[str, Any], pool: bool) -> dict[str, Any]:
        """A role gets its default name, unless the config has another use for that."""
        if "engine_rank" in given and given["engine_rank"] == given.get("position"):
            given = {role: name for role, name in given.items() if role != "engine_rank"}
        offered = dict(self.columns)
        if any(given.get(key) for key in ("label", "flags", "chosen")):
            del offered["event"]
        if pool:
            del offered["engine_rank"]
        taken = [
            name
            for key, value in given.items()
            if key not in ("query", "categorical", "item_key", "user_key")
            for name in (value if isinstance(value, list) else [value])
        ]
        return {role: name for role, name in offered.items() if name not in taken} | given


_EVENTS = {
    "search": "search_id",
    "item": "item_id",
    "event": "event",
    "user": "user_id",
    "time": "timestamp",
    "position": "position",
}
_VISITS = _EVENTS | {"session": "session_id"}
_ANALYTICS = _VISITS | {"query": ["search_term", "list"]}
_GRADED = {"item": "item_id", "label": "grade"}

TABLE = LogFormat("table", fits_a_query=True)
METARANK = LogFormat("metarank", _EVENTS, spreads_searches=True, has_scopes=True)
UBI = LogFormat(
    "ubi", _VISITS | {"query": "user_query"}, spreads_searches=True, hits_lack_visitor=True
)
LETOR = LogFormat("letor", {"search": "search_id"} | _GRADED, omits_zeros=True)
JUDGMENTS = LogFormat(
    "judgments", {"query": "query"} | _GRADED, fits_a_query=True, has_ratings=True
)
GA4 = LogFormat("ga4", _ANALYTICS, fits_a_query=True, needs_linking=True, has_intraday_tables=True)
SEGMENT = LogFormat("segment", _ANALYTICS, fits_a_query=True, needs_linking=True)
SNOWPLOW = LogFormat("snowplow", _ANALYTICS, fits_a_query=True, needs_linking=True)
TRAFFIC = _ServiceLog("clickrank", _VISITS | {"engine_rank": "engine_rank"}, fits_a_query=True)
FORMATS = {
    format.name: format
    for format in (TABLE, METARANK, UBI, LETOR, JUDGMENTS, GA4, SEGMENT, SNOWPLOW, TRAFFIC)
}


def is_traffic(name: str) -> bool:
    return bool(_NAME.search(name))


def holds_traffic(location: str) -> bool:
    """Whether a local file, folder or glob has files of the service."""
    paths = [location] if Path(location).exists() else glob.glob(location, recursive=True)  # noqa: PTH207
    return is_traffic(location) or any(
        is_traffic(path) or any(Path(path).rglob(f"*{SUFFIX}*")) for path in paths
    )
