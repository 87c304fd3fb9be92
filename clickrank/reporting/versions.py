"""A registry's versions as text."""

from collections.abc import Iterator
from typing import Any

from clickrank.evaluation.metrics import Metrics, metric_name
from clickrank.io.formats.json_lines import flatten
from clickrank.model.history import Entry
from clickrank.model.registry import DamagedError, Registry, Version
from clickrank.reporting.text import aligned, labelled_lines, printable
from clickrank.reporting.words import lead_text
from clickrank.results.release import Paired, PairedVersions
from clickrank.util.names import listing

_FIGURE = "{:.3f} ({:.3f} to {:.3f})"


def list_versions(registry: Registry, watch_status: str) -> str:
    try:
        roles, fault = registry.pointer().roles, ""
    except DamagedError as error:
        roles, fault = {}, f"\n{error}"
    intact = list(filter(Version.is_intact, registry.versions()))
    names = sorted({version.lineage["fair_metric"] for version in intact})
    rows = []
    for version in registry.versions():
        if version not in intact:
            status = f"{roles[version.number]}, damaged" if version.number in roles else "damaged"
            rows.append([version.label, "", "", *[""] * len(names), status])
            continue
        lineage, refusals = version.lineage, version.refusals
        status = roles.get(version.number, f"refused: {refusals[0]}" if refusals else "")
        metrics = Metrics(**lineage["metrics"])
        scores = [f"{metrics[name]:.3f}" if name in metrics.intervals else "" for name in names]
        created = lineage["created"][:16].replace("T", " ")
        rows.append([version.label, created, f"{lineage['queries']:,}", *scores, status])
    header = ["", "created (UTC)", "queries", *map(metric_name, names), ""]
    title = f"{registry.name}: {watch_status}" if watch_status else registry.name
    return f"{title}\n{aligned(header, rows)}{fault}"


def history_text(entries: list[Entry]) -> str:
    lines = []
    for entry in entries:
        who = f"{entry.by}, through {entry.source}" if entry.by else entry.source
        note = f" Note: {entry.note}" if entry.note else ""
        lines.append(printable(f"{entry.time:%Y-%m-%d %H:%M} UTC  {entry.text} ({who}){note}"))
    return "\n".join(lines) or "Nothing has been recorded yet."


def compare_versions(first: Version, second: Version, paired: PairedVersions | str) -> str:
    """`paired` may be the reason why the two could not be scored on the same queries."""
    notes = list(_differences(first.lineage, second.lineage))
    if isinstance(paired, str):
        text = "So each figure is of its own run's test queries, and they may not be comparable."
        notes.append(("warning", f"They could not be scored on the same queries. {paired} {text}"))
        return f"{_as_tested(first, second)}\n\n{labelled_lines(notes)}"
    header = [str(first), str(second), "difference (95%)"]
    rows = [[metric_name(name), *_cells(pair)] for name, pair in paired.metrics.items()]
    count = paired.metrics[paired.metric].queries
    parts = [aligned([f"on {count:,} queries that neither saw", *header], rows)]
    worse = [
        [f"{name} ({pair.queries:,})", *_cells(pair)]
        for name, pair in paired.segments.items()
        if pair.difference.is_behind
    ]
    counted = f"{len(worse) or 'none'} of {len(paired.segments)} segments"
    summary = f"{metric_name(paired.metric)} is clearly lower in {counted}"
    parts.append(aligned([summary, *header], worse) if worse else f"  {summary}.")
    return "\n\n".join([*parts, labelled_lines(notes)] if notes else parts)


def _cells(pair: Paired) -> list[str]:
    return [f"{pair.first:.3f}", f"{pair.second:.3f}", lead_text(pair.difference)]


def _as_tested(first: Version, second: Version) -> str:
    both = [Metrics(**version.lineage["metrics"]) for version in (first, second)]
    rows = [
        [metric_name(name), *(_FIGURE.format(m[name], *m.intervals[name]) for m in both)]
        for name in both[0].intervals
        if name in both[1].intervals
    ]
    return aligned(["", str(first), str(second)], rows)


def _differences(a: dict[str, Any], b: dict[str, Any]) -> Iterator[tuple[str, str]]:
    old, new = a["data"], b["data"]
    changed = {file for file in old.keys() & new.keys() if old[file] != new[file]}
    files = {"added": new.keys() - old, "removed": old.keys() - new, "changed": changed}
    yield from ((what, listing(sorted(names))) for what, names in files.items() if names)
    for section in ("config", "versions"):
        old, new = flatten(a[section]), flatten(b[section])
        for key in (key for key in old | new if old.get(key) != new.get(key)):
            yield section, f"{key}: {old.get(key)} → {new.get(key)}"
