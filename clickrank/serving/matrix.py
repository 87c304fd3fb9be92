"""The feature matrix for scoring. It equals `Bundle.matrix` in the features that the trees use."""

from typing import TypeAlias

import numpy as np
from scipy import sparse

from clickrank.features.block import Form, Layout, Selection, as_array, as_matrix
from clickrank.features.chain import Chain, FittedStep
from clickrank.model.bundle import Bundle
from clickrank.model.trees import used_features
from encoders.columns.batch import Batch

MAX_PRECOMPUTED_ITEMS = 200_000
_DENSE_CELLS, _DENSE_CATALOG_CELLS = 1_000_000, 10_000_000

Matrix: TypeAlias = np.ndarray | sparse.csr_matrix


class MatrixBuilder:
    """Features of the catalog alone are computed once, and those that no tree uses are left out."""

    def __init__(self, bundle: Bundle):
        self._bundle, catalog = bundle, bundle.catalogs.get("items")
        small = catalog and len(catalog.table) <= MAX_PRECOMPUTED_ITEMS
        attributes = set(catalog.attributes) if catalog and small else set()
        used = used_features(bundle.booster, bundle.layout.names)
        chain = bundle.chain.making(used)
        fixed = Chain([link for link in chain.links if _is_fixed(link, attributes)])
        live = Chain([link for link in chain.links if not _is_fixed(link, attributes)])
        layout = (fixed.layout() + live.layout()).only(used)
        self.features = layout.names
        self._chain, self._all = chain.merged(), Selection(chain.layout(), layout)
        self._items = _Items(bundle, fixed, live, layout) if attributes else None

    def build(self, batch: Batch) -> Matrix:
        small = batch.n_rows * len(self.features) <= _DENSE_CELLS
        form = as_array if small else as_matrix
        if self._items and self._items.apply_to(batch):
            return self._items.build(batch, form)
        self._bundle.fill(batch)
        return self._all.block(self._chain.encode(batch)).matrix(form)


class _Items:
    """Per catalog row, and in a last row for unknown items: the fixed features."""

    def __init__(self, bundle: Bundle, fixed: Chain, live: Chain, layout: Layout):
        self._catalog = catalog = bundle.catalogs["items"]
        self._attributes = set(catalog.attributes)
        self._others = [other for other in bundle.catalogs.values() if other is not catalog]
        self._live, self._of_live = live.merged(), _selection(live, layout)
        every = catalog.as_batch
        self._block = _selection(fixed, layout).block(fixed.encode(every))
        places = {name: place for place, name in enumerate(layout.names)}
        self._dense_places = np.array([places[n] for n in self._of_live.kept.dense], np.intp)
        self._sparse_places = np.array([places.get(n, -1) for n in live.layout().sparse], np.intp)
        self._array = None
        if every.n_rows * len(places) <= _DENSE_CATALOG_CELLS:  # with gaps for the live features
            self._array = np.full((every.n_rows, len(places)), np.nan, np.float32)
            own = [places[name] for name in fixed.layout().only(places).names]
            self._array[:, own] = self._block.matrix(as_array)

    def apply_to(self, batch: Batch) -> bool:
        """A request's own values come before the catalog's."""
        return self._attributes.isdisjoint(batch.columns)

    def build(self, batch: Batch, form: Form) -> Matrix:
        rows = self._catalog.rows(batch)
        batch = batch.beside(self._catalog.as_batch, rows)
        for other in self._others:
            other.fill(batch)
        live = self._live.encode(batch)
        if self._array is None or form is not as_array:
            return self._block.take(rows).beside(self._of_live.block(live)).matrix(form)
        array = self._array.take(rows, axis=0)
        if dense := [live.dense[name] for name in self._of_live.kept.dense]:
            array.T[self._dense_places] = dense
        if len(live.sparse.data):
            places, ends = self._sparse_places[live.sparse.indices], live.sparse.indptr
            owners, used = np.arange(len(rows)).repeat(ends[1:] - ends[:-1]), places >= 0
            array[owners[used], places[used]] = live.sparse.data[used]
        return array


def _selection(chain: Chain, layout: Layout) -> Selection:
    return Selection(chain.layout(), chain.layout().only(layout.names))


def _is_fixed(link: FittedStep, attributes: set[str]) -> bool:
    step = link.step
    return link.encoder.row_wise and not step.name and attributes.issuperset(step.columns)
