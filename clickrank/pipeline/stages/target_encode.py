"""The steps that see labels, and with them the finished feature table.

Each part has a row group per subset, so training reads only the rows it needs.
"""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from clickrank.activity.features import ITEM_SILENCE
from clickrank.config import Position
from clickrank.data.dataset import Dataset
from clickrank.data.position_bias import attention_of, looks_shuffled
from clickrank.features.block import Block, Selection
from clickrank.features.chain import Chain
from clickrank.features.constants import ValueRange, constant_columns, extreme_rows, value_range
from clickrank.features.fitting import fit_steps
from clickrank.features.step import sees_labels, source_columns, with_ancestors
from clickrank.features.table import EXTREMES
from clickrank.io.artifact import without_nulls, write_part
from clickrank.io.fields import OFFSET, ROW, SUBSETS, TRAIN, VALIDATION
from clickrank.results.activity import ActivityColumns
from clickrank.results.fit import ENCODERS, Cleaned, Encoded, Features
from clickrank.results.rows import Labelled, SplitQueries
from clickrank.util.errors import ClickrankError
from clickrank.util.workers import Workers
from encoders.columns.batch import Batch
from encoders.supervised.base import SupervisedEncoder

COVERAGE_RATIO, COVERAGE_GAP, COVERAGE_ROWS = 3, 0.2, 5_000
_STALE = ("target", "frequency", "one_hot")
"""Of an item's id, these know its whole training period and nothing after it."""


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
    labelled: Labelled,
    split: SplitQueries,
    activity: ActivityColumns | None,
    encoded: Encoded,
    cleaned: Cleaned,
    position: Position,
    max_levels: int,
) -> Features:
    data = labelled.dataset(split, encoded.refit, activity)
    attention, warnings = attention_of(data, position)
    # Judged on the same rows in a refit, so that the published model is trained as the tested one.
    shuffled = bool(attention and not position.attention) and looks_shuffled(
        replace(data, refit=False), encoded.varying
    )
    corrects = position.correct and not shuffled
    rows = Rows(replace(data, attention=attention if corrects else None), cleaned)
    sizes = cleaned.rows
    before = Chain.load(encoded.path / ENCODERS)
    steps = [step for step in encoded.plan if sees_labels(step, encoded.plan)]
    parts = np.flatnonzero(sizes[TRAIN]).tolist()
    chain = fit_steps(before, steps, rows.training, parts, workers, max_levels)
    chain.save(out / ENCODERS)

    start = len(before.links)
    earlier = Selection(before.layout(), before.layout().without(cleaned.constant))
    write = partial(_part, out, rows, encoded, earlier, chain, start)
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
    corrected = rows.data.attention is not None
    of_activity, left_out = _activity_features(chain, data)
    return Features(
        out,
        stored,
        constant,
        sizes,
        left_out,
        attention,
        shuffled,
        corrected,
        warnings,
        of_activity,
    )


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


def _part(
    out: Path,
    rows: Rows,
    encoded: Encoded,
    earlier: Selection,
    chain: Chain,
    start: int,
    part: int,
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


def _coverage_warnings(rows: Rows, chain: Chain, start: int, part: int) -> list[str]:
    """For encodings that have labels to go by for far more training than validation rows."""
    if not len(rows.cleaned.kept_rows(part, VALIDATION)):
        return []
    table = rows.data.table(part, chain.columns)
    batches = [rows.batch(table, part, subset, COVERAGE_ROWS) for subset in (TRAIN, VALIDATION)]
    for batch in batches:  # adds the columns that chained steps read
        chain.needed_for([step for step in chain.steps if step.name]).encode(batch)
    warnings = []
    for link in chain.links[start:]:
        if isinstance(link.encoder, SupervisedEncoder):
            training, validation = map(link.encoder.coverage, batches)
            if training > max(COVERAGE_RATIO * validation, validation + COVERAGE_GAP):
                warnings.append(
                    f"{link.step} has history for {training:.0%} of training rows but "
                    f"{validation:.0%} of validation rows. Set columns.session if people see "
                    "a list twice, or choose a split that is like the model's use."
                )
    return warnings
