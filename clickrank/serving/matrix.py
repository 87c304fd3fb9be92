"""The feature matrix for scoring. It equals `Bundle.matrix` in the features that the trees use."""

import numpy as np
from scipy import sparse

from clickrank.features.block import Block, Layout, Selection, as_array, as_matrix
from clickrank.features.chain import Chain, FittedStep
from clickrank.model.bundle import Bundle
from clickrank.model.trees import used_features
from encoders.core.batch import Batch

MAX_PRECOMPUTED_ITEMS = 200_000
_DENSE_CELLS = 1_000_000


class MatrixBuilder:
    """Features of the catalog alone are computed once, and those that no tree uses are left out."""

    def __init__(self, bundle: Bundle):
        self._bundle, catalog = bundle, bundle.catalogs.get("items")
        small = catalog and len(catalog.table) <= MAX_PRECOMPUTED_ITEMS
        attributes = set(catalog.attributes) if catalog and small else set()
        fixed = Chain([link for link in bundle.chain.links if _is_fixed(link, attributes)])
        live = Chain([link for link in bundle.chain.links if not _is_fixed(link, attributes)])
        names = bundle.layout.names
        layout = (fixed.layout() + live.layout()).only(used_features(bundle.booster, names))
        self.features = layout.names
        self._all = Selection(bundle.chain.layout(), layout)
        self._live, self._of_live = live, Selection(live.layout(), live.layout().only(layout.names))
        self._items = _Items(bundle, fixed, live, layout) if attributes else None

    def build(self, batch: Batch) -> np.ndarray | sparse.csr_matrix:
        if self._items and self._items.apply_to(batch):
            block = self._items.fill(batch).beside(self._of_live.block(self._live.encode(batch)))
        else:
            self._bundle.fill(batch)
            block = self._all.block(self._bundle.chain.encode(batch))
        small = block.n_rows * len(self._all.kept.names) <= _DENSE_CELLS
        return block.matrix(as_array if small else as_matrix)


class _Items:
    """Per catalog row, and in a last row for unknown items: fixed features, and levels."""

    def __init__(self, bundle: Bundle, fixed: Chain, live: Chain, layout: Layout):
        catalog = bundle.catalogs["items"]
        self._attributes = set(catalog.attributes)
        self._catalog = catalog.only(live.columns)
        self._others = [other for other in bundle.catalogs.values() if other is not catalog]
        every = catalog.as_batch
        self._block = Selection(fixed.layout(), fixed.layout().only(layout.names)).block(
            fixed.encode(every)
        )
        named = (
            n for n in self._catalog.attributes if bundle.schema.kinds[n] in ("category", "list")
        )
        self._levels = {name: every.levels([name]) for name in named}

    def apply_to(self, batch: Batch) -> bool:
        """A request's own values come before the catalog's."""
        return self._attributes.isdisjoint(batch.columns)

    def fill(self, batch: Batch) -> Block:
        rows = self._catalog.fill(batch)
        for name, levels in self._levels.items():
            batch.adopt_levels(name, levels.take(rows))
        for other in self._others:
            other.fill(batch)
        return self._block.take(rows)


def _is_fixed(link: FittedStep, attributes: set[str]) -> bool:
    step = link.step
    return link.encoder.row_wise and not step.name and attributes.issuperset(step.columns)
