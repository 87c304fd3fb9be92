"""The running services that follow a model, and whether they could load a version of it.

Each process holds a file lock, which the operating system releases however it ends. In a bucket
it keeps an object fresh.
"""

import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from uuid import uuid4

from filelock import FileLock, Timeout
from pydantic import BaseModel

from clickrank.features.chain import Chain
from clickrank.io.bucket import Presence, present
from clickrank.model.manifest import FORMAT_VERSION as BUNDLE_FORMAT
from clickrank.model.manifest import MANIFEST
from clickrank.model.registry import FORMAT_VERSION, Registry, read_record
from clickrank.util.errors import ClickrankError
from clickrank.util.files import write_text
from encoders.registry import ENCODERS

_FOLDER = "services"
_EMBEDDING = "embedding"


class _Abilities(BaseModel):
    format_version: int = FORMAT_VERSION
    bundle_format: int
    encoders: list[str]
    """The built-in ones that it can load, and the user's own that it trusts and can import."""


@contextmanager
def announced(registry: Registry, trusted: Collection[str]) -> Iterator[None]:
    built_in = [name for name in ENCODERS if name != _EMBEDDING or _is_installed("onnxruntime")]
    own = [name for name in trusted if _is_installed(name.partition(":")[0])]
    abilities = _Abilities(bundle_format=BUNDLE_FORMAT, encoders=[*built_in, *own])
    if bucket := registry.storage.bucket:
        with Presence(bucket, _FOLDER, abilities.model_dump_json().encode()) as presence:
            with suppress(ClickrankError):  # it is written again before long
                presence.write()
            yield
        return
    path = registry.folder / _FOLDER / f"{uuid4().hex}.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with _lock(path):
            write_text(path, abilities.model_dump_json())
            yield
    finally:
        _remove(path)


def why_unloadable(registry: Registry, bundle: Path) -> str | None:
    """None if every running service could load it."""
    for service in _running(registry):
        if read_record(bundle / MANIFEST, BUNDLE_FORMAT)["format_version"] > service.bundle_format:
            return "The running service is too old to load it. Upgrade the service first."
        for name in Chain.encoder_names(bundle / "encoders"):
            if {name, name.partition(":")[0]}.isdisjoint(service.encoders):
                return f"The running service could not load its encoder {name}. {_remedy(name)}"
    return None


def _remedy(encoder: str) -> str:
    if ":" in encoder:
        return f"Restart the service with `--trust {encoder}`, where it can import that module."
    if encoder == _EMBEDDING:
        return "Install the `embeddings` extra there, and restart it."
    return "Upgrade the service first."


def _running(registry: Registry) -> Iterator[_Abilities]:
    if bucket := registry.storage.bucket:
        for key in present(bucket, _FOLDER):
            with suppress(FileNotFoundError):  # it has just stopped
                yield _Abilities.model_validate_json(bucket.read(key))
    for path in registry.folder.glob(f"{_FOLDER}/[!.]*.json"):
        try:
            with _lock(path):
                pass
        except Timeout:
            with suppress(FileNotFoundError):  # it has just stopped
                yield _Abilities.model_validate_json(path.read_bytes())
        else:
            _remove(path)  # it was killed


def _lock(path: Path) -> FileLock:
    return FileLock(path.with_suffix(".lock"), blocking=False, thread_local=False)


def _remove(path: Path) -> None:
    path.unlink(missing_ok=True)
    path.with_suffix(".lock").unlink(missing_ok=True)


def _is_installed(module: str) -> bool:
    with suppress(ImportError, ValueError):
        return module in sys.modules or find_spec(module) is not None
    return False
