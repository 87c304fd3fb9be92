"""What `clickrank api` was started with."""

from pathlib import Path

from pydantic import BaseModel

from clickrank.catalog.changes import store_folder
from clickrank.model.registry import Registry, find_bundle, name_and_label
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
    topics: list[str] = []
    """Each as `kafka://host:9092/topic`."""
    origins: list[str] = []
    """The sites whose pages may report impressions and clicks."""

    @property
    def registry(self) -> Registry | None:
        """None unless the model is named without a version."""
        if name_and_label(self.model) != (self.model, ""):
            return None
        return Registry(workdir_path(self.workdir), self.model)

    @property
    def name(self) -> str:
        named = name_and_label(self.model)
        return named[0] if named else find_bundle(self.model).resolve().parent.name

    @property
    def model_folder(self) -> Path:
        """Where its rules are."""
        if not name_and_label(self.model):
            folder = find_bundle(self.model).resolve().parent
            if folder.parent.name == "models":
                return folder
        return Registry(workdir_path(self.workdir), self.name).folder

    @property
    def records_traffic(self) -> bool:
        """Whether a flag needs the store from the start."""
        return bool(self.store or self.log or self.topics or self.origins)

    @property
    def own_registry(self) -> Registry:
        """Also where a version or a folder is served. It may then be empty."""
        return Registry(self.model_folder.parents[1], self.name)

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
        try:
            find_bundle(self.model, self.workdir)
        except ClickrankError as error:
            registry = self.registry
            if not registry or registry.current():
                raise
            if not self.log:  # then a misspelt name is the likelier cause
                hint = "To pass the engine's order through until there is a model, add --log DIR."
                raise ClickrankError(f"{error} {hint}") from None
            return f"{error} Until there is a model, the engine's order is passed through."
        return None
