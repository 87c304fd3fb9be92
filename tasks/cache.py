"""Running a stage as a Prefect task whose result is reused while its artifact is intact."""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from prefect import task
from prefect.runtime import flow_run
from pydantic import BaseModel

from clickrank.artifact import Artifact, Summary
from clickrank.workers import Workers
from tasks.digests import code_digest, content_digest, digest
from tasks.progress import say

RETRY_DELAYS = [2.0, 10.0]
task_runs_started: Counter[str] = Counter()
"""Per flow run, so that a temporary server can be kept until it has recorded them all."""


class StageRecord(BaseModel):
    name: str
    cached: bool
    seconds: float
    outputs: list[str]


@dataclass
class Cache:
    workdir: Path
    workers: Workers
    records: list[StageRecord] = field(default_factory=list)

    @property
    def folder(self) -> Path:
        return self.workdir / "cache"

    def content(self, url: str) -> str:
        return content_digest(url, self.folder / "digests")

    def place(self, name: str, inputs: Any) -> Artifact:
        """Where the result for these inputs is, or will be."""
        self.folder.mkdir(parents=True, exist_ok=True)
        return Artifact(path=self.folder / f"{name}-{digest([code_digest(), inputs])[:24]}")

    def run(
        self, name: str, stage: Callable[..., Summary], also: Any = None, **inputs: Any
    ) -> Artifact:
        """Call `stage(folder, workers, **inputs)` unless that is done already.

        The inputs are the cache key, so a stage cannot read a setting that the key leaves out.
        `also` adds to the key, for the content of files that the inputs only name.
        """
        started = time.perf_counter()
        artifact = self.place(name, [inputs, also])

        def compute(**_: Any) -> Artifact:  # Prefect draws its graph from these arguments
            return artifact.write(lambda out: stage(out, self.workers, **inputs))

        with artifact.lock():
            task_runs_started[flow_run.id] += 1
            result = self.folder / "results" / artifact.path.name
            state = task(
                compute,
                name=name,
                task_run_name=name,
                description=stage.__doc__,
                cache_key_fn=lambda *_: artifact.path.name,
                refresh_cache=not (artifact.is_intact() and _names(result, artifact)),
                result_storage=result.parent,
                result_serializer="json",
                retries=len(RETRY_DELAYS),
                retry_delay_seconds=RETRY_DELAYS,
                retry_condition_fn=lambda _task, _run, state: _may_pass(state.data),
            )(return_state=True, **{k: v for k, v in inputs.items() if isinstance(v, Artifact)})
        produced: Artifact = state.result()
        record = StageRecord(
            name=name,
            cached=state.name == "Cached",
            seconds=round(time.perf_counter() - started, 3),
            outputs=[str(a.path) for a in produced.members or [produced]],
        )
        self.records.append(record)
        say(f"{name:<20} {'cached' if record.cached else f'{record.seconds:.1f} s'}")
        return produced


def _names(result: Path, artifact: Artifact) -> bool:
    """Whether Prefect's record is whole and still points here; a workdir can be moved."""
    text = result.read_text(errors="replace") if result.is_file() else ""
    return text.endswith("}") and str(artifact.path) in text


def _may_pass(error: Any) -> bool:
    """A dropped connection may mend itself. A missing file, a full disk or bad data will not."""
    return isinstance(error, ConnectionError | TimeoutError | InterruptedError | BlockingIOError)
