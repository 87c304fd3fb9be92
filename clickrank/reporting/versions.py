"""A registry's versions as text."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from clickrank.evaluation.measures import metric_name
from clickrank.io.records import flatten
from clickrank.model.registry import Registry, Version
from clickrank.reporting.text import aligned, labelled_lines
from clickrank.util.names import listing


def list_versions(registry: Registry) -> str:
    current, rows = registry.current(), []
    for version in registry.versions():
        if not version.is_intact():
            rows.append([version.path.name, "", "", "", "damaged"])
            continue
        lineage = version.lineage
        metric, refusals = lineage["fair_metric"], lineage["gate"]["refusals"]
        status = "current" if version == current else f"refused: {refusals[0]}" if refusals else ""
        score = f"{lineage['metrics'][metric]:.3f} {metric_name(metric)}"
        created = lineage["created"][:16].replace("T", " ")
        rows.append([version.path.name, created, f"{lineage['queries']:,}", score, status])
    return f"{registry.name}\n{aligned(['', 'created (UTC)', 'queries', 'held out', ''], rows)}"


def compare_versions(first: Version, second: Version) -> str:
    a, b = first.lineage, second.lineage
    names = [name for name in a["metrics"]["intervals"] if name in b["metrics"]]
    rows = [[metric_name(n), *(_with_interval(x["metrics"], n) for x in (a, b))] for n in names]
    rows.append(["queries", *(f"{lineage['queries']:,}" for lineage in (a, b))])
    notes = [*_differences(a, b), ("note", "Each was measured on the test queries of its own run.")]
    return f"{aligned(['', str(first), str(second)], rows)}\n\n{labelled_lines(notes)}"


def _with_interval(metrics: dict[str, Any], name: str) -> str:
    low, high = metrics["intervals"][name]
    return f"{metrics[name]:.3f} ({low:.3f} to {high:.3f})"


def _differences(a: dict[str, Any], b: dict[str, Any]) -> Iterator[tuple[str, str]]:
    old, new = a["data"], b["data"]
    changed = {file for file in old.keys() & new.keys() if old[file] != new[file]}
    for what, files in (
        ("added", new.keys() - old),
        ("removed", old.keys() - new),
        ("changed", changed),
    ):
        if files:
            yield what, listing(Path(file).name for file in sorted(files))
    for section in ("config", "versions"):
        old, new = flatten(a[section]), flatten(b[section])
        for key in (key for key in old | new if old.get(key) != new.get(key)):
            yield section, f"{key}: {old.get(key)} → {new.get(key)}"
