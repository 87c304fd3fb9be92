"""Showing encoders every item, so that scoring need not repeat what is slow for them."""

from collections.abc import Iterator
from pathlib import Path

from clickrank.data.catalog import Catalog
from clickrank.data.dataset import Dataset
from clickrank.features.chain import Chain, naming_step_in_errors
from encoders.base.encoder import Encoder
from encoders.columns.arrays import to_arrow
from encoders.columns.batch import Batch


def precompute(chain: Chain, data: Dataset, catalog: Path) -> None:
    """Held-out rows count too: no label is shown, and no output may change by it."""
    links = [link for link in chain.links if type(link.encoder).precompute != Encoder.precompute]
    if not links:
        return
    for batch in _items(data, catalog, Chain(links).columns):
        for link in links:
            with naming_step_in_errors(link.step):
                link.encoder.precompute(batch)


def _items(data: Dataset, catalog: Path, columns: list[str]) -> Iterator[Batch]:
    """The catalog comes first, since it leaves little to add from the log."""
    if catalog.exists():
        table = Catalog.load(catalog).table
        values = {name: to_arrow(table[name]) for name in table.column_names if name in columns}
        yield Batch(values, len(table), cache_folder=data.cache_folder)
    logged = [name for name in columns if name in data.schema.kinds]
    for part in data.parts:
        yield data.batch(data.table(part, logged), training=False)
