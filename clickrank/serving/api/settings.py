"""What `clickrank api` was started with."""

from pathlib import Path

from pydantic import BaseModel

from clickrank.model.manifest import MANIFEST
from clickrank.model.registry import Registry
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
        is_name = Path(self.model).name == self.model and "@" not in self.model
        is_name &= not Path(self.model, MANIFEST).exists()
        return Registry(workdir_path(self.workdir), self.model) if is_name else None

    @property
    def name(self) -> str:
        """Versions of one model share a store."""
        path = Path(self.model)
        return (
            path.name.partition("@")[0] if path.name == self.model else path.resolve().parent.name
        )
