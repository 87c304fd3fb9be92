"""Versions that the service does not answer with, loaded for a trial or an explanation."""

from clickrank.service.models.live import LiveModel
from clickrank.service.models.versions import Loaded, digest_of
from clickrank.service.recorder import Recorder

_KEPT = 2


class VersionCache:
    """Such a version follows no live activity, and so knows only its own log's."""

    def __init__(self, model: LiveModel, recorder: Recorder):
        self._model = model
        self._recorder = recorder
        self._loaded: list[Loaded] = []

    def named(self, name: str) -> Loaded:
        """Such as `v3` or `shop@v3`. Raises ClickrankError."""
        label = name.rpartition("@")[2]
        self._loaded = [each for each in self._loaded if each.digest == digest_of(each.path)]
        for loaded in [*self._model.active.versions, *self._loaded]:
            if loaded.path.name == label:
                return loaded
        settings = self._model.settings
        loaded = Loaded(
            settings.own_registry.version(label).path,
            settings,
            self._recorder.changes,
            erased_at=self._recorder.erased_at,
        )
        self._loaded = [loaded, *self._loaded][:_KEPT]
        return loaded
