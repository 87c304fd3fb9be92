"""Drops single-label queries, then the columns that are constant in the training rows left."""

from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from clickrank.data.dataset import Dataset
from clickrank.features.block import Block
from clickrank.features.constants import ValueRange, constant_columns, value_range
from clickrank.io.artifact import write_part
from clickrank.io.fields import GRADE, QUERY, ROW, SPLIT, SUBSETS
from clickrank.results.fit import Cleaned, Encoded
from clickrank.results.rows import Labelled, SplitQueries
from clickrank.util.groups import has_mixed_grades, run_numbers
from clickrank.util.workers import Workers


def clean(
    out: Path, workers: Workers, labelled: Labelled, split: SplitQueries, encoded: Encoded
) -> Cleaned:
    data = labelled.dataset(split, encoded.refit)
    results = list(workers.map(partial(_part, out, data, encoded), data.parts))
    dropped, rows, value_ranges = zip(*results, strict=True)
    sizes = dict(zip(SUBSETS, np.array(rows).T.tolist(), strict=True))
    return Cleaned(out, sum(dropped), sizes, constant_columns(value_ranges, encoded.layout))


def _part(
    out: Path, data: Dataset, encoded: Encoded, part: int
) -> tuple[int, list[int], ValueRange]:
    rows = data.labelled.read(part, [QUERY, GRADE])
    queries = rows[QUERY].to_numpy()
    mixed = has_mixed_grades(queries, rows[GRADE].to_numpy())
    usable, subsets = mixed[run_numbers(queries)], data.subsets(part)
    kept = [np.flatnonzero(usable & (subsets == index)) for index in range(len(SUBSETS))]
    groups = [
        rows.take(indices)
        .append_column(ROW, pa.array(indices))
        .append_column(SPLIT, pa.DictionaryArray.from_arrays(subsets[indices], list(SUBSETS)))
        for indices in kept
    ]
    write_part(out, part, *groups)
    training = Block.from_table(encoded.read(part), encoded.layout).take(kept[0])
    return int((~mixed).sum()), [len(indices) for indices in kept], value_range(training)
