"""Every column of a bundle's catalog, as plain values, for rules and for changes to items."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from clickrank.data.catalog import Catalog
from clickrank.util.names import canonical


class ItemTable:
    def __init__(self, catalog: Catalog):
        self.catalog = catalog
        self.names = {canonical(name): name for name in catalog.attributes}

    def values(self, name: str, rows: np.ndarray) -> list[Any]:
        """By a canonical name. Row -1 has None, as all have in a column that is not here."""
        if name not in self.names:
            return [None] * len(rows)
        return self.catalog.values(self.names[name], rows)

    def row(self, row: int, names: Sequence[str]) -> dict[str, Any]:
        rows = np.array([row])
        return {name: self.catalog.take(self.names[name], rows)[0].as_py() for name in names}
