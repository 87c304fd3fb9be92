"""What a version's training rows looked like, for the monitor to compare live traffic with."""

from pathlib import Path

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from clickrank.data.dataset import Dataset
from clickrank.io.fields import GRADE, QUERY
from clickrank.io.values.schema import named_like_id
from clickrank.util.groups import run_starts
from encoders.columns.arrays import decoded, is_list, to_arrow, to_floats

FILE = "reference.json"
_COMMONEST = 200
_MIN_SEARCHES = 5  # a rarer value may name a person


class ColumnReference(BaseModel):
    missing: float
    is_in_catalog: bool
    quantiles: tuple[float, float, float] | None = None
    """Of a number: at 1%, 50% and 99%."""
    commonest: list[str] = []
    covered: float = 0
    """The share of all values that are among the commonest."""


class Reference(BaseModel):
    format_version: int = 1
    click_rate: float
    """The share of the searches that had a click."""
    columns: dict[str, ColumnReference]

    @classmethod
    def of(cls, data: Dataset) -> "Reference":
        """From one part, which is a random sample of the queries."""
        roles, kinds = data.columns, data.schema.kinds
        listed = {name for names in data.catalogs.values() for name in names}
        names = [
            n for n in data.candidates if n != roles.item and kinds[n] not in ("time", "vector")
        ]
        rows = data.labelled.read(0, [*names, QUERY, GRADE])
        queries, grades = rows[QUERY].to_numpy(), rows[GRADE].to_numpy()
        columns = {}
        for name in names:
            values = to_arrow(rows[name])
            columns[name] = column = ColumnReference(
                missing=values.null_count / len(values), is_in_catalog=name in listed
            )
            if kinds[name] == "number" and len(numbers := to_floats(values.drop_null())):
                low, median, high = np.nanquantile(numbers, [0.01, 0.5, 0.99]).tolist()
                column.quantiles = low, median, high
            elif kinds[name] != "number" and name != roles.user and not named_like_id(name):
                column.commonest, column.covered = _commonest(values, queries)
        has_click = np.maximum.reduceat(grades, run_starts(queries)) > grades.min()
        return cls(click_rate=float(has_click.mean()), columns=columns)

    def save(self, folder: Path) -> None:
        (folder / FILE).write_text(self.model_dump_json(), encoding="utf-8")

    @classmethod
    def load(cls, folder: Path) -> "Reference | None":
        """None for a version that has none."""
        path = folder / FILE
        return cls.model_validate_json(path.read_bytes()) if path.exists() else None


def _commonest(values: pa.Array, queries: np.ndarray) -> tuple[list[str], float]:
    if is_list(values.type):
        queries = queries[pa.compute.list_parent_indices(values).to_numpy()]
        values = values.flatten()
    rows = pa.table({"value": decoded(values), "query": queries}).drop_null()
    counts = rows.group_by("value").aggregate([("query", "count"), ("query", "count_distinct")])
    counts = counts.filter(counts["query_count_distinct"].to_numpy() >= _MIN_SEARCHES)
    counts = counts.sort_by([("query_count", "descending"), ("value", "ascending")])[:_COMMONEST]
    return counts["value"].to_pylist(), counts["query_count"].to_numpy().sum() / max(len(rows), 1)
