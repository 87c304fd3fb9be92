"""The feature table as LETOR files, for RankLib and the Solr and OpenSearch plugins."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from clickrank.data.dataset import Dataset
from clickrank.features.table import Examples, FeatureTable
from clickrank.io.fields import SUBSETS
from clickrank.util.files import replacing, write_text
from clickrank.util.groups import run_numbers


def export_letor(data: Dataset, table: FeatureTable, folder: Path) -> list[Path]:
    """One file per subset, and `features.txt`, whose line n names feature n."""
    item, first = data.columns.item, 1
    for subset in SUBSETS:
        with (
            replacing(folder / f"{subset}.txt") as draft,
            draft.open("w", encoding="utf-8") as file,
        ):
            for part in np.flatnonzero(table.sizes(subset)).tolist():
                examples = table.examples(part, subset)
                items = data.labelled.read(part, [item])[item].take(examples.rows).to_pylist()
                file.writelines(_lines(examples, items, first))
                first += len(examples.sizes)
    write_text(
        folder / "features.txt", "".join(f"{_one_line(n)}\n" for n in table.selection.kept.names)
    )
    return [folder / f"{name}.txt" for name in (*SUBSETS, "features")]


def _lines(examples: Examples, items: list[str], first_query: int) -> Iterator[str]:
    """The format has no missing value, so those are left out, which readers take for 0.

    RankLib fails when it looks past a line's last feature, so that one is always written.
    """
    matrix, queries = examples.matrix, first_query + run_numbers(examples.queries)
    for row, item in enumerate(items):
        cells = slice(matrix.indptr[row], matrix.indptr[row + 1])
        known = ~np.isnan(matrix.data[cells])
        indices, numbers = matrix.indices[cells][known], matrix.data[cells][known]
        features = dict(zip(indices.tolist(), numbers.tolist(), strict=True))
        features.setdefault(matrix.shape[1] - 1, 0)
        values = " ".join(f"{index + 1}:{value:.9g}" for index, value in sorted(features.items()))
        yield f"{examples.grades[row]} qid:{queries[row]} {values} # {_one_line(item)}\n"


def _one_line(text: str) -> str:
    return " ".join(text.split())
