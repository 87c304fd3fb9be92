"""Knowing the service's own log by its files' names, and the roles that it implies."""

import glob
import re
from pathlib import Path
from typing import Any

from clickrank.config.inputs import FORMAT_COLUMNS, TRAFFIC

SUFFIX = ".clickrank.jsonl"
ERASURES = "erased-users.clickrank.jsonl"
"""It lies among the log's files, and is none of them."""
_NAME = re.compile(rf"{re.escape(SUFFIX)}(\.\w+)?$")  # it may have been compressed since


def is_traffic(name: str) -> bool:
    return bool(_NAME.search(name))


def holds_traffic(location: str) -> bool:
    """Whether a local file, folder or glob has files of the service."""
    paths = [location] if Path(location).exists() else glob.glob(location, recursive=True)  # noqa: PTH207
    return is_traffic(location) or any(
        is_traffic(path) or any(Path(path).rglob(f"*{SUFFIX}*")) for path in paths
    )


def with_implied_roles(columns: dict[str, Any], pool: bool) -> dict[str, Any]:
    """Adds the default name of each role, unless the config has another use for it."""
    if "engine_rank" in columns and columns["engine_rank"] == columns.get("position"):
        columns = {role: name for role, name in columns.items() if role != "engine_rank"}
    idle = {"event"} if any(columns.get(key) for key in ("label", "flags", "chosen")) else set()
    idle |= {"engine_rank"} if pool else set()
    taken = [
        name
        for key, value in columns.items()
        if key not in ("query", "categorical", "item_key", "user_key")
        for name in (value if isinstance(value, list) else [value])
    ]
    offered = FORMAT_COLUMNS[TRAFFIC].items()
    return {r: name for r, name in offered if r not in idle and name not in taken} | columns
