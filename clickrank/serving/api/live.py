"""The model that the API answers with, which follows the registry."""

import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from clickrank.serving.ranker import Ranker
from clickrank.util.errors import ClickrankError
from encoders.core.arrays import to_arrow

_log = logging.getLogger("clickrank")


class Loaded:
    def __init__(self, path: Path, trusted: Collection[str]):
        self.path, self.name = path, f"{path.parent.name}@{path.name}"
        self.ranker = Ranker.load(path, trusted=trusted)

    def score(
        self, query: Mapping[str, Any], items: Sequence[Mapping[str, Any]]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each item's score, and whether the catalog lacks it."""
        bundle, reader = self.ranker.bundle, self.ranker.reader
        key, catalog = bundle.columns.item, bundle.catalogs.get("items")
        rows = [{**query, **item, key: item["id"]} for item in items]
        names = reader.among(dict.fromkeys(name for row in rows for name in row))
        try:
            table = pa.table({name: to_arrow([row.get(name) for row in rows]) for name in names})
        except (pa.ArrowException, UnicodeError) as error:
            raise ClickrankError(f"The request has a value that cannot be read: {error}") from None
        batch = reader.read(table, "The request", np.zeros(len(rows)))
        unknown = catalog.rows(batch) < 0 if catalog else np.zeros(len(rows), bool)
        return self.ranker.score_batch(batch), unknown


class LiveModel:
    def __init__(self, find: Callable[[], Path], trusted: Collection[str]):
        self._find, self._trusted = find, trusted
        self.loaded = Loaded(find(), trusted)
        self.problem: str | None = None

    def refresh(self) -> None:
        """Requests go on with the old model until the new one is loaded, or if it cannot be."""
        try:
            if (path := self._find()) != self.loaded.path:
                self.loaded = Loaded(path, self._trusted)
                _log.info("Now serving %s.", self.loaded.name)
            self.problem = None
        except (ClickrankError, OSError) as error:
            if str(error) != self.problem:
                _log.warning("Still serving %s. %s", self.loaded.name, error)
            self.problem = str(error)
