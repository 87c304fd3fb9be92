"""Whole queries to train, validation and test, and to folds."""

from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from clickrank.config import Columns, Split
from clickrank.data.splitting import Queries, assign_subsets
from clickrank.io.artifact import Artifact, Summary, write_part
from clickrank.io.fields import FOLD, GRADE, QUERY, SPLIT, SUBSETS, TEST, TRAIN
from clickrank.util.errors import ClickrankError
from clickrank.util.groups import has_mixed_grades, row_keys, run_numbers, run_starts
from clickrank.util.workers import Workers
from encoders.core.arrays import to_arrow, to_seconds
from encoders.core.hashing import scramble

MIN_USABLE = {TRAIN: 5, TEST: 1}
_FOLD_SALT = 1 << 32


def split(out: Path, workers: Workers, labelled: Artifact, settings: Split) -> Summary:
    columns = Columns.model_construct(**labelled.summary["columns"])
    per_part, usable = query_subsets(labelled, columns, settings, workers)
    subsets, by = np.concatenate(per_part), _rule(columns, settings)
    counts = {
        subset: {"all": int((subsets == at).sum()), "usable": int(usable[subsets == at].sum())}
        for at, subset in enumerate(SUBSETS)
    }
    _require_usable_queries(counts, by)
    list(workers.map(partial(_write, out, labelled, columns, settings), enumerate(per_part)))
    return {"by": by, "folds": settings.folds, "queries": counts}


def query_subsets(
    labelled: Artifact, columns: Columns, settings: Split, workers: Workers
) -> tuple[list[np.ndarray], np.ndarray]:
    """The roles of each part's queries, and which of all queries have anything to rank."""
    parts = list(workers.map(partial(describe_queries, labelled, columns), labelled.parts))
    keys, times, users, usable = (np.concatenate(column) for column in zip(*parts, strict=True))
    shares = settings.validation, settings.test
    subsets = assign_subsets(
        Queries(keys, times, users), _rule(columns, settings), *shares, settings.seed
    )
    return np.split(subsets, np.cumsum([len(part[0]) for part in parts])[:-1]), usable


def _rule(columns: Columns, settings: Split) -> str:
    return settings.by or ("time" if columns.time else "hash")


def describe_queries(labelled: Artifact, columns: Columns, part: int) -> tuple[np.ndarray, ...]:
    """Each query's key, time and user, and whether it has anything to rank."""
    rows = labelled.read(part, list(filter(None, [QUERY, GRADE, columns.time, columns.user])))
    usable = has_mixed_grades(rows[QUERY].to_numpy(), rows[GRADE].to_numpy())
    firsts = rows.take(run_starts(rows[QUERY].to_numpy()))
    times = to_seconds(to_arrow(firsts[columns.time])) if columns.time else np.zeros(len(firsts))
    return firsts[QUERY].to_numpy(), times, _keys_or_query(firsts, columns.user), usable


def _write(
    out: Path, labelled: Artifact, columns: Columns, settings: Split, job: tuple[int, np.ndarray]
) -> None:
    part, subsets = job
    rows = labelled.read(part, list(filter(None, [QUERY, columns.session])))
    queries = rows[QUERY].to_numpy()
    units = _keys_or_query(rows.take(run_starts(queries)), columns.session)
    folds = (scramble(units, _FOLD_SALT + settings.seed) % settings.folds).astype(np.int8)
    groups = run_numbers(queries)
    named = pa.DictionaryArray.from_arrays(subsets[groups], list(SUBSETS))
    write_part(out, part, pa.table({QUERY: queries, SPLIT: named, FOLD: folds[groups]}))


def _keys_or_query(firsts: pa.Table, name: str | None) -> np.ndarray:
    """Anonymous visitors are not one person."""
    if not name:
        return firsts[QUERY].to_numpy()
    values = to_arrow(firsts[name])
    missing = values.is_null().to_numpy(zero_copy_only=False)
    return np.where(missing, firsts[QUERY].to_numpy(), row_keys({name: values}, [name]))


def _require_usable_queries(counts: dict[str, dict[str, int]], by: str) -> None:
    if all(counts[subset]["usable"] >= least for subset, least in MIN_USABLE.items()):
        return
    found = ", ".join(f"{subset} {c['usable']:,} of {c['all']:,}" for subset, c in counts.items())
    raise ClickrankError(
        f"Too few usable queries with split.by = {by!r}: {found}. Training needs "
        f"{MIN_USABLE[TRAIN]} and the test {MIN_USABLE[TEST]}.\n"
        "A usable query has items of different grades, so the log must also hold the items that "
        "were shown and not clicked. Add data, or check columns.search and [split]."
    )
