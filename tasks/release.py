"""The gate as a Prefect task, with events that automations can act on."""

from importlib.metadata import version

from prefect import task
from prefect.cache_policies import NO_CACHE
from prefect.events import emit_event

from clickrank.config import Config
from clickrank.gate.release import Release, release
from clickrank.io.artifact import Artifact
from clickrank.model.registry import Registry
from clickrank.pipeline.digests import code_digest, library_versions
from clickrank.pipeline.stages.evaluate import REPORT
from clickrank.results.run import Run
from tasks.progress import count_task_run


def gate(
    registry: Registry,
    config: Config,
    run: Run,
    logs: Artifact,
    evaluated: Artifact,
    bundle: Artifact,
) -> Release:
    @task(name="gate", task_run_name="gate", cache_policy=NO_CACHE)
    def through_gate(**_: Artifact) -> Release:
        versions = {"clickrank": version("clickrank"), "code": code_digest()} | library_versions()
        origin = {"data": logs.summary["sha256"], "versions": versions}
        return release(registry, config, run, bundle, evaluated.path / REPORT, origin)

    count_task_run()
    released = through_gate(evaluated=evaluated, bundle=bundle)
    changed = released.outcome != "unchanged" and released.decision.changes
    for event in [f"model.{released.outcome}", *(["data.changed"] if changed else [])]:
        emit_event(
            f"clickrank.{event}",
            {
                "prefect.resource.id": f"clickrank.model.{run.name}",
                "prefect.resource.name": run.name,
            },
            payload={"version": str(released.version)} | released.decision.model_dump(),
        )
    return released
