"""Where the latest traffic differs from the training log so much that something has broken."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from clickrank.catalog.catalog import Catalog
from clickrank.catalog.changes import Changes
from clickrank.data.reference import ColumnReference, Reference
from clickrank.io.formats.json_lines import flatten
from clickrank.io.values.conversion import TYPES
from clickrank.io.values.schema import Schema
from clickrank.model.manifest import checked_manifest
from clickrank.model.newest_catalog import newest_catalog
from clickrank.model.registry import Registry
from clickrank.monitoring.days import Days
from clickrank.monitoring.findings import FILE, Drift, Finding
from clickrank.monitoring.searches import Found, find_searches
from clickrank.monitoring.trainings import about_training
from clickrank.monitoring.volume import about_volume
from clickrank.traffic.records import arrival
from clickrank.util.errors import ClickrankError
from clickrank.util.names import canonical
from encoders.columns.arrays import is_list, to_arrow, to_floats

SAMPLE, MIN_SEARCHES, MIN_VALUES = 500, 100, 30
CLICK_SECONDS = 600
"""A search's clicks may take this long to come."""
WRONG_SHARE = 0.05
"""Of the catalog, from which changes that look wrong are a finding."""
_RESCALED = 20
_SAMPLED_ITEMS = 5_000


def check_drift(registry: Registry, changes: Changes, now: float | None = None) -> Drift:
    """Of the latest traffic and the live catalog. The result is stored."""
    days, drift = Days(registry), Drift(time=now or time.time())
    searches = find_searches(days, "", SAMPLE)
    version = registry.current()
    reference = Reference.load(version.path) if version else None
    drift.findings += about_training(registry)
    if len(searches) < MIN_SEARCHES:
        drift.unchecked.append(f"Drift is checked from {MIN_SEARCHES} searches on.")
    else:
        drift.findings += _about_clicks(days, searches, reference)
    is_said = any(own.kind == "clicks" for own in drift.findings)
    volume = about_volume(days, drift.time)
    drift.findings += [own for own in volume if not (is_said and own.column == "click")]
    if version and reference:
        schema = Schema(**checked_manifest(version.path)["schema"])
        found = list(_about_catalog(registry, changes, schema, reference))
        if len(searches) >= MIN_SEARCHES:
            found += _about_requests(searches, schema, reference)
        drift.findings += {(own.kind, own.column): own for own in reversed(found)}.values()
    elif version:
        drift.unchecked.append(
            f"{version} is of an earlier release, so its columns are not checked."
        )
    if damaged := days.contents.damaged_lines:
        drift.unchecked.append(f"Lines of the log left out, being damaged: {damaged:,}.")
    with suppress(OSError):  # /health tells of a full disk, or a bucket that is down
        registry.findings.write(FILE, drift.model_dump_json())
    return drift


def _about_clicks(
    days: Days, searches: list[Found], reference: Reference | None
) -> Iterator[Finding]:
    """Against the service's own earlier days, or else the training log."""
    earlier = [days.contents.days[name].summary for name in days.names[1:15]]
    rates = [day.clicked / day.searches for day in earlier if day.searches >= MIN_SEARCHES]
    usual = max(rates, default=0) or (reference.click_rate if reference else 0)
    settled = [own for own in searches if arrival(own.pages[0]) < time.time() - CLICK_SECONDS]
    # With so much traffic that all are recent, the earlier half has had its first clicks.
    settled = settled if len(settled) >= MIN_SEARCHES else searches[len(searches) // 2 :]
    latest = settled[: max(MIN_SEARCHES, round(30 / max(usual, 1e-3)))]
    n_clicked = sum(bool(own.events) for own in latest)
    if (expected := usual * len(latest)) >= 15 and n_clicked < expected / 5:
        text = (
            f"Clicks have stopped coming: {n_clicked} of the last {len(latest)} searches had one, "
            f"where {usual:.0%} is usual. Check the calls to /events, and their search_id."
        )
        yield Finding(kind="clicks", column="event", text=text)


def _about_requests(
    searches: list[Found], schema: Schema, reference: Reference
) -> Iterator[Finding]:
    sent, n_absent = _sent_values(searches, reference)
    for name, usual in reference.columns.items():
        share = n_absent[name] / len(searches)
        if not usual.is_in_catalog and share > usual.missing + 0.5:
            text = f"{name!r} has stopped coming: {share:.0%} of the last searches lack it."
            yield Finding(kind="missing", column=name, text=text)
        if len(sent[name]) >= MIN_VALUES and (found := _compare(name, sent[name], usual, schema)):
            yield found


def _about_catalog(
    registry: Registry, changes: Changes, schema: Schema, reference: Reference
) -> Iterator[Finding]:
    """By the values that items have now, however many messages brought them."""
    if not changes.keys:
        return
    catalog = (newest_catalog(registry) or Catalog.empty()).following(changes)
    changed = np.array(changes.keys.copy(), np.uint64)
    n_items = len(np.union1d(catalog.row_keys[catalog.listed], changed))
    keys = np.sort(changed)[:_SAMPLED_ITEMS]  # they are hashes, so this is a random sample
    weight = len(changed) / len(keys) / n_items
    rows = catalog.newest_rows(keys)
    for name, column in catalog.at(keys, np.inf).changed_columns(reference.columns).items():
        places = [place for place, value in enumerate(column) if value not in (None, "")]
        values, usual = [column[place] for place in places], reference.columns[name]
        if weight * len(values) < WRONG_SHARE:
            continue
        if usual.quantiles:
            spelling = catalog.spellings.get(canonical(name))
            listed = catalog.take(spelling, rows[places]) if spelling else pa.nulls(len(places))
            now = to_floats(_typed(name, to_arrow(values), schema))
            before = to_floats(_typed(name, listed, schema))
            yield from _about_units(name, now, before, usual.quantiles, weight)
        found = _compare(name, values, usual, schema) if len(values) >= MIN_VALUES else None
        if found and found.kind != "range":
            yield found


def _about_units(
    name: str, now: np.ndarray, before: np.ndarray, usual: tuple[float, float, float], weight: float
) -> Iterator[Finding]:
    """`weight` is the share of the catalog that each value stands for."""
    low, median, high = usual
    before = np.where(before > 0, before, median)
    is_larger = (now > high) & (now >= _RESCALED * before)
    is_smaller = (now < low) & (now * _RESCALED <= before)
    wrong = np.flatnonzero((is_larger | is_smaller) & (now > 0) & (before > 0))
    if (share := weight * len(wrong)) >= WRONG_SHARE and len(wrong) >= 3:
        example = f"{now[wrong[0]]:,.6g} in place of {before[wrong[0]]:,.6g}"
        text = (
            f"{share:.0%} of the catalog now has a {name!r} far from its earlier one, such as "
            f"{example}. Has its unit changed?"
        )
        yield Finding(kind="range", column=name, text=text)


def _typed(name: str, values: pa.Array, schema: Schema) -> pa.Array:
    with suppress(ClickrankError, pa.ArrowException):
        return schema.column(name, values, "")
    return pa.nulls(len(values), TYPES[schema.kinds[name]])


def _sent_values(
    searches: list[Found], reference: Reference
) -> tuple[dict[str, list[Any]], dict[str, int]]:
    """Each column's values in the requests, and how many requests had none."""
    names = {canonical(name): name for name in reference.columns}
    sent, n_absent = defaultdict[str, list[Any]](list), dict.fromkeys(reference.columns, 0)
    for answer in (own.pages[0] for own in searches):
        given = {name: [value] for name, value in flatten(answer.query).items()} | answer.values
        own = {canonical(name): values for name, values in given.items()}
        for plain, name in names.items():
            values = [value for value in own.get(plain, ()) if value not in (None, "")]
            sent[name] += values
            n_absent[name] += not values
    return sent, n_absent


def _compare(
    name: str, values: list[Any], usual: ColumnReference, schema: Schema
) -> Finding | None:
    typed = _typed(name, to_arrow(values), schema)
    if 2 * typed.null_count > len(values):
        text = f"Most values of {name!r} cannot be read, such as {str(values[0])[:40]!r}."
        return Finding(kind="unreadable", column=name, text=text)
    if usual.quantiles:
        return _compare_numbers(name, to_floats(typed.drop_null()), *usual.quantiles)
    texts = (typed.flatten() if is_list(typed.type) else typed).drop_null().to_pylist()
    return _compare_texts(name, texts, usual) if texts and usual.commonest else None


def _compare_numbers(
    name: str, numbers: np.ndarray, low: float, usual: float, high: float
) -> Finding | None:
    median = float(np.median(numbers))
    is_outside = np.mean((numbers < low) | (numbers > high)) > 0.5
    is_rescaled = median > 0 and usual > 0 and not 1 / _RESCALED < median / usual < _RESCALED
    # A flag, such as being in stock, may well change for a whole batch of items.
    if not (is_outside or is_rescaled) or {low, high, median} <= {0, 1}:
        return None
    text = f"{name!r} has a median of {median:,.6g}, and had {usual:,.6g} in training."
    return Finding(kind="range", column=name, text=f"{text} Has its unit changed?")


def _compare_texts(name: str, texts: list[str], usual: ColumnReference) -> Finding | None:
    known = set(usual.commonest)
    by_spelling = {canonical(text): text for text in usual.commonest}
    unknown = [text for text in texts if text not in known]
    respelled = [text for text in unknown if canonical(text) in by_spelling]
    # People type their words in any case, so a few other spellings are usual.
    if len(respelled) > max(0.05 * len(texts), len(texts) - len(unknown)) / 3:
        example = f"{respelled[0][:40]!r} for {by_spelling[canonical(respelled[0])][:40]!r}"
        return Finding(
            kind="spelling",
            column=name,
            text=f"{name!r} is spelt otherwise than in training: {example}.",
        )
    if usual.covered > 0.95 and len(unknown) > 0.5 * len(texts):
        share = len(unknown) / len(texts)
        text = f"{share:.0%} of the values of {name!r} are new, such as {unknown[0][:40]!r}."
        return Finding(kind="unknown", column=name, text=text)
    return None
