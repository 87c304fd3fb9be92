"""The three stages that make the feature table: `encode`, `clean` and `target_encode`."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from clickrank.activity.features import ITEM_SILENCE
from clickrank.catalog.catalog import catalog_path
from clickrank.config import Feature, Limits, Position
from clickrank.data.dataset import Dataset, first_rows, is_rankable
from clickrank.data.leaks import find_leaks
from clickrank.data.position_bias import attention_of, looks_shuffled
from clickrank.features.block import Block, Layout, Selection
from clickrank.features.chain import (
    Chain,
    fit_steps,
    precompute,
    sees_labels,
    source_columns,
    with_ancestors,
)
from clickrank.features.plan import engine_order, plan_features, profile_columns
from clickrank.features.table import (
    EXTREMES,
    ValueRange,
    constant_columns,
    extreme_rows,
    value_range,
)
from clickrank.io.artifact import without_nulls, write_part
from clickrank.io.fields import GRADE, OFFSET, QUERY, ROW, SPLIT, SUBSETS, TRAIN, VALIDATION
from clickrank.results.fit import ENCODERS, Cleaned, Encoded, Features
from clickrank.util.errors import ClickrankError
from clickrank.util.groups import row_keys
from clickrank.util.names import canonical
from clickrank.util.notices import Notice
from clickrank.util.workers import Workers
from encoders.columns.arrays import to_arrow
from encoders.columns.batch import Batch
from encoders.supervised.base import SupervisedEncoder

LEAVE_ONE_OUT = Notice(
    "leave_one_out", "Trees can read a row's label from its leave-one-out encoding; prefer kfold."
)
COVERAGE_RATIO, COVERAGE_GAP, COVERAGE_ROWS = 3, 0.2, 5_000
_UNRANKED_ROWS, _UNRANKED_SHARE = 1_000, 0.05
"""Either is enough to learn what an item is worth that the engine did not send."""
_STALE = ("target", "frequency", "one_hot")
"""Of an item's id, these know its whole training period and nothing after it."""


def encode(
    out: Path,
    workers: Workers,
    data: Dataset,
    logged: list[str],
    entries: list[Feature],
    defaults: bool | str,
    limits: Limits,
) -> Encoded:
    """The feature plan, and its steps that don't see labels."""
    # A refit plans from the same rows as the evaluated model, so both have the same plan.
    held_out = replace(data, refit=False)
    profiles = profile_columns(held_out)
    plan = plan_features(held_out, profiles, entries, defaults)
    steps = [step for step in plan if not sees_labels(step, plan)]
    chain = fit_steps(
        Chain(), steps, data.training_batch, data.training_parts, workers, limits.levels
    )
    _require_few_indicators(chain, limits)
    precompute(chain, data, catalog_path(data.labelled.path, "items"))
    chain.save(out / ENCODERS)
    list(workers.map(partial(_write, out, data, chain), data.parts))
    used = source_columns(plan, plan)
    leaves_one_out = any(step.options.get("scheme") == "leave_one_out" for step in plan)
    return Encoded(
        out,
        plan,
        chain.layout(),
        leaks={} if data.refit else _leaks(data, used, logged),
        varying=[name for name, profile in profiles.items() if profile.varies],
        unused=[name for name in profiles if name not in used],
        warnings=[LEAVE_ONE_OUT] if leaves_one_out else [],
    )


def require_no_leaks(encoded: Encoded) -> None:
    if leaks := encoded.leaks:
        evidence = "".join(
            f"Column {n!r} gives the label away: {why}.\n" for n, why in leaks.items()
        )
        raise ClickrankError(
            f"{evidence}If it is known only after the click, add it to columns.ignore. "
            "If it is known when ranking, add it to columns.allow."
        )


def _leaks(data: Dataset, used: list[str], logged: list[str]) -> dict[str, str]:
    roles = data.columns
    exempt = (roles.item, roles.user, roles.time, roles.engine_rank, *roles.allow)
    names = [name for name in used if canonical(name) not in map(canonical, filter(None, exempt))]
    kinds = {name: data.schema.kinds[name] for name in names if name in data.schema.kinds}
    part = data.training_parts[0]
    rows = data.table(part, [*kinds, roles.item, *roles.query]).filter(data.subsets(part) == 0)
    rows = rows.filter(is_rankable(rows))
    if not len(rows):
        return {}
    # One row per item for the catalog, or a single item that everybody clicks would be a leak.
    items = row_keys({roles.item: to_arrow(rows[roles.item])}, [roles.item])
    samples = {True: rows, False: rows.take(np.unique(items, return_index=True)[1])}
    lowest, leaks = rows[GRADE].to_numpy().min(), dict[str, str]()
    for is_logged, sample in samples.items():
        checked = {name: kind for name, kind in kinds.items() if (name in logged) == is_logged}
        positive = sample[GRADE].to_numpy() > lowest
        batch = data.batch(sample, training=False)
        asked = batch.row_keys(roles.query) if roles.query else batch.queries()
        leaks |= find_leaks(batch, checked, positive, asked)
    return leaks


def _write(out: Path, data: Dataset, chain: Chain, part: int) -> None:
    batch = data.batch(data.table(part, chain.columns), training=False)
    write_part(out, part, without_nulls(chain.encode(batch).to_columns()))


def _require_few_indicators(chain: Chain, limits: Limits) -> None:
    if (width := len(chain.layout().sparse)) > limits.indicator_columns:
        widest = max(chain.links, key=lambda link: len(link.outputs))
        raise ClickrankError(
            f"The plan has {width:,} indicator columns, over limits.indicator_columns "
            f"({limits.indicator_columns:,}); {len(widest.outputs):,} are from {widest.step}. "
            "Give it max_levels, choose another encoder, or raise the limit."
        )


def clean(out: Path, workers: Workers, data: Dataset, encoded: Encoded) -> Cleaned:
    """Drops single-label queries, then the columns that are constant in the training rows left."""
    results = list(workers.map(partial(_clean_part, out, data, encoded), data.parts))
    dropped, rows, value_ranges = zip(*results, strict=True)
    sizes = dict(zip(SUBSETS, np.array(rows).T.tolist(), strict=True))
    return Cleaned(out, sum(dropped), sizes, constant_columns(value_ranges, encoded.layout))


def _clean_part(
    out: Path, data: Dataset, encoded: Encoded, part: int
) -> tuple[int, list[int], ValueRange]:
    rows = data.labelled.read(part, [QUERY, GRADE])
    usable, subsets = is_rankable(rows), data.subsets(part)
    kept = [np.flatnonzero(usable & (subsets == index)) for index in range(len(SUBSETS))]
    groups = [
        rows.take(indices)
        .append_column(ROW, pa.array(indices))
        .append_column(SPLIT, pa.DictionaryArray.from_arrays(subsets[indices], list(SUBSETS)))
        for indices in kept
    ]
    write_part(out, part, *groups)
    training = Block.from_table(encoded.read(part), encoded.layout).take(kept[0])
    return len(first_rows(rows.filter(~usable))), list(map(len, kept)), value_range(training)


@dataclass(frozen=True)
class Rows:
    """The rows that `clean` kept."""

    data: Dataset
    cleaned: Cleaned

    def batch(self, table: pa.Table, part: int, subset: str, limit: int | None = None) -> Batch:
        table = table.take(self.cleaned.kept_rows(part, subset)[:limit])
        return self.data.batch(table, training=subset == TRAIN, seed=part)

    def training(self, part: int, names: list[str]) -> Batch:
        return self.batch(self.data.table(part, names), part, TRAIN)


def target_encode(
    out: Path,
    workers: Workers,
    data: Dataset,
    encoded: Encoded,
    cleaned: Cleaned,
    position: Position,
    max_levels: int,
) -> Features:
    """The steps that see labels. A part gets a row group per subset, to be read on its own."""
    attention, warnings = attention_of(data, position)
    # Judged on the same rows in a refit, so that the published model is trained as the tested one.
    shuffled = bool(attention and not position.attention) and looks_shuffled(
        replace(data, refit=False), encoded.varying
    )
    corrected = bool(attention) and position.correct and not shuffled
    rows = Rows(replace(data, attention=attention if corrected else None), cleaned)
    before = Chain.load(encoded.path / ENCODERS)
    steps = [step for step in encoded.plan if sees_labels(step, encoded.plan)]
    parts = np.flatnonzero(cleaned.rows[TRAIN]).tolist()
    chain = fit_steps(before, steps, rows.training, parts, workers, max_levels)
    chain.save(out / ENCODERS)

    start = len(before.links)
    earlier = Selection(before.layout(), before.layout().without(cleaned.constant))
    write = partial(_finish_part, out, rows, encoded, earlier, chain, start)
    value_ranges = list(workers.map(write, rows.data.parts))
    stored = earlier.kept + chain.layout(start)
    constant = constant_columns(value_ranges, stored)
    write_part(out / EXTREMES, 0, pa.table(extreme_rows(value_ranges, stored).to_columns()))
    if not stored.without(constant).names:
        raise ClickrankError(
            "Every feature is constant in the training rows, so there is nothing to learn from. "
            "Add columns that describe the items, or a catalog as data.items."
        )
    warnings += _coverage_warnings(rows, chain, start, parts[0])
    of_activity, left_out = _activity_features(chain, data)
    table = stored, constant, cleaned.rows, left_out
    ranks = _untaught_ranks(chain, data, stored, value_ranges)
    return Features(out, *table, attention, shuffled, corrected, warnings, of_activity, ranks)


def _untaught_ranks(
    chain: Chain, data: Dataset, stored: Layout, ranges: list[ValueRange]
) -> list[str]:
    n_rows = sum(own.rows for own in ranges)
    present = np.sum([own.present for own in ranges], axis=0)
    missing = dict(zip(stored.names, n_rows - present, strict=True))
    return [
        name
        for link in chain.links
        if link.step == engine_order(data.columns.engine_rank or "")
        for name in link.features
        if missing.get(name, np.inf) < min(_UNRANKED_ROWS, _UNRANKED_SHARE * n_rows)
    ]


def _activity_features(chain: Chain, data: Dataset) -> tuple[list[str], list[str]]:
    """The features that are made of activity, and those that it supersedes."""
    made, superseded = [], []
    has_item_counts = ITEM_SILENCE in data.activity_columns
    by_item_id = [
        step for step in chain.steps if data.columns.item in step.columns and step.encoder in _STALE
    ]
    for link in chain.links if data.activity else ():
        if any(step.reads_activity for step in with_ancestors([link.step], chain.steps)):
            made += link.features
        elif has_item_counts and link.step in by_item_id:
            superseded += link.features
    return made, superseded


def _finish_part(
    out: Path, rows: Rows, encoded: Encoded, earlier: Selection, chain: Chain, start: int, part: int
) -> ValueRange:
    table = rows.data.table(part, source_columns(chain.steps[start:], chain.steps))
    unsupervised = earlier.block(Block.from_table(encoded.read(part), encoded.layout))
    groups, blocks = [], []
    for index, subset in enumerate(SUBSETS):
        kept = rows.cleaned.read_group(part, index)
        batch = rows.batch(table, part, subset)
        blocks.append(unsupervised.take(kept[ROW].to_numpy()).beside(chain.encode(batch, start)))
        features = blocks[-1].to_columns()
        offsets = np.zeros(batch.n_rows) if batch.weights is None else np.log(batch.weights)
        features[OFFSET] = pa.array(offsets, pa.float32())
        groups.append(
            without_nulls(dict(zip(kept.column_names, kept.columns, strict=True)) | features)
        )
    write_part(out, part, *groups)
    return value_range(blocks[0])


def _coverage_warnings(rows: Rows, chain: Chain, start: int, part: int) -> Iterator[Notice]:
    """For encodings that have labels to go by for far more training than validation rows."""
    if not len(rows.cleaned.kept_rows(part, VALIDATION)):
        return
    table = rows.data.table(part, chain.columns)
    batches = [rows.batch(table, part, subset, COVERAGE_ROWS) for subset in (TRAIN, VALIDATION)]
    for batch in batches:  # adds the columns that chained steps read
        chain.needed_for([step for step in chain.steps if step.name]).encode(batch)
    for link in chain.links[start:]:
        if isinstance(link.encoder, SupervisedEncoder):
            training, validation = map(link.encoder.coverage, batches)
            if training > max(COVERAGE_RATIO * validation, validation + COVERAGE_GAP):
                yield Notice(
                    "coverage",
                    f"{link.step} has history for {training:.0%} of training rows but "
                    f"{validation:.0%} of validation rows. Set columns.session if people see "
                    "a list twice, or choose a split that is like the model's use.",
                )
