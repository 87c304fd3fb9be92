"""A published model on a labelled log of the user's own, which is read as the model's log was."""

import math
import tempfile
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from clickrank.activity.features import Memory
from clickrank.config import Columns, Config, Data, Evaluate, Judgments, LogFormat
from clickrank.config.formats import holds_traffic, is_traffic
from clickrank.data.dataset import UNSHOWN, Dataset
from clickrank.data.position_bias import attention_of, looks_shuffled
from clickrank.evaluation.comparison import Comparison
from clickrank.evaluation.judged import with_absent_columns
from clickrank.evaluation.segments import ModelCounts
from clickrank.gate.changes import FILE, SeenQueries
from clickrank.gate.checks import HELD_OUT
from clickrank.ingest.judgments import judgment_columns
from clickrank.io.artifact import Artifact, write_part
from clickrank.io.fields import FOLD, QUERY, RETRIEVAL, SPLIT, TRAIN
from clickrank.io.sources import find_sources
from clickrank.io.values.schema import Schema
from clickrank.model.bundle import Bundle
from clickrank.model.manifest import MANIFEST
from clickrank.model.registry import LINEAGE, Version
from clickrank.pipeline.cache import Cache
from clickrank.pipeline.order import Pipeline
from clickrank.pipeline.stages.evaluate import compare
from clickrank.ranking.activity import read_activity
from clickrank.ranking.audit import Audit
from clickrank.ranking.scorer import Scorer
from clickrank.results.rows import Counted, Labelled
from clickrank.results.run import Holdout, log_warnings
from clickrank.util.errors import ClickrankError
from clickrank.util.names import canonical, listing
from clickrank.util.notices import Notice
from encoders.columns.arrays import to_arrow

_OWN_EDGES = Notice(
    "own_edges",
    "With labels.transform, the holdout's own outcomes decide the edges of its grades, so they "
    "differ somewhat from training's.",
)
_NO_POPULARITY = Notice(
    "no_popularity",
    "Item popularity is no baseline here: the model has no target encoding of items.",
)
_NO_POSITIONS = Notice(
    "no_positions", "The holdout has no positions, so no click is weighted by its attention."
)
_SECTIONS = ("name", "columns", "labels", "position", "split", "evaluate", "limits")
_NO_CONFIG = Notice(
    "no_lineage",
    "The bundle has no lineage, so the holdout is read as a table and graded by the default "
    "[labels]. Pass --config to read it as the model's log was read.",
)
_UNCHECKED = "Whether the model was trained on these queries could not be checked"


def evaluate_holdout(
    folder: Path,
    inputs: list[str],
    cache: Cache,
    *,
    activity: Sequence[str] = (),
    config: Config | None = None,
    trusted: Collection[str] = (),
) -> Holdout:
    """`folder` is the bundle's. `config` takes the place of the one in its lineage.

    For a model with activity, the holdout's own events count as such, beside `activity`.
    """
    scorer = Scorer(Bundle.load(folder, trusted))
    bundle = scorer.bundle
    config, warnings = _holdout_config(folder, bundle, config, inputs)
    labelled = _label_holdout(config, folder, bundle, cache)
    events, about_activity = None, list[str]()
    if sources := [*(inputs if bundle.activity and config.activity else []), *activity]:
        events, about_activity = read_activity(bundle, sources)
    with tempfile.TemporaryDirectory(prefix=".holdout", dir=cache.folder) as name:
        scratch = Path(name)
        memory = scorer.memory(events)
        data, about_rows = _rows(scratch / "rows", labelled, scorer, memory, config.data.log_format)
        seen, about_overlap = _overlap(folder, data, labelled)
        settings, about_settings = _applicable(config.evaluate, data)
        attention, about_attention = attention_of(data, config.position)
        is_biased = bool(attention) and (
            bool(config.position.attention) or not looks_shuffled(data, data.candidates)
        )
        counts = ModelCounts(bundle)
        comparison = Comparison(
            settings, data, TRAIN, bundle, counts, attention, min(labelled.grades)
        )
        if not any(len(comparison.usable_rows(part)) for part in data.parts):
            raise ClickrankError(
                f"None of the {labelled.queries:,} queries in {listing(labelled.files, 2)} has "
                "items of different grades. A holdout must also hold the items that were shown and "
                "not clicked."
            )
        evaluated = compare(
            scratch / "scores", cache.workers, comparison, is_biased, labelled.queries
        )
    warnings = [*about_overlap, *warnings, *about_rows]
    warnings += [*(Notice("activity", str(text)) for text in about_activity), *about_settings]
    if is_biased:
        warnings += about_attention
    if config.labels.transform:
        warnings.append(_OWN_EDGES)
    if not counts.popularity and not labelled.retrieval:
        warnings.append(_NO_POPULARITY)
    if bundle.columns.position and not attention and not labelled.pooled:
        warnings.append(_NO_POSITIONS)
    warnings += [*evaluated.warnings, *log_warnings(labelled)]
    is_version = (folder / LINEAGE).exists() and folder.parents[1].name == "models"
    name = str(Version(folder)) if is_version else folder.name
    return Holdout(name, labelled, evaluated, attention, seen, warnings)


def _rows(
    out: Path, labelled: Labelled, scorer: Scorer, memory: Memory | None, format: LogFormat
) -> tuple[Dataset, list[Notice]]:
    """In the model's schema, with its catalogs and activity columns.

    All count as training rows, since attention and information values are estimated on those.
    """
    audit, origin, bundle = Audit(scorer.known_ids), listing(labelled.files, 2), scorer.bundle
    warnings: list[Notice] = []
    logged = Dataset(labelled, labelled, labelled.columns, labelled.schema, labelled.candidates, 1)
    for part in labelled.parts:
        shown = labelled.read(part)
        rows = logged.with_unshown(shown)
        if format.has_ratings or (labelled.pooled and bundle.columns.search):
            rows, warnings = with_absent_columns(scorer, _under_names(rows, labelled, bundle))
        if format.omits_zeros:  # so a whole feature may be absent
            for name in sorted(set(scorer.reader.required) - set(rows.column_names)):
                rows = rows.append_column(name, pa.array(np.zeros(len(rows))))
        batch = scorer.reader.read(rows, origin, rows[QUERY].to_numpy(), audit)
        scorer.add_activity(batch, memory)
        bundle.fill(batch)
        given = {name: to_arrow(rows[name]) for name in rows.column_names}
        # Only the stage that made a moment knows its kind and its cart.
        columns = given | batch.columns | {n: given[n] for n in given if n.startswith(RETRIEVAL)}
        zeros = np.zeros(len(rows), np.int8)
        split = {SPLIT: pa.DictionaryArray.from_arrays(zeros, [TRAIN]), FOLD: zeros}
        table = pa.table(columns | split)
        write_part(out, part, table[: len(shown)])
        if logged.has_unshown:
            write_part(out / UNSHOWN, part, table[len(shown) :])
    kinds = labelled.schema.kinds | {
        n: k for n, k in bundle.schema.kinds.items() if n in batch.columns
    }
    schema = labelled.schema.model_copy(update={"kinds": kinds})
    joined = [name for name in batch.columns if name not in rows.column_names]
    barred = {*bundle.columns.ignore, *bundle.columns.never_features} - {*labelled.columns.named}
    candidates = [n for n in [*labelled.candidates, *joined] if n in kinds and n not in barred]
    stored = Artifact(out)
    data = Dataset(
        stored, stored, labelled.columns, schema, candidates, 1, answers=labelled.answers
    )
    return data, warnings + audit.notices


def _under_names(rows: pa.Table, labelled: Labelled, bundle: Bundle) -> pa.Table:
    """Rated queries may name the query and the item otherwise than the model's log."""
    theirs = [labelled.columns.item, *labelled.columns.query[:1]]
    for given, name in zip(theirs, [bundle.columns.item, *bundle.columns.query[:1]], strict=False):
        if name not in rows.column_names:
            rows = rows.append_column(name, rows[given])
    return rows


def _applicable(settings: Evaluate, data: Dataset) -> tuple[Evaluate, list[Notice]]:
    """Without the baselines and segments whose columns the holdout lacks."""
    present = set(map(canonical, data.stored_columns))
    kept = settings.model_copy(deep=True)
    warnings = []
    for name, baseline in settings.baselines.items():
        if canonical(baseline.column) not in present:
            del kept.baselines[name]
            reason = f"the holdout has no column {baseline.column!r}"
            warnings.append(
                Notice("baseline", f"The baseline {name!r} is left out: {reason}.", name)
            )
    for name in settings.segments or []:
        if kept.segments and name not in data.candidates:
            kept.segments.remove(name)
            sentence = f"There are no segments by {name!r}: the holdout has no such column."
            warnings.append(Notice("segments", sentence, name))
    return kept, warnings


def _holdout_config(
    folder: Path, bundle: Bundle, given: Config | None, inputs: list[str]
) -> tuple[Config, list[Notice]]:
    """The given config, or else the model's own, with the holdout as its only data."""
    raw: dict[str, Any] = {"data": {}, "columns": bundle.columns.model_dump()}
    warnings = []
    if given:
        raw = given.model_dump()
    elif (folder / LINEAGE).exists():
        raw = Version(folder).lineage["config"]
    else:
        warnings.append(_NO_CONFIG)
    data = bundle.schema.dialect.model_dump() | raw["data"]
    data |= {key: value for key, value in _learned_dialect(bundle.schema).items() if not data[key]}
    others: dict[str, Any] = {"by_event": {}, "items": [], "users": [], "window_days": None}
    sections = {name: raw[name] for name in _SECTIONS if name in raw}
    activity = (
        bundle.activity.spec.settings.model_dump() if bundle.activity else raw.get("activity")
    )
    if bundle.recommending:
        sections["recommend"] = bundle.recommending.settings
    roles = raw["columns"]
    if activity and roles["search"] and roles["time"] and not raw.get("labels", {}).get("pool"):
        sections["activity"] = activity | {"events": []}  # it sets rows outside searches apart
    config = Config(data=Data(**data | others | {"interactions": inputs}), **sections)
    if not given and _are_judgments(config, inputs):
        judgments = Judgments(files=list(inputs))
        return config.of_judgments(judgments).model_copy(update={"evaluate": config.evaluate}), []
    if all(map(holds_traffic, inputs)) and not config.pooled and not config.recommend:
        config = config.model_copy(update={"columns": _with_both_orders(config.columns)})
    return config, warnings


def _are_judgments(config: Config, inputs: list[str]) -> bool:
    """Whether the files have rated queries, where the model's log had searches."""
    roles, dialect = config.columns, config.data.dialect
    source = find_sources(inputs, "--input")[0]
    if not roles.query or is_traffic(source.name) or config.data.log_format.omits_zeros:
        return False
    names = judgment_columns(source, dialect, roles)
    is_log = {*map(canonical, [*roles.search, *roles.outcomes])} <= set(map(canonical, names))
    return bool(names) and not is_log


def _with_both_orders(columns: Columns) -> Columns:
    """The service logs the engine's order and its own, whichever of them the model's log had."""
    engine_rank = columns.engine_rank or _unused("engine_rank", columns)
    position = columns.position
    if position in (None, engine_rank):
        position = _unused("position", columns)
    return _changed(columns, engine_rank=engine_rank, position=position)


def _unused(name: str, columns: Columns) -> str:
    return f"logged {name}" if name in (*columns.named, *columns.ignore) else name


def _learned_dialect(schema: Schema) -> dict[str, Any]:
    """What all of the log's columns agreed on. A short holdout may not show it again."""
    dialects = {
        key: {getattr(dialect, key) for dialect in schema.dialects.values()} - {None}
        for key in ("decimal", "day_first")
    }
    return {key: values.pop() for key, values in dialects.items() if len(values) == 1}


def _label_holdout(config: Config, folder: Path, bundle: Bundle, cache: Cache) -> Labelled:
    """It may lack the catalogs' columns, the positions, and whatever else the model never reads."""
    columns, kinds = config.columns, bundle.schema.kinds
    needed = {*bundle.read_columns, *(b.column for b in config.evaluate.baselines.values())}
    ignore = [name for name in columns.ignore if canonical(name) not in map(canonical, needed)]
    # Declared, since a few rows of codes such as 007 would look like numbers.
    # A query's column then keeps its spelling too, which the model's own schema reads.
    named = set(columns.named) - (set(columns.query) - set(bundle.schema.texts))
    text = [name for name, kind in kinds.items() if kind == "category" and name not in named]
    categorical = [*columns.categorical, *(name for name in text if name not in ignore)]
    columns = _changed(columns, ignore=ignore, categorical=categorical)
    ingested = Pipeline(config.model_copy(update={"columns": columns}), cache).ingest()

    files = ingested.files
    present = {name for file in files for counts in file.kind_counts.values() for name in counts}
    optional = [
        "position",
        "order",
        "quantity",
        "status",
        *([] if config.recommend else ["session"]),
    ]
    optional += [] if columns.engine_rank in needed or bundle.activity else ["engine_rank"]
    columns = _changed(
        columns,
        categorical=[name for name in categorical if name in present],
        lists={name: separator for name, separator in columns.lists.items() if name in present},
        ignore=[name for name in ignore if any(name in file.columns for file in files)],
        allow=[],
        **dict.fromkeys(["changed", "item_key", "user_key"]),
        **{role: None for role in optional if getattr(columns, role) not in present},
    )
    pipeline = Pipeline(config.model_copy(update={"columns": columns}), cache)
    pipeline.results["ingest"] = ingested
    if bundle.recommending and config.recommend:
        counted = Counted(folder / "neighbours", bundle.recommending.compared)
        taught, content = bundle.recommending.kinds, cache.content(str(folder / MANIFEST))
        return pipeline.candidates(config.recommend, counted, -math.inf, taught, content)
    return pipeline.label()


def _changed(columns: Columns, **changes: Any) -> Columns:
    return columns.model_copy(update=changes)


def _overlap(folder: Path, data: Dataset, labelled: Labelled) -> tuple[int | None, list[Notice]]:
    """How many queries the model was trained on, with the same grades, and any warnings."""
    if not (folder / FILE).exists():
        return None, [Notice("unchecked_overlap", f"{_UNCHECKED}: the bundle has no {FILE}.")]
    try:
        seen = SeenQueries.load(folder)
    except ClickrankError as error:
        return None, [Notice("unchecked_overlap", f"{_UNCHECKED}. {error}")]
    prints, keys = SeenQueries.of(data)
    same_id = np.isin(keys, seen.learned)
    was_refitted = (folder / HELD_OUT).exists()  # and so learned from its test queries too
    same = np.isin(prints, seen.fingerprints) & (same_id | was_refitted)
    warnings, of_all = [], f"of the holdout's {labelled.queries:,} queries"
    if count := int(same.sum()):
        sentence = (
            f"The model was trained on {count:,} {of_all}, so its figures are too high. "
            "Use searches that its log did not have."
        )
        warnings.append(Notice("seen_queries", sentence))
    if others := int((same_id & ~same).sum()):
        what = "the query columns" if labelled.pooled else "the search id"
        sentence = (
            f"{others:,} {of_all} have {what} of a training query, with other items or grades. "
            "If they hold the same searches, the model's figures are too high."
        )
        warnings.append(Notice("seen_ids", sentence))
    return count, warnings
