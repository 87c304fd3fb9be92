"""Single-label queries go, and then the columns that are constant in what is left of training."""

from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from clickrank.data.dataset import Dataset
from clickrank.features.block import Block, Layout
from clickrank.features.constants import Extent, constant_columns, extent
from clickrank.io.artifact import Artifact, Summary, write_part
from clickrank.io.fields import GRADE, QUERY, ROLES, ROW, SPLIT
from clickrank.util.groups import has_mixed_grades, run_numbers
from clickrank.util.workers import Workers


def clean(
    out: Path, workers: Workers, labelled: Artifact, split: Artifact, encoded: Artifact
) -> Summary:
    data = Dataset.open(labelled, split, encoded.summary["refit"])
    layout = Layout(**encoded.summary["layout"])
    results = list(workers.map(partial(_part, out, data, encoded, layout), data.parts))
    dropped, rows, extents = zip(*results, strict=True)
    return {
        "dropped_queries": sum(dropped),
        "rows": dict(zip(ROLES, np.array(rows).T.tolist(), strict=True)),
        "constant": constant_columns(extents, layout),
    }


def kept_rows(cleaned: Artifact, part: int, role: str) -> np.ndarray:
    return cleaned.read_group(part, ROLES.index(role), [ROW])[ROW].to_numpy()


def _part(
    out: Path, data: Dataset, encoded: Artifact, layout: Layout, part: int
) -> tuple[int, list[int], Extent]:
    rows = data.labelled.read(part, [QUERY, GRADE])
    queries = rows[QUERY].to_numpy()
    mixed = has_mixed_grades(queries, rows[GRADE].to_numpy())
    usable, roles = mixed[run_numbers(queries)], data.roles(part)
    kept = [np.flatnonzero(usable & (roles == place)) for place in range(len(ROLES))]
    groups = [
        rows.take(places)
        .append_column(ROW, pa.array(places))
        .append_column(SPLIT, pa.DictionaryArray.from_arrays(roles[places], list(ROLES)))
        for places in kept
    ]
    write_part(out, part, *groups)
    training = Block.from_table(encoded.read(part), layout).take(kept[0])
    return int((~mixed).sum()), [len(places) for places in kept], extent(training)
