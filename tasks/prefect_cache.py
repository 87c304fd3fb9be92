"""The cache as a flow uses it: each stage is a Prefect task, and a reused one shows as Cached."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from prefect import task

from clickrank.io.artifact import Artifact
from clickrank.pipeline.cache import Cache, StageRecord
from tasks.progress import count_task_run, say

RETRY_DELAYS = [2.0, 10.0]


class PrefectCache(Cache):
    def obtain(
        self,
        name: str,
        artifact: Artifact,
        compute: Callable[[], None],
        sources: dict[str, Artifact],
    ) -> tuple[Artifact, bool]:
        intact, result = artifact.is_intact(), self.folder / "results" / artifact.path.name

        def stage(**_: Artifact) -> Artifact:  # Prefect draws its graph from these arguments
            if not intact:
                compute()
            return artifact

        count_task_run()
        state = task(
            name=name,
            task_run_name=name,
            cache_key_fn=lambda *_: artifact.path.name,
            refresh_cache=not (intact and _names(result, artifact)),
            result_storage=result.parent,
            result_serializer="json",
            retries=len(RETRY_DELAYS),
            retry_delay_seconds=RETRY_DELAYS,
            retry_condition_fn=lambda _task, _run, state: is_retryable(state.data),
        )(stage)(return_state=True, **sources)
        return state.result(), state.name == "Cached"

    def record(self, record: StageRecord) -> None:
        super().record(record)
        say(f"{record.name:<20} {'cached' if record.cached else f'{record.seconds:.1f} s'}")


def _names(result: Path, artifact: Artifact) -> bool:
    """Whether Prefect's record is whole and still points here; a workdir can be moved."""
    text = result.read_text(errors="replace") if result.is_file() else ""
    return text.endswith("}") and str(artifact.path) in text


def is_retryable(error: Any) -> bool:
    """A dropped connection may mend itself. A missing file, a full disk or bad data will not."""
    return isinstance(error, ConnectionError | TimeoutError | InterruptedError | BlockingIOError)
