"""A version's lineage as MLflow's flat parameters, metrics and tags."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from clickrank.model.registry import Version

IDENTITY = "clickrank.identity"
NAME_LENGTH = 240
"""MLflow's limit is 250, which leaves room for a number."""

Value = TypeVar("Value")


def identity(version: Version) -> str:
    """Two workdirs may each have a `shop@v1`."""
    return f"{version} {version.lineage['created']} {version.lineage['made_from']}"


def tags(version: Version) -> dict[str, str]:
    lineage = version.lineage
    gate = lineage["gate"]
    is_refused = lineage["config"]["gate"]["enabled"] and gate["refusals"]
    return {
        IDENTITY: identity(version),
        "clickrank.model": version.path.parent.name,
        "clickrank.version": version.path.name,
        "clickrank.fair_metric": _legal(lineage["fair_metric"]),
        "clickrank.gate": "refused" if is_refused else "promoted",
    } | {f"clickrank.gate.{kind}": "\n".join(lines) for kind, lines in gate.items() if lines}


def parameters(version: Version) -> dict[str, str]:
    return _named(
        (path, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
        for path, value in _leaves(version.lineage["config"])
        if value not in (None, [])
    )


def metrics(version: Version) -> dict[str, float]:
    found = [("queries", version.lineage["queries"])]
    for path, value in _leaves(version.lineage["metrics"]):
        if "intervals" in path.split(".") and isinstance(value, list):
            found += zip((f"{path}.low", f"{path}.high"), value, strict=True)
        else:
            found.append((path, value))
    return _named((path, float(value)) for path, value in found if isinstance(value, int | float))


def _leaves(tree: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _legal(name: str) -> str:
    """Users name events, columns and baselines with characters that MLflow refuses."""
    return re.sub(r"[^\w.\- ]", "_", name.replace("@", "_at_"))[:NAME_LENGTH]


def _named(entries: Iterable[tuple[str, Value]]) -> dict[str, Value]:
    named: dict[str, Value] = {}
    for path, value in entries:
        name, number = _legal(path), 1
        while name in named:
            name = f"{_legal(path)}_{(number := number + 1)}"
        named[name] = value
    return named
