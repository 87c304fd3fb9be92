"""The model that the API answers with, which follows the registry."""

import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from clickrank.model.bundle import Bundle
from clickrank.serving.candidates import CandidateReader
from clickrank.serving.matrix import Scorer
from clickrank.util.errors import ClickrankError
from encoders.core.arrays import to_arrow

_log = logging.getLogger("clickrank")


class Loaded:
    def __init__(self, path: Path, trusted: Collection[str]):
        self.path, self.name = path, f"{path.parent.name}@{path.name}"
        self.bundle = Bundle.load(path, trusted)
        self._scorer = Scorer(self.bundle)
        self.reader = CandidateReader(self.bundle)

    def score(
        self, query: Mapping[str, Any], items: Sequence[Mapping[str, Any]]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each item's score, and whether the catalog lacks it."""
        key, catalog = self.bundle.columns.item, self.bundle.catalogs.get("items")
        rows = [{**query, **item, key: item["id"]} for item in items]
        names = self.reader.among(dict.fromkeys(name for row in rows for name in row))
        try:
            table = pa.table({name: to_arrow([row.get(name) for row in rows]) for name in names})
        except (pa.ArrowException, UnicodeError) as error:
            raise ClickrankError(f"The request has a value that cannot be read: {error}") from None
        batch = self.reader.batch(self.reader.columns(table, "The request"), np.zeros(len(rows)))
        return self._scorer.scores(batch), catalog.rows(batch) < 0 if catalog else np.zeros(
            len(rows), bool
        )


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
