"""Every column of a bundle's catalog, as plain values, for rules and for changes to items."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from clickrank.data.catalog import Catalog
from clickrank.util.names import canonical
from encoders.columns.arrays import decoded, to_arrow


class ItemTable:
    def __init__(self, catalog: Catalog):
        self.catalog = catalog
        self.names = {canonical(name): name for name in catalog.attributes}
        self._levels: dict[str, tuple[np.ndarray, np.ndarray] | None] = {}

    def values(self, name: str, rows: np.ndarray) -> list[Any]:
        """By a canonical name. Row -1 has None, as all have in a column that is not here."""
        if name not in self.names:
            return [None] * len(rows)
        if name not in self._levels:
            self._levels[name] = _as_levels(to_arrow(self.catalog.table[self.names[name]]))
        if levels := self._levels[name]:
            distinct, codes = levels
            return distinct[codes[rows]].tolist()
        return self.catalog.take(self.names[name], rows).to_pylist()

    def row(self, row: int, names: Sequence[str]) -> dict[str, Any]:
        rows = np.array([row])
        return {name: self.catalog.take(self.names[name], rows)[0].as_py() for name in names}


def _as_levels(values: pa.Array) -> tuple[np.ndarray, np.ndarray] | None:
    """The distinct values, and each row's place among them. None unless they are few.

    Taking from these is several times quicker than from Arrow. Both end with a missing value.
    """
    if pa.types.is_nested(values.type):
        return None
    levels = decoded(values).dictionary_encode()
    if len(levels.dictionary) > 100_000:
        return None
    distinct = pd.Series([*levels.dictionary.to_pylist(), None], dtype=object).to_numpy()
    return distinct, np.append(levels.indices.fill_null(-1).to_numpy(), np.int32(-1))
