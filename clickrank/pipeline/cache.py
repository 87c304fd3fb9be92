"""Running a stage unless its artifact is there and intact. This much needs no Prefect."""

import inspect
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Concatenate, NamedTuple, ParamSpec, Self, TypeVar, get_type_hints

from clickrank.config import Cluster
from clickrank.io.artifact import Artifact
from clickrank.io.content import DIGESTS, content_digest
from clickrank.model.training import Backend, open_backend
from clickrank.pipeline.digests import code_digest, digest
from clickrank.pipeline.pruning import lease
from clickrank.util.memory import release_freed_memory
from clickrank.util.workdir import full_disk_explained

P = ParamSpec("P")
R = TypeVar("R", bound=Artifact)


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
        with (
            full_disk_explained(workdir),
            lease(workdir / "cache") as hold,
            open_backend(cluster or Cluster()) as workers,
        ):
            yield cls(workdir, workers, hold)

    @property
    def folder(self) -> Path:
        return self.workdir / "cache"

    def content(self, url: str) -> str:
        return content_digest(url, self.folder / DIGESTS)

    def artifact_for(self, name: str, layer: str, inputs: Any) -> Artifact:
        """Where the result for these inputs is, or will be. Code above `layer` cannot change it."""
        artifact = Artifact(self.folder / f"{name}-{digest([code_digest(layer), inputs])[:24]}")
        self.hold(artifact)
        return artifact

    def cached(
        self,
        name: str,
        stage: Callable[Concatenate[Path, Backend, P], R],
        layer: str,
        also: Any = None,
    ) -> Callable[P, R]:
        """The stage, as a function that does nothing if its result is there already.

        Its arguments are the cache key, so it cannot read a setting that the key leaves out.
        `also` adds to the key, for the content of files that the arguments only name.
        """

        def run(*args: P.args, **kwargs: P.kwargs) -> R:
            started, source = time.perf_counter(), Path(inspect.getfile(stage)).read_text("utf-8")
            artifact = self.artifact_for(name, layer, [source, args, kwargs, also])

            def compute() -> None:
                artifact.write(lambda out: stage(out, self.workers, *args, **kwargs))
                release_freed_memory()

            with artifact.lock():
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
