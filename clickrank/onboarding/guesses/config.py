"""From the paths of a log to a draft config."""

import os
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from copy import deepcopy
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa

from clickrank.config import Dialect
from clickrank.config.activity import SEARCH
from clickrank.config.formats import TRAFFIC, is_traffic
from clickrank.config.inputs import DEFAULT_GRADES
from clickrank.events.actions import IMPRESSION
from clickrank.events.tagging import has_enough_lists
from clickrank.ingest.readers import READERS, TABLES, Reader, reader_for
from clickrank.io.content import as_it_stands
from clickrank.io.context import ReadContext
from clickrank.io.sources import Source, find_sources
from clickrank.onboarding.guesses.draft import Draft
from clickrank.onboarding.guesses.lists import guess_parallel_lists, separators, with_shown_as_rows
from clickrank.onboarding.guesses.roles import (
    guess_grades,
    guess_roles,
    in_searches,
    require_given_columns,
)
from clickrank.onboarding.guesses.sample import SAMPLE_ROWS, Sample, head_of, sample_of, spaced
from clickrank.onboarding.guesses.tables import (
    guess_activity,
    guess_catalog,
    guess_catalog_by_names,
)
from clickrank.onboarding.guesses.vocabulary import event_grade, named_like
from clickrank.util.errors import ClickrankError
from clickrank.util.names import canonical, listing, match_names

MAX_SERIES = 30
_VARYING = r"(?<==)[^/]+(?=/)|(?<![a-z])[0-9a-f]*\d[0-9a-f]*(?![a-z])|\d+"


def guess_config(
    logs: Sequence[str],
    catalogs: dict[str, str],
    folder: Path | None,
    dialect: Dialect,
    activity: Sequence[str] = (),
    columns: Mapping[str, Any] = {},
    recommends: bool = False,
) -> Draft:
    """`catalogs` holds the paths of any "items" and "users"; `folder` is where the config goes.

    `columns` and `recommends` are what the user has already decided.
    """

    def relative(path: str) -> str:
        if not folder or "://" in path:
            return path
        return Path(os.path.relpath(path, folder)).as_posix()

    sources = find_sources(logs, "the path")
    traffic = [source for source in sources if is_traffic(source.name)]
    others = [source for source in sources if not is_traffic(source.name)]
    reader = reader_for((others or traffic)[0], dialect)
    format = reader.format
    # Beside other logs, the service's is read under their names, so it has no say in the guesses.
    served = [p for p in logs if all(s in traffic for s in find_sources([p], "the path"))]
    logs = [path for path in logs if path not in served]
    skipped = {*catalogs.values(), *(source.url for source in traffic)}
    if format.is_table:
        logs, activity = split_activity(logs, activity, dialect, skipped)
    heads = {relative(path): heads_of(path, reader, dialect, skipped) for path in logs}
    if others and not any(heads.values()):
        raise ClickrankError(f"There are no events in {', '.join(logs)}.")

    draft = Draft(format, columns=deepcopy(dict(columns)), recommends=recommends)
    paths = list(map(relative, [*logs, *served]))
    if by_event := _by_event({relative(path): _stem(path) for path in logs}, heads):
        draft.data = {"by_event": by_event, "interactions": paths[len(logs) :]}
    else:
        draft.data = {"interactions": paths if paths[1:] else paths[0]}
    draft.data |= {key: relative(path) for key, path in catalogs.items()}
    draft.data |= dialect.model_dump(exclude_defaults=True)
    if format.is_table:
        with_shown_as_rows(heads, draft)
    else:
        draft.data["format"] = format.name
    tables = list(chain.from_iterable(heads.values()))
    if format.needs_linking:
        return _of_analytics(tables, catalogs, dialect, draft)

    sample = sample_of(tables, dialect) if others else guess_traffic(traffic, dialect, draft)
    for doubt in sample.doubts:
        draft.doubt(doubt)
    impressions = None
    if columns:
        require_given_columns(sample, draft)
    if format.is_table:
        impressions = guess_roles(sample, draft)
    elif format.has_ratings:
        if sample.kinds.get("query") == "number":
            draft.doubt("The queries are ids. For their texts, set data.topics.")
    elif others and "event" in sample.kinds:
        guess_grades(sample.frame["event"].dropna(), draft)
    if draft.labels.get("events"):  # the sample may lack the rarer ones
        rare = {n: g for n, g in DEFAULT_GRADES.items() if g > max(draft.labels["events"].values())}
        draft.labels["events"] |= rare
    roles = draft.roles
    if others and not format.is_table and "timestamp" not in sample.filled():
        roles.pop("time", None)
    searched = in_searches(sample, draft)
    sample, outside = sample.rows(searched), sample.rows(~searched)
    for key, path in catalogs.items():
        role, catalog = key.removesuffix("s"), _table_sample(path, dialect)
        guess_catalog(role, roles.get(role, ""), catalog, impressions, sample, draft)
    files = {relative(path): _table_sample(path, dialect) for path in activity}
    if time := draft.columns.get("time"):
        for path, tables in heads.items():
            if any(time not in match_names(table.column_names, [time]) for table in tables):
                draft.doubt(f"[activity] needs {time!r} in every file of {path}.")
                roles.pop("time", None)
    if draft.recommends:
        roles["search"] = SEARCH
    if files or not draft.recommends:
        guess_activity(sample, outside, files, roles, draft)
    return draft


def _stem(path: str) -> str:
    """`clicks` for `clicks-*.csv`, and for `clicks/*.csv`."""
    return Path(path.replace("*", "")).name.partition(".")[0].strip("-_") or Path(path).parent.name


def _by_event(stems: dict[str, str], heads: dict[str, list[pa.Table]]) -> dict[str, list[str]]:
    """The paths of each event, if only their names tell. Then the heads get a column for it."""
    columns = [name for tables in heads.values() for t in tables for name in t.column_names]
    grades = set(map(event_grade, stems.values()))
    if len(grades) < 2 or None in grades or named_like("event", columns):
        return {}
    by_event: dict[str, list[str]] = {}
    for path, event in stems.items():
        by_event.setdefault(event, []).append(path)
        heads[path] = [t.append_column("event", pa.repeat(event, len(t))) for t in heads[path]]
    return by_event


def _of_analytics(
    heads: list[pa.Table], catalogs: dict[str, str], dialect: Dialect, draft: Draft
) -> Draft:
    kinds = Counter(kind for table in heads for kind in table["kind"].to_pylist())
    if has_enough_lists(kinds):
        draft.activity = {}
    else:
        draft.recommends = True
        if n_lists := kinds[IMPRESSION]:
            draft.doubt(f"Only {n_lists:,} of {kinds.total():,} events are lists of products.")
    for key, path in catalogs.items():
        guess_catalog_by_names(key.removesuffix("s"), _table_sample(path, dialect), draft)
    if not any(draft.columns.values()):
        draft.columns = {}
    return draft


def _table_sample(path: str, dialect: Dialect) -> Sample:
    if not (tables := heads_of(path, TABLES, dialect)):
        raise ClickrankError(f"{path} has no rows.")
    return sample_of(tables, dialect)


def heads_of(
    path: str, reader: Reader, dialect: Dialect, skipped: Collection[str] = ()
) -> list[pa.Table]:
    heads = (head_of(source, reader, dialect) for source in spaced(_sources(path, skipped)))
    return list(filter(None, heads))


def _sources(path: str, skipped: Collection[str]) -> list[Source]:
    return [source for source in find_sources([path], "the path") if source.url not in skipped]


def split_activity(
    paths: Sequence[str], given: Sequence[str], dialect: Dialect, skipped: Collection[str]
) -> tuple[list[str], list[str]]:
    """The paths of searches and of activity. `given` is known to be activity."""
    known = {source.url for source in find_sources(given, "--activity")}
    series = {path: _series(path, skipped) for path in paths}
    every = {pattern: files for patterns in series.values() for pattern, files in patterns.items()}
    unknown = {
        p: left for p, files in every.items() if (left := [f for f in files if f.url not in known])
    }
    outside = _outside_searches(unknown, dialect) if len(unknown) > 1 else set()
    logs, activity = list[str](), list(given)
    for path, patterns in series.items():
        if outside.isdisjoint(patterns) and all(patterns[p] == unknown.get(p) for p in patterns):
            logs.append(path)
            continue
        for pattern in (pattern for pattern in patterns if pattern in unknown):
            is_exact = find_sources([pattern], "the path") == unknown[pattern]
            names = [pattern] if is_exact else [file.url for file in unknown[pattern]]
            (activity if pattern in outside else logs).extend(names)
    if not logs:
        raise ClickrankError("Every file is in --activity. Name a log of searches too.")
    return logs, activity


def _outside_searches(series: dict[str, list[Source]], dialect: Dialect) -> set[str]:
    """The series that have no searches, provided that another has some."""
    tables = {pattern: head_of(files[0], TABLES, dialect) for pattern, files in series.items()}
    samples = {pattern: sample_of([table], dialect) for pattern, table in tables.items() if table}
    search = named_like("search", (name for s in samples.values() for name in s.filled()))[:1]
    others = [p for p, sample in samples.items() if not _has_searches(sample, search)]
    return set(others) if len(others) < len(samples) else set()


def _series(path: str, skipped: Collection[str]) -> dict[str, list[Source]]:
    """The files under a glob for each name, such as `day-*.csv` for `day-01.csv`."""
    sources = _sources(path, skipped)
    root = re.split(r"[*?[]", path)[0].rpartition("/")[0] if re.search(r"[*?[]", path) else path
    series: dict[str, list[Source]] = {}
    for source in sources:
        inner = re.sub(_VARYING, "*", source.url.removeprefix(root))
        series.setdefault(root + re.sub(r"\*[-_:*]*\*", "*", inner), []).append(source)
    # A config cannot name the members of an archive.
    is_divisible = all(source.url.startswith(root) and not source.member for source in sources)
    return series if is_divisible and len(series) <= MAX_SERIES else {path: sources}


def _has_searches(sample: Sample, search: list[str]) -> bool:
    has_id = not set(map(canonical, search)).isdisjoint(map(canonical, sample.filled()))
    return has_id or guess_parallel_lists(sample, separators(sample), Draft())


def guess_traffic(sources: Sequence[Source], dialect: Dialect, draft: Draft) -> Sample:
    """Returns a sample of the answers' rows."""
    heads, fields = dict[tuple[str, str], pa.Table](), set[str]()
    for source in spaced(sources):
        context = ReadContext(as_it_stands(source), dialect, SAMPLE_ROWS)
        for subject, table in READERS[TRAFFIC.name].records(context):
            heads.setdefault((source.name, subject), table)
        fields |= context.ranking_fields
    answers = [table for (_, subject), table in heads.items() if subject == "events"]
    if not answers:
        raise ClickrankError(f"There are no answers in {listing(s.name for s in sources)}.")
    sample = sample_of(answers, dialect)
    free = [n for n in sample.kinds if n in fields and n not in TRAFFIC.columns.values()]
    for role in ("user", "session", "time"):
        if TRAFFIC.columns[role] not in fields and (matches := named_like(role, free)):
            draft.columns[role] = matches[0]
            free.remove(matches[0])
    draft.columns["query"] = [name for name in free if sample.kinds[name] == "category"]
    events = [t.select(["event"]) for (_, subject), t in heads.items() if subject == "reported"]
    if events:
        names = sample_of(events, dialect).frame["event"].dropna().astype(str)
        guess_grades(names, draft, has_showings=False)
    else:
        draft.doubt("I found no events. Training needs clicks: send them to /events.")
    return sample
