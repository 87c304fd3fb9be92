"""Single-label queries go, and then the columns that are constant in what is left of training."""

from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from clickrank.data.dataset import Dataset
from clickrank.features.block import Block, Layout
from clickrank.features.constants import ValueRange, constant_columns, value_range
from clickrank.io.artifact import Artifact, Summary, write_part
from clickrank.io.fields import GRADE, QUERY, ROW, SPLIT, SUBSETS
from clickrank.util.groups import has_mixed_grades, run_numbers
from clickrank.util.workers import Workers


def clean(
    out: Path, workers: Workers, labelled: Artifact, split: Artifact, encoded: Artifact
) -> Summary:
    data = Dataset.open(labelled, split, encoded.summary["refit"])
    layout = Layout(**encoded.summary["layout"])
    results = list(workers.map(partial(_part, out, data, encoded, layout), data.parts))
    dropped, rows, value_ranges = zip(*results, strict=True)
    return {
        "dropped_queries": sum(dropped),
        "rows": dict(zip(SUBSETS, np.array(rows).T.tolist(), strict=True)),
        "constant": constant_columns(value_ranges, layout),
    }


def kept_rows(cleaned: Artifact, part: int, subset: str) -> np.ndarray:
    return cleaned.read_group(part, SUBSETS.index(subset), [ROW])[ROW].to_numpy()


def _part(
    out: Path, data: Dataset, encoded: Artifact, layout: Layout, part: int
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
    training = Block.from_table(encoded.read(part), layout).take(kept[0])
    return int((~mixed).sum()), [len(indices) for indices in kept], value_range(training)
