"""The model that the API answers with, which follows the registry."""

import hashlib
import logging
import time
from collections.abc import Callable, Collection
from pathlib import Path

from clickrank.model.manifest import MANIFEST
from clickrank.serving.ranker import Ranker
from clickrank.util.errors import ClickrankError

OVERDUE_SECONDS = 30.0
_log = logging.getLogger("clickrank")


class Loaded:
    def __init__(self, path: Path, trusted: Collection[str]):
        self.path, self.name = path, f"{path.parent.name}@{path.name}"
        self.digest = _digest(path)  # first, so that a change while loading is noticed later
        self.ranker = Ranker.load(path, trusted=trusted)


class LiveModel:
    def __init__(self, find: Callable[[], Path], trusted: Collection[str]):
        self._find, self._trusted = find, trusted
        self.loaded = Loaded(find(), trusted)
        self._failure: str | None = None
        self._refreshed = time.monotonic()

    @property
    def problem(self) -> str | None:
        """Why the loaded model may not be the current one."""
        if (seconds := time.monotonic() - self._refreshed) > OVERDUE_SECONDS:
            return f"No check for a new version has finished for {seconds:.0f} s."
        return self._failure

    def refresh(self) -> None:
        """Requests go on with the old model until the new one is loaded, or if it cannot be."""
        try:
            path = self._find()
            # A recreated workdir has another model under the same path.
            if (path, _digest(path)) != (self.loaded.path, self.loaded.digest):
                self.loaded = Loaded(path, self._trusted)
                _log.info("Now serving %s.", self.loaded.name)
            self._failure = None
        except Exception as error:
            expected = isinstance(error, ClickrankError | OSError)
            failure = str(error) if expected else f"{type(error).__name__}: {error}"
            if failure != self._failure:
                name = self.loaded.name
                _log.warning("Still serving %s. %s", name, failure, exc_info=not expected)
            self._failure = failure
        self._refreshed = time.monotonic()


def _digest(bundle: Path) -> str:
    """The manifest holds a digest of each other file. Loading reports a missing one."""
    manifest = bundle / MANIFEST
    return hashlib.sha256(manifest.read_bytes()).hexdigest() if manifest.is_file() else ""
