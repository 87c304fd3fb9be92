"""The stages and the gate as Prefect tasks. A reused stage shows as Cached."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from prefect import task
from pydantic import BaseModel

from clickrank.data.dataset import Dataset
from clickrank.io.artifact import Artifact
from clickrank.pipeline.cache import Cache, StageRecord
from clickrank.pipeline.order import Pipeline
from clickrank.pipeline.release import release
from clickrank.results.fit import Fit
from clickrank.results.release import Release
from tasks.runs import as_task, count_task_run, emit, say

RETRY_DELAYS = [2.0, 10.0]


class Reference(BaseModel):
    """What a task returns. Prefect draws its graph from the tasks that take one as an argument."""

    path: Path


@dataclass
class PrefectCache(Cache):
    references: dict[Path, Reference] = field(default_factory=dict)

    def sources(self, *inputs: Any) -> list[Reference]:
        """Of the artifacts among a stage's arguments."""
        artifacts = []
        for value in inputs:
            if isinstance(value, Dataset):
                artifacts += [value.labelled, value.split, value.activity, value.evidence]
            else:
                artifacts.append(value.trained if isinstance(value, Fit) else value)
        return [self.references[a.path] for a in artifacts if isinstance(a, Artifact)]

    def obtain(
        self, name: str, artifact: Artifact, compute: Callable[[], None], inputs: Sequence[Any]
    ) -> bool:
        intact, result = artifact.is_intact(), self.folder / "results" / artifact.path.name

        def stage(sources: list[Reference]) -> Reference:
            if not intact:
                compute()
            return Reference(path=artifact.path)

        count_task_run()
        state = task(
            name=name,
            task_run_name=name,
            cache_key_fn=lambda *_: artifact.path.name,
            refresh_cache=not (intact and _points_to(result, artifact)),
            result_storage=result.parent,
            result_serializer="json",
            retries=len(RETRY_DELAYS),
            retry_delay_seconds=RETRY_DELAYS,
            retry_condition_fn=lambda _task, _run, state: is_retryable(state.data),
        )(stage)(self.sources(*inputs), return_state=True)
        self.references[artifact.path] = state.result()
        return state.name == "Cached"

    def record(self, record: StageRecord) -> None:
        super().record(record)
        say(f"{record.name:<20} {'cached' if record.cached else f'{record.seconds:.1f} s'}")


def _points_to(result: Path, artifact: Artifact) -> bool:
    """Whether Prefect's record is whole and still points here; a workdir can be moved."""
    text = result.read_text(errors="replace") if result.is_file() else ""
    return text.endswith("}") and str(artifact.path) in text


def is_retryable(error: Any) -> bool:
    """Connection faults are often transient. A missing file, a full disk and bad data are not."""
    return isinstance(error, ConnectionError | TimeoutError | InterruptedError | BlockingIOError)


def gate(pipeline: Pipeline, cache: PrefectCache) -> Release:
    """With events that automations can act on."""
    sources = cache.sources(pipeline.run().evaluated, pipeline.publish())
    released = as_task("gate", partial(release, pipeline), sources)
    payload = {"version": str(released.version)} | released.decision.model_dump()
    emit(f"model.{released.outcome}", pipeline.config.name, payload)
    if released.outcome != "unchanged" and released.decision.changes:
        emit("data.changed", pipeline.config.name, payload)
    return released
