"""Trial results on disk. Tuning is deterministic, so a rerun replays them and then resumes."""

import hashlib
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from clickrank.util.files import replacing
from encoders.base.state import read_state, write_state

T = TypeVar("T")


class TrialLog:
    def __init__(self, folder: Path):
        self.folder = folder
        self.seconds = 0.0
        """The trials' original run time, so that a replay uses up the same time budget."""
        self.replayed = 0
        self._known: dict[str, Any] = {}

    def recall(self, what: object, measure: Callable[[], T]) -> T:
        key = hashlib.sha256(repr(what).encode()).hexdigest()[:24]
        if key not in self._known:
            if (path := self.folder / f"{key}.npz").exists():
                record = read_state(path)
                self.replayed += 1
            else:
                started = time.perf_counter()
                record = {"values": measure(), "seconds": time.perf_counter() - started}
                with replacing(path) as temporary:
                    write_state(temporary, record)
            self._known[key] = record["values"]
            self.seconds += record["seconds"]
        return self._known[key]
