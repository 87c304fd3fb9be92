"""What `clickrank api` was started with."""

from pydantic import BaseModel

from clickrank.model.registry import Registry, find_bundle, name_and_label
from clickrank.util.workdir import workdir_path


class Settings(BaseModel):
    model: str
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

    @property
    def registry(self) -> Registry | None:
        """None unless the model is named without a version."""
        if name_and_label(self.model) != (self.model, ""):
            return None
        return Registry(workdir_path(self.workdir), self.model)

    @property
    def name(self) -> str:
        """Versions of one model share a store."""
        named = name_and_label(self.model)
        return named[0] if named else find_bundle(self.model).resolve().parent.name
