"""What `clickrank api` was started with."""

from pathlib import Path

from pydantic import BaseModel

from clickrank.catalog.changes import store_folder
from clickrank.io.remote import UnreachableError
from clickrank.model.registry import Registry, find_bundle, name_and_label
from clickrank.traffic.log import log_folder
from clickrank.util.errors import ClickrankError
from clickrank.util.files import workdir_path


class Settings(BaseModel):
    model: str
    others: list[str] = []
    """Further models, which share the first one's store."""
    shared_store: str | None = None
    """In the settings of one of those, that store's name."""
    workdir: str | None = None
    trusted: list[str] = []
    host: str = "127.0.0.1"
    port: int = 8000
    workers: int = 1
    max_items: int = 1_000
    strict: bool = False
    log: str | None = None
    store: str | None = None
    explore: float = 0.0
    no_token: bool = False
    keep_alive_seconds: int = 75
    deadline_ms: float = 250.0
    """0 turns it off."""
    log_days: float | None = None
    spool_mb: float = 1_024
    topics: list[str] = []
    """Each as `kafka://host:9092/topic`."""
    origins: list[str] = []
    """The sites whose pages may report impressions and clicks."""

    @property
    def registry(self) -> Registry | None:
        """None unless the model is named without a version."""
        return self.own_registry if name_and_label(self.model) == (self.model, "") else None

    @property
    def name(self) -> str:
        named = name_and_label(self.model)
        return named[0] if named else find_bundle(self.model).resolve().parent.name

    @property
    def records_traffic(self) -> bool:
        """Whether a flag needs the store from the start."""
        return bool(self.store or self.log or self.topics or self.origins)

    @property
    def own_registry(self) -> Registry:
        """Where its rules are, also if a version or a folder is served. It may then be empty."""
        is_folder = not name_and_label(self.model)
        holding = Registry.holding(find_bundle(self.model).resolve()) if is_folder else None
        return holding or Registry(workdir_path(self.workdir), self.name)

    @property
    def log_folder(self) -> Path | None:
        return log_folder(self.log, workdir_path(self.workdir)) if self.log else None

    def bundle(self) -> Path:
        """As `find_bundle`, but a bucket is asked only for a version that is not here yet."""
        named = name_and_label(self.model)
        if named and (registry := self.own_registry).location:
            return registry.bundle(named[1])
        return find_bundle(self.model, self.workdir)

    def each_model(self) -> list["Settings"]:
        shared = {"others": [], "shared_store": self.name}
        found = [self, *(self.model_copy(update=shared | {"model": own}) for own in self.others)]
        names = [own.name for own in found]
        if len(set(names)) < len(names):
            raise ClickrankError(
                "--model names one model twice. Compare versions by an experiment."
            )
        return found

    @property
    def is_one_of_several(self) -> bool:
        return bool(self.others or self.shared_store)

    @property
    def store_folder(self) -> Path:
        return store_folder(workdir_path(self.workdir))

    def why_no_model(self) -> str | None:
        """None if there is a model. A ClickrankError if the service cannot start without one."""
        if name_and_label(self.model) and not self.own_registry.storage.is_known:
            return "The registry has not been read yet, so this process is not ready."
        try:
            self.bundle()
        except UnreachableError:  # there is one, and it is fetched once the bucket is back
            return None
        except ClickrankError as error:
            registry = self.registry
            if not registry or registry.current():
                raise
            if not self.log:  # then a misspelt name is the likelier cause
                hint = "To pass the engine's order through until there is a model, add --log DIR."
                raise ClickrankError(f"{error} {hint}") from None
            return f"{error} Until there is a model, the engine's order is passed through."
        return None
