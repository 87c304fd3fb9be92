"""Telling a log's files from files of events outside searches."""

import re
from collections.abc import Collection, Sequence

import pyarrow as pa

from clickrank.config import Dialect
from clickrank.io.sources import Source, find_sources
from clickrank.onboarding.guessing.draft import Draft
from clickrank.onboarding.guessing.lists import guess_parallel_lists, separators
from clickrank.onboarding.guessing.sample import SAMPLE_FILES, Sample, head_of, sample_of
from clickrank.onboarding.guessing.vocabulary import named_like
from clickrank.util.errors import ClickrankError
from clickrank.util.names import canonical

MAX_SERIES = 30
_VARYING = r"(?<==)[^/]+(?=/)|(?<![a-z])[0-9a-f]*\d[0-9a-f]*(?![a-z])|\d+"


def heads_of(
    path: str, format: str, dialect: Dialect, skipped: Collection[str] = ()
) -> list[pa.Table]:
    sources = [source for source in find_sources([path], "the path") if source.url not in skipped]
    spaced = sources[:: -(-len(sources) // SAMPLE_FILES) or 1]
    return [table for source in spaced if (table := head_of(source, format, dialect))]


def split_activity(
    paths: Sequence[str], given: Sequence[str], dialect: Dialect, skipped: Collection[str]
) -> tuple[list[str], list[str]]:
    """The paths of searches and of activity. `given` is known to be activity."""
    known = {source.url for source in find_sources(given, "--activity")}
    series = {path: _series(path, skipped) for path in paths}
    every = {pattern: files for found in series.values() for pattern, files in found.items()}
    unknown = {
        p: left for p, files in every.items() if (left := [f for f in files if f.url not in known])
    }
    outside = _outside_searches(unknown, dialect) if len(unknown) > 1 else set()
    logs, activity = list[str](), list(given)
    for path, found in series.items():
        if outside.isdisjoint(found) and all(found[p] == unknown.get(p) for p in found):
            logs.append(path)
            continue
        for pattern in (pattern for pattern in found if pattern in unknown):
            is_exact = find_sources([pattern], "the path") == unknown[pattern]
            names = [pattern] if is_exact else [file.url for file in unknown[pattern]]
            (activity if pattern in outside else logs).extend(names)
    if not logs:
        raise ClickrankError("Every file is in --activity. Name a log of searches too.")
    return logs, activity


def _outside_searches(series: dict[str, list[Source]], dialect: Dialect) -> set[str]:
    """The series that have no searches, provided that another has some."""
    tables = {pattern: head_of(files[0], "table", dialect) for pattern, files in series.items()}
    samples = {pattern: sample_of([table], dialect) for pattern, table in tables.items() if table}
    search = named_like("search", (name for s in samples.values() for name in _filled(s)))[:1]
    others = [p for p, sample in samples.items() if not _has_searches(sample, search)]
    return set(others) if len(others) < len(samples) else set()


def _series(path: str, skipped: Collection[str]) -> dict[str, list[Source]]:
    """The files under a glob for each name, such as `day-*.csv` for `day-01.csv`."""
    sources = [source for source in find_sources([path], "the path") if source.url not in skipped]
    root = re.split(r"[*?[]", path)[0].rpartition("/")[0] if re.search(r"[*?[]", path) else path
    found: dict[str, list[Source]] = {}
    for source in sources:
        inner = re.sub(_VARYING, "*", source.url.removeprefix(root))
        found.setdefault(root + re.sub(r"\*[-_:*]*\*", "*", inner), []).append(source)
    # A config cannot name the members of an archive.
    is_divisible = all(source.url.startswith(root) and not source.member for source in sources)
    return found if is_divisible and len(found) <= MAX_SERIES else {path: sources}


def _filled(sample: Sample) -> list[str]:
    return [name for name in sample.kinds if sample.frame[name].notna().any()]


def _has_searches(sample: Sample, search: list[str]) -> bool:
    has_id = not set(map(canonical, search)).isdisjoint(map(canonical, _filled(sample)))
    return has_id or guess_parallel_lists(sample, separators(sample), Draft())
