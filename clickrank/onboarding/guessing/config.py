"""From the paths of a log to a draft config."""

import os
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa

from clickrank.config import Dialect
from clickrank.config.inputs import DEFAULT_GRADES, FORMAT_COLUMNS
from clickrank.io.sources import find_sources
from clickrank.onboarding.guessing.catalogs import guess_catalog
from clickrank.onboarding.guessing.draft import Draft
from clickrank.onboarding.guessing.roles import guess_grades, guess_roles
from clickrank.onboarding.guessing.sample import SAMPLE_FILES, guess_format, head_of, sample_of
from clickrank.onboarding.guessing.vocabulary import event_grade, named_like
from clickrank.util.errors import ClickrankError


def guess_config(
    logs: Sequence[str], catalogs: dict[str, str], folder: Path, dialect: Dialect
) -> Draft:
    """`catalogs` holds the paths of any "items" and "users"; `folder` is where the config goes."""

    def relative(path: str) -> str:
        return path if "://" in path else Path(os.path.relpath(path, folder)).as_posix()

    format = guess_format(find_sources(logs, "the path")[0], dialect)
    heads = {path: _heads(path, format, dialect, set(catalogs.values())) for path in logs}
    if not any(heads.values()):
        raise ClickrankError(f"There are no events in {', '.join(logs)}.")
    paths = list(map(relative, logs))
    draft = Draft(data={"interactions": paths if paths[1:] else paths[0]})
    draft.data |= {key: relative(path) for key, path in catalogs.items()}
    draft.data |= dialect.model_dump(exclude_defaults=True)

    events = {path: Path(path.replace("*", "")).name.partition(".")[0].strip("-_") for path in logs}
    events = {path: name or Path(path).parent.name for path, name in events.items()}
    columns = [name for tables in heads.values() for t in tables for name in t.column_names]
    grades = set(map(event_grade, events.values()))
    if len(grades) > 1 and None not in grades and not named_like("event", columns):
        by_event: dict[str, list[str]] = {}
        for path, event in events.items():
            by_event.setdefault(event, []).append(relative(path))
            heads[path] = [t.append_column("event", pa.repeat(event, len(t))) for t in heads[path]]
        draft.data = {"by_event": by_event} | draft.data | {"interactions": None}

    sample = sample_of([table for tables in heads.values() for table in tables], dialect)
    draft.doubts += sample.doubts
    impressions = None
    if format == "table":
        impressions = guess_roles(sample, draft)
    else:
        draft.data["format"] = format
        if "event" in sample.kinds:
            guess_grades(sample.frame["event"].dropna(), draft)
    if draft.labels.get("events"):  # the sample may lack the rarer ones
        rare = {n: g for n, g in DEFAULT_GRADES.items() if g > max(draft.labels["events"].values())}
        draft.labels["events"] |= rare
    roles = FORMAT_COLUMNS.get(format, {}) | draft.columns
    for key, path in catalogs.items():
        if not (tables := _heads(path, "table", dialect, set())):
            raise ClickrankError(f"{path} has no rows.")
        role, catalog = key.removesuffix("s"), sample_of(tables, dialect)
        guess_catalog(role, roles.get(role, ""), catalog, impressions, sample, draft)
    return draft


def _heads(path: str, format: str, dialect: Dialect, skipped: set[str]) -> list[pa.Table]:
    sources = [source for source in find_sources([path], "the path") if source.url not in skipped]
    spaced = sources[:: -(-len(sources) // SAMPLE_FILES) or 1]
    return [table for source in spaced if (table := head_of(source, format, dialect))]
