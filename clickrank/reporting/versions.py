"""A registry's versions as text."""

from collections.abc import Iterator
from typing import Any

from clickrank.evaluation.measures import metric_name
from clickrank.io.formats.json_lines import flatten
from clickrank.model.lineage import without_locations
from clickrank.model.registry import DamagedError, Registry, Version
from clickrank.reporting.text import aligned, labelled_lines
from clickrank.util.names import listing


def list_versions(registry: Registry) -> str:
    try:
        current, fault = registry.current(), ""
    except DamagedError as error:
        current, fault = None, f"\n{error}"
    intact = {version: version.lineage for version in registry.versions() if version.is_intact()}
    metrics = sorted({lineage["fair_metric"] for lineage in intact.values()})
    rows = []
    for version in registry.versions():
        if (lineage := intact.get(version)) is None:
            status = "current, damaged" if version == current else "damaged"
            rows.append([version.path.name, "", "", *[""] * len(metrics), status])
            continue
        refusals = lineage["gate"]["refusals"] if lineage["config"]["gate"]["enabled"] else []
        status = "current" if version == current else f"refused: {refusals[0]}" if refusals else ""
        scores = [
            f"{lineage['metrics'][m]:.3f}" if m in lineage["metrics"] else "" for m in metrics
        ]
        created = lineage["created"][:16].replace("T", " ")
        rows.append([version.path.name, created, f"{lineage['queries']:,}", *scores, status])
    header = ["", "created (UTC)", "queries", *map(metric_name, metrics), ""]
    return f"{registry.name}\n{aligned(header, rows)}{fault}"


def compare_versions(first: Version, second: Version) -> str:
    a, b = without_locations(first.lineage), without_locations(second.lineage)  # old ones too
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
            yield what, listing(sorted(files))
    for section in ("config", "versions"):
        old, new = flatten(a[section]), flatten(b[section])
        for key in (key for key in old | new if old.get(key) != new.get(key)):
            yield section, f"{key}: {old.get(key)} → {new.get(key)}"
