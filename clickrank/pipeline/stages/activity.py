"""What happened before each search, as columns; and the history that the bundle keeps."""

import shutil
from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from clickrank.activity.columns import CLICK
from clickrank.activity.features import ActivityFeatures
from clickrank.activity.spec import Spec
from clickrank.catalog.catalog import Catalog, catalog_path
from clickrank.config import Activity, Config, Position
from clickrank.data.dataset import Dataset
from clickrank.data.labels.audit import RowAudit
from clickrank.data.labels.inputs import Inputs
from clickrank.data.position_bias import attention_of, looks_shuffled
from clickrank.features.defaults import activity_attributes
from clickrank.features.plan import profile_columns
from clickrank.io.artifact import Artifact
from clickrank.io.fields import ROW
from clickrank.results.rows import (
    HISTORY,
    REJECTED,
    ActivityColumns,
    Ingested,
    Labelled,
    SessionLog,
    SplitQueries,
)
from clickrank.util.errors import ClickrankError
from clickrank.util.names import canonical
from clickrank.util.workers import Workers

MAX_SINGLE_EVENTS = 300_000
"""The bundle keeps this many of the newest events, and sums up the older ones."""
_COUNTED_EVENTS = 12
_KNOWN_EVENTS = 1_000
_MIN_SILENCE_SECONDS = 3_600.0


def activity(
    out: Path,
    workers: Workers,
    logs: Ingested,
    sessions: SessionLog | None,
    labelled: Labelled,
    split: SplitQueries,
    spec: Spec,
    position: Position,
    part_rows: int,
) -> ActivityColumns:
    # Imported here, so that a run without activity never imports Numba.
    from clickrank.activity.partitions import Partitions
    from clickrank.activity.sources import IDS, Survey, event_parts, read_part

    if not labelled.columns.time:
        raise ClickrankError("[activity] needs each event's time, and the log has none.")
    data = labelled.dataset(split)
    files = logs.files
    inputs = Inputs(files, labelled.columns, labelled.schema.dialect, spec.format, logs.erased)
    features = _features(spec, labelled, data, position)
    partitions = Partitions(out / "_partitions", features, data)
    partitions.folder.mkdir()

    parts = enumerate(event_parts(files, inputs))
    survey = Survey(RowAudit.of(f for f in files if f.subject == "activity"))
    for of_part in workers.map(partial(read_part, partitions, inputs), parts):
        survey.add(of_part)
    # A recommender's further events may well be of other visitors than its log's.
    survey.require_matching_ids(["item"] if labelled.retrieval else IDS)
    partitions.add_events(survey.late_events(), "late")
    if sessions:
        list(workers.map(partial(partitions.add_sales, sessions), sessions.parts))
    clicked, shown = np.sum(list(workers.map(partitions.add_candidates, data.parts)), axis=0)

    start, end = survey.span(MAX_SINGLE_EVENTS)
    commonest = sorted(survey.names, key=lambda name: (-survey.names[name], name))
    learned = {
        "page_events": sorted(survey.page_events),
        "counted_events": sorted(commonest[:_COUNTED_EVENTS]),
        "known_events": None if labelled.retrieval else sorted(commonest[:_KNOWN_EVENTS]),
        "synonyms": features.spec.synonyms | _unseen_synonyms(features, survey.names),
        "click_rate": float(max(clicked, 1) / shown),
        "end": end,
    }
    features = replace(features, spec=features.spec.model_copy(update=learned))
    partitions = replace(partitions, features=features)
    # A partition holds the columns of its unshown candidates too, and so fewer events.
    n_events = int(part_rows * labelled.shown_share)
    partitions.replay(survey.edges(n_events), start, end).save(out / HISTORY)
    silences = np.concatenate(list(workers.map(partial(partitions.write, out), data.parts)))
    shutil.rmtree(partitions.folder)

    usual = np.quantile(np.append(silences[~np.isnan(silences)], 0), 0.99)
    max_silence = max(2 * float(usual), _MIN_SILENCE_SECONDS)
    spec = features.spec.model_copy(update={"max_silence": max_silence})
    audit = survey.audit
    audit.write_rejections(out / REJECTED)
    columns = [name for name in Artifact(out).column_names() if name != ROW]
    counts = audit.filtered + audit.counts
    rejected = Counter(rejection.reason for rejection in audit.rejections)
    has_lists = "list" in spec.settings.families
    account = audit.used, counts, rejected, audit.set_aside
    return ActivityColumns(out, columns, has_lists, spec, *account)


def spec_of(config: Config, settings: Activity) -> Spec:
    """As far as the config decides it. Paths stay out of the bundle."""
    columns = config.columns
    grades = config.labels.events | {name: grade for name, grade in columns.flags.items() if grade}
    if columns.chosen:
        grades = {CLICK: max(columns.chosen.values())} | grades
    skipped = settings.skip
    if config.recommend:  # its touches are its labels
        skipped = [*skipped, *map(canonical, config.labels.skip)]
    return Spec(
        synonyms=dict.fromkeys(map(canonical, columns.chosen), CLICK),
        settings=settings.model_copy(update={"events": [], "skip": skipped}),
        format=config.data.format,
        filter=config.data.filter,
        grades={canonical(name): grade for name, grade in grades.items()},
        default_event=config.recommend.default_event if config.recommend else None,
        remembers_sales=bool(config.recommend),
        adopts_sessions=bool(columns.user and columns.session),
    )


def _unseen_synonyms(features: ActivityFeatures, seen: Collection[str]) -> dict[str, str]:
    """A log of flags or grades names no events, so a caller's `click` goes by its grade."""
    columns = features.columns
    if columns.event:
        return {}
    by_grade = {grade: canonical(name) for name, grade in columns.flags.items()}
    others = CLICK if columns.label or columns.chosen else ""
    unseen = {name: grade for name, grade in features.spec.grades.items() if name not in seen}
    synonyms = {name: by_grade.get(grade, others) for name, grade in unseen.items() if grade}
    return {name: synonym for name, synonym in synonyms.items() if synonym in seen}


def _features(
    spec: Spec, labelled: Labelled, data: Dataset, position: Position
) -> ActivityFeatures:
    profiles, in_catalog = profile_columns(data), labelled.catalogs.get("items", [])
    attributes = {}
    if "attribute" in spec.settings.families:
        attributes = activity_attributes(list(profiles.values()), data.columns, in_catalog)
    attention = attention_of(data, position)[0] if position.correct else None
    varying = [name for name, profile in profiles.items() if profile.varies]
    if attention and not position.attention and looks_shuffled(data, varying):
        attention = None
    queries = [profiles[name] for name in data.columns.query if name in profiles]
    queries = [p for p in queries if p.kind == "category" and p.name != data.columns.user]
    chosen = {
        "query": queries[0].name if queries else None,
        "attributes": attributes,
        "logged": [name for name in attributes if name not in in_catalog],
        "attention": attention,
        "depth": labelled.depth,
        "adopts_sessions": bool(data.columns.user and data.columns.session),
    }
    catalog = None
    if in_catalog:
        catalog = Catalog.load(catalog_path(labelled.path, "items")).only(in_catalog)
    return ActivityFeatures(spec.model_copy(update=chosen), data.columns, catalog)
