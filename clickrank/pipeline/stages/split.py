"""Whole queries to train, validation and test, and to folds."""

from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from clickrank.config import Split
from clickrank.data.dataset import first_rows
from clickrank.data.labels.depth import NO_IMPRESSIONS
from clickrank.data.splits import judged_keys, query_subsets, split_rule, visitor_keys
from clickrank.io.artifact import write_part
from clickrank.io.fields import FOLD, JUDGED, QUERY, SPLIT, SUBSETS, TEST, TRAIN
from clickrank.results.rows import Labelled, QueryCount, SplitQueries
from clickrank.util.errors import ClickrankError
from clickrank.util.groups import run_numbers
from clickrank.util.workers import Workers
from encoders.columns.hashing import scramble

MIN_USABLE = {TRAIN: 5, TEST: 1}
_FOLD_SALT = 1 << 32


def split(out: Path, workers: Workers, labelled: Labelled, settings: Split) -> SplitQueries:
    columns = labelled.columns
    per_part, usable = query_subsets(labelled, columns, settings, workers)
    subsets, by = np.concatenate(per_part), split_rule(columns, settings)
    counts = {
        subset: QueryCount(int((subsets == at).sum()), int(usable[subsets == at].sum()))
        for at, subset in enumerate(SUBSETS)
    }
    _require_usable_queries(counts, by, labelled)
    list(workers.map(partial(_write, out, labelled, settings), enumerate(per_part)))
    return SplitQueries(out, by, settings.folds, counts)


def _write(out: Path, labelled: Labelled, settings: Split, job: tuple[int, np.ndarray]) -> None:
    session = labelled.columns.session
    part, subsets = job
    names = [QUERY, session, JUDGED]
    rows = labelled.read(part, [name for name in labelled.column_names() if name in names])
    queries = rows[QUERY].to_numpy()
    firsts = first_rows(rows)
    # The copies of a rated query share a fold, or each would be encoded by the others' grades.
    judged = judged_keys(firsts)
    units = np.where(judged == 0, visitor_keys(firsts, session), judged)
    folds = (scramble(units, _FOLD_SALT + settings.seed) % settings.folds).astype(np.int8)
    groups = run_numbers(queries)
    named = pa.DictionaryArray.from_arrays(subsets[groups], list(SUBSETS))
    write_part(out, part, pa.table({QUERY: queries, SPLIT: named, FOLD: folds[groups]}))


def _require_usable_queries(counts: dict[str, QueryCount], by: str, labelled: Labelled) -> None:
    if all(counts[subset].usable >= least for subset, least in MIN_USABLE.items()):
        return
    sizes = ", ".join(f"{subset} {c.usable:,} of {c.all:,}" for subset, c in counts.items())
    advice = (
        "A usable query has items of different grades, so the log must also hold the items that "
        "were shown and not clicked. Add data, or check columns.search and [split]."
    )
    if labelled.retrieval:
        advice = "Here that is a moment whose answer was among its candidates. Add data."
    elif NO_IMPRESSIONS in labelled.warnings:
        advice = str(NO_IMPRESSIONS)
    raise ClickrankError(
        f"Too few usable queries with split.by = {by!r}: {sizes}. Training needs "
        f"{MIN_USABLE[TRAIN]} and the test {MIN_USABLE[TEST]}.\n{advice}"
    )
