"""The cache of stages: digests of all that shapes a result, reuse, and pruning."""

import hashlib
import importlib.util
import inspect
import json
import os
import re
import shutil
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, Concatenate, NamedTuple, ParamSpec, Self, TypeVar, get_type_hints

from filelock import FileLock, Timeout
from pydantic import BaseModel

import encoders
from clickrank.config import Cluster
from clickrank.data.dataset import Dataset
from clickrank.io.artifact import Artifact
from clickrank.io.content import DIGESTS, content_digest
from clickrank.model.trainer import Backend, LocalBackend
from clickrank.results.fit import Fit
from clickrank.util import progress
from clickrank.util.errors import ClickrankError
from clickrank.util.files import full_disk_explained
from clickrank.util.workers import release_freed_memory, respect_cpu_limit

LIBRARIES = ("holidays", "numpy", "pandas", "pyarrow", "scikit-learn", "scipy", "xgboost")
_IMPORTED = re.compile(r"(?:from|import) clickrank\.(\w+)")
P = ParamSpec("P")
R = TypeVar("R", bound=Artifact)
Stage = Callable[Concatenate[Path, Backend, P], R]
"""It fills a folder, with the help of workers."""


def digest(value: Any) -> str:
    """An artifact counts by its name, which is the digest of what it was made from."""

    def plain(part: Any) -> Any:
        if isinstance(part, Artifact):
            return part.path.name
        if isinstance(part, Fit | Dataset):
            return vars(part)
        return part.model_dump(mode="json") if isinstance(part, BaseModel) else str(part)

    return hashlib.sha256(json.dumps(value, default=plain, sort_keys=True).encode()).hexdigest()


@cache
def library_versions() -> dict[str, str]:
    return {name: version(name) for name in LIBRARIES}


@cache
def code_digest(code: Any) -> str:
    """Of a function's or class's module, of our packages that it needs, and of the libraries."""
    module = Path(inspect.getfile(code))
    packages = [Path(encoders.__file__).parent, *sorted(packages_behind(module))]
    return digest([library_versions(), module.read_text("utf-8"), *map(_source_digest, packages)])


def packages_behind(module: Path) -> set[Path]:
    """Those that it imports, directly or not. `results` names all layers, so is not followed."""
    library = Path(__file__).parents[1]
    packages = {library / "results"}
    files = [module]
    while files:
        imported = {library / name for name in _IMPORTED.findall(files.pop().read_text("utf-8"))}
        files += [file for package in imported - packages for file in _source_files(package)]
        packages |= imported
    return packages


@cache
def _source_digest(package: Path) -> str:
    return digest([hashlib.sha256(f.read_bytes()).hexdigest() for f in _source_files(package)])


def module_files(module: str) -> list[str]:
    """The source of a user's module: its whole package, since helpers shape results too."""
    spec = importlib.util.find_spec(module.partition(".")[0])
    assert spec is not None  # the config check imported it
    folders = spec.submodule_search_locations
    if folders is None:
        siblings = Path(str(spec.origin)).parent
        installed = siblings.name.endswith("-packages")
        return [str(spec.origin)] if installed else sorted(map(str, siblings.glob("*.py")))
    return [str(file) for folder in folders for file in _source_files(Path(folder))]


def _source_files(package: Path) -> list[Path]:
    return sorted(package.rglob("*.py"))


class StageRecord(NamedTuple):
    name: str
    cached: bool
    seconds: float
    outputs: list[str]


@dataclass
class Cache:
    workdir: Path
    workers: Backend
    hold: Callable[[Artifact], None]
    records: list[StageRecord] = field(default_factory=list)

    @classmethod
    @contextmanager
    def open(cls, workdir: Path, cluster: Cluster | None = None) -> Iterator[Self]:
        respect_cpu_limit()
        with (
            full_disk_explained(workdir),
            lease(workdir / "cache") as hold,
            _open_backend(cluster or Cluster()) as workers,
        ):
            yield cls(workdir, workers, hold)

    @property
    def folder(self) -> Path:
        return self.workdir / "cache"

    def content(self, url: str) -> str:
        return content_digest(url, self.folder / DIGESTS)

    def artifact_for(self, name: str, code: Any, inputs: Any) -> Artifact:
        """Where the result for these inputs is, or will be. `code` is what computes it."""
        artifact = Artifact(self.folder / f"{name}-{digest([code_digest(code), inputs])[:24]}")
        self.hold(artifact)
        return artifact

    def cached(self, name: str, stage: Stage[P, R], also: Any = None) -> Callable[P, R]:
        """The stage, as a function that does nothing if its result is there already.

        Its arguments are the cache key, so it cannot read a setting that the key leaves out.
        `also` adds to the key, for the content of files that the arguments only name.
        """

        def run(*args: P.args, **kwargs: P.kwargs) -> R:
            started = time.perf_counter()
            artifact = self.artifact_for(name, stage, [args, kwargs, also])

            def compute() -> None:
                artifact.write(lambda out: stage(out, self.workers, *args, **kwargs))
                release_freed_memory()

            with progress.step(name), artifact.lock():
                cached = self.obtain(name, artifact, compute, args)
                result = get_type_hints(stage)["return"].load(artifact.path)
            outputs = list(map(str, artifact.members or [artifact.path]))
            self.record(StageRecord(name, cached, round(time.perf_counter() - started, 3), outputs))
            return result

        return run

    def obtain(
        self, name: str, artifact: Artifact, compute: Callable[[], None], inputs: Sequence[Any]
    ) -> bool:
        """Makes sure that the artifact is there. Returns whether it was cached."""
        if not (intact := artifact.is_intact()):
            compute()
        return intact

    def record(self, record: StageRecord) -> None:
        self.records.append(record)


def _open_backend(settings: Cluster) -> AbstractContextManager[Backend]:
    if not settings.scheduler and not settings.workers:
        return nullcontext(LocalBackend())
    try:
        from clickrank.model.cluster import connect
    except ImportError as error:
        raise ClickrankError(f"[cluster] needs clickrank's `dask` extra: {error}.") from None
    return connect(settings)


@contextmanager
def lease(cache: Path) -> Iterator[Callable[[Artifact], None]]:
    """Yields a function that marks an entry as in use, until this ends or its process dies."""
    path = cache / "leases" / uuid.uuid4().hex
    path.parent.mkdir(parents=True, exist_ok=True)

    def hold(artifact: Artifact) -> None:
        with path.open("a") as file:
            file.write(f"{artifact.path.name}\n")
        with suppress(FileNotFoundError):
            os.utime(artifact.path)

    with FileLock(path.with_suffix(".lock")):
        try:
            yield hold
        finally:
            path.unlink(missing_ok=True)
            path.with_suffix(".lock").unlink(missing_ok=True)


def prune_cache(cache: Path, days: float) -> tuple[int, int]:
    """Removes what has not been used for `days`. Returns the number of entries and of bytes."""
    oldest, sizes = time.time() - days * 86_400, []
    for path in cache.glob("*-*"):
        is_draft = path.name.endswith(".draft")
        entry = Artifact(path=cache / path.name.removeprefix(".").removesuffix(".draft"))
        with suppress(Timeout, FileNotFoundError):
            if not path.is_dir() or (path.stat().st_mtime > oldest and not is_draft):
                continue
            # A run takes its lease before the entry's lock, so this look at the leases is current.
            with (lock := entry.lock()).acquire(blocking=False):
                if entry.path.name not in _in_use(cache):
                    sizes.append(sum(file.stat().st_size for file in path.rglob("*")))
                    shutil.rmtree(path)
                    (cache / "results" / path.name).unlink(missing_ok=True)
                    Path(lock.lock_file).unlink(missing_ok=True)
    if not _in_use(cache):
        for path in cache.glob(".holdout*"):  # of a run that was killed
            shutil.rmtree(path, ignore_errors=True)
    return len(sizes), sum(sizes)


def _in_use(cache: Path) -> set[str]:
    names = set()
    for path in (p for p in cache.glob("leases/*") if not p.suffix):
        try:
            with FileLock(path.with_suffix(".lock"), blocking=False):  # its run has died
                path.unlink(missing_ok=True)
                path.with_suffix(".lock").unlink(missing_ok=True)
        except Timeout:
            with suppress(FileNotFoundError):
                names.update(path.read_text().split())
    return names
