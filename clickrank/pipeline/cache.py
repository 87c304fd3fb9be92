"""Running a stage unless its artifact is there and intact. This much needs no Prefect."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel

from clickrank.config import Cluster
from clickrank.io.artifact import Artifact, Summary
from clickrank.pipeline.digests import code_digest, content_digest, digest
from clickrank.pipeline.pruning import lease
from clickrank.util.memory import release_freed_memory
from clickrank.util.workdir import full_disk_explained
from clickrank.util.workers import Workers, open_workers


class StageRecord(BaseModel):
    name: str
    cached: bool
    seconds: float
    outputs: list[str]


@dataclass
class Cache:
    workdir: Path
    workers: Workers
    hold: Callable[[Artifact], None]
    records: list[StageRecord] = field(default_factory=list)

    @classmethod
    @contextmanager
    def open(cls, workdir: Path, cluster: Cluster | None = None) -> Iterator[Self]:
        with (
            full_disk_explained(workdir),
            lease(workdir / "cache") as hold,
            open_workers(cluster or Cluster()) as workers,
        ):
            yield cls(workdir, workers, hold)

    @property
    def folder(self) -> Path:
        return self.workdir / "cache"

    def content(self, url: str) -> str:
        return content_digest(url, self.folder / "digests")

    def artifact_for(self, name: str, inputs: Any) -> Artifact:
        """Where the result for these inputs is, or will be."""
        artifact = Artifact(path=self.folder / f"{name}-{digest([code_digest(), inputs])[:24]}")
        self.hold(artifact)
        return artifact

    def run(
        self, name: str, stage: Callable[..., Summary], also: Any = None, **inputs: Any
    ) -> Artifact:
        """Call `stage(folder, workers, **inputs)` unless that is done already.

        The inputs are the cache key, so a stage cannot read a setting that the key leaves out.
        `also` adds to the key, for the content of files that the inputs only name.
        """
        started = time.perf_counter()
        artifact = self.artifact_for(name, [inputs, also])

        def compute() -> None:
            artifact.write(lambda out: stage(out, self.workers, **inputs))
            release_freed_memory()

        with artifact.lock():
            sources = {key: value for key, value in inputs.items() if isinstance(value, Artifact)}
            artifact, cached = self.obtain(name, artifact, compute, sources)
        outputs = [str(output.path) for output in artifact.members or [artifact]]
        seconds = round(time.perf_counter() - started, 3)
        self.record(StageRecord(name=name, cached=cached, seconds=seconds, outputs=outputs))
        return artifact

    def obtain(
        self,
        name: str,
        artifact: Artifact,
        compute: Callable[[], None],
        sources: dict[str, Artifact],
    ) -> tuple[Artifact, bool]:
        """The artifact, and whether it was cached."""
        if not (intact := artifact.is_intact()):
            compute()
        return artifact, intact

    def record(self, record: StageRecord) -> None:
        self.records.append(record)
