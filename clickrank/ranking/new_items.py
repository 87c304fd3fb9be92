"""Items that came through `/items` since training. Their likeness lets them be recommended."""

import threading

import numpy as np

from clickrank.catalog.catalog import Catalog
from clickrank.catalog.changes import Fields
from clickrank.io.values.schema import Schema
from clickrank.retrieval.graph import MAX_NEW_ITEMS
from clickrank.retrieval.likeness import levels_of
from clickrank.retrieval.retriever import Retriever
from clickrank.util.names import canonical
from encoders.columns.arrays import to_arrow


class NewItems:
    """Safe in any thread."""

    def __init__(
        self, retriever: Retriever, catalog: Catalog, compared: dict[str, bool], schema: Schema
    ):
        self._retriever = retriever
        self._catalog = catalog
        self._compared = compared
        self._schema = schema
        self._revision = 0
        self._n_seen = 0
        self._admitted: dict[int, Fields] = {}
        """With the fields that each had then."""
        self._lock = threading.Lock()

    def follow(self) -> None:
        """Gives the retriever those that have come or changed since the last call."""
        if not (changes := self._catalog.changes) or changes.revision == self._revision:
            return
        with self._lock:
            revision = changes.revision
            keys = np.array(changes.keys[self._n_seen :], np.uint64)
            self._n_seen += len(keys)
            new = keys[self._retriever.rows(keys) < 0][: MAX_NEW_ITEMS - len(self._admitted)]
            changed = [key for key, was in self._admitted.items() if changes.items[key] is not was]
            if due := [*changed, *new.tolist()]:
                self._admitted |= {key: changes.items[key] for key in due}
                self._admit({key: changes.ids[key] for key in due})
            self._revision = revision

    def _admit(self, ids: dict[int, str]) -> None:
        items = self._catalog.at(np.array(list(ids), np.uint64), np.inf)
        columns = {
            name: self._schema.column(name, to_arrow(items.values(canonical(name))), "The item")
            for name in self._compared
        }
        self._retriever.admit(ids, levels_of(columns, self._compared))
