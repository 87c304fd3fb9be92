"""What a bundle keeps for retrieval: each item's popularity and neighbours, and who bought what."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from clickrank.retrieval.purchases import NO_PURCHASES

ITEMS, LEVELS, PURCHASES = "items.parquet", "levels.parquet", "purchases.parquet"
PAUSE_SECONDS = 1_800
"""A pair's weight halves with each such time between its touches, down to a floor."""


@dataclass(frozen=True)
class Neighbours:
    items: pa.Table
    """`key` and `id`, ascending by key. The other columns are those of `graph.Graph`."""
    levels: pa.Table
    """`key`, `weight` and the list `members`."""
    purchases: pa.Table

    def save(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        for name, table in {
            ITEMS: self.items,
            LEVELS: self.levels,
            PURCHASES: self.purchases,
        }.items():
            pq.write_table(table, folder / name, compression="zstd", use_dictionary=False)

    @classmethod
    def load(cls, folder: Path) -> "Neighbours":
        items, levels = (pq.read_table(folder / name).combine_chunks() for name in (ITEMS, LEVELS))
        if (folder / PURCHASES).exists():
            return cls(items, levels, pq.read_table(folder / PURCHASES).combine_chunks())
        return cls(_without_orders(items), levels, NO_PURCHASES)


def as_lists(owners: np.ndarray, n_owners: int, values: np.ndarray) -> pa.Array:
    """A list for each owner. `owners` ascend."""
    offsets = owners.searchsorted(np.arange(n_owners + 1))
    return pa.LargeListArray.from_arrays(offsets, np.ascontiguousarray(values))


def _without_orders(items: pa.Table) -> pa.Table:
    """Those of a bundle before format 6, which counted none."""
    for name in ("monthly", "sales", "rebuys", "interval"):
        items = items.append_column(name, pa.array(np.zeros(len(items), np.float32)))
    for name, kind in {"partners": np.int32, "orders": np.float32, "together": np.float32}.items():
        items = items.append_column(name, as_lists(np.zeros(0), len(items), np.zeros(0, kind)))
    return items
