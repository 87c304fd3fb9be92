"""From logs to a published model. Run it with `python -m flows.train`."""

if __name__ == "__main__":  # before the slow imports, so that a config error shows at once
    from flows.cli.main import run_command

    raise SystemExit(run_command("train"))

from contextlib import ExitStack
from typing import Any

from filelock import Timeout
from prefect import flow
from prefect.states import Completed, State

from clickrank.model.params import require_gpu
from clickrank.model.registry import REPORT, Registry
from clickrank.monitoring.trainings import TRAINING, note_early_failure, noted
from clickrank.onboarding.simulation import demo_config, protect_real_model
from clickrank.pipeline.cache import Cache, prune_cache
from clickrank.pipeline.order import Pipeline
from clickrank.pipeline.preflight import checked_config
from clickrank.reporting.summary import run_markdown, summary
from clickrank.results.release import Release
from clickrank.results.run import Run
from clickrank.tracking.launch import log_to_mlflow
from clickrank.util.errors import ClickrankError
from clickrank.util.files import open_workdir
from tasks.runs import (
    alive,
    attach,
    emit,
    given_or_deployed,
    in_turn,
    is_scheduled,
    progress_in_ui,
    run_name,
    say,
    show_outcome,
)
from tasks.stages import PrefectCache, gate


@flow(name="clickrank-train", flow_run_name=run_name)
def train(config: str | None = None, workdir: str | None = None, promote: bool = True) -> Any:
    """Train a ranker on interaction logs, measure it, and make it current if it passes the gate.

    Args:
        config: Path of the TOML config. By default the deployment's, or else a simulated shop.
        workdir: Folder for the cache and the models.
        promote: Turn it off for a trial: the version is kept and reported, and does not go live.
    """
    folder = open_workdir(given_or_deployed("workdir", workdir))
    path = given_or_deployed("config", config) or demo_config(folder)
    try:
        settings = checked_config(path)
    except ClickrankError as error:
        if promote:
            note_early_failure(path, folder, error)
        raise
    if not promote:
        trial = settings.gate.model_copy(update={"promote": False})
        settings = settings.model_copy(update={"gate": trial})
    registry = Registry(folder, settings.name)
    with ExitStack() as stack:
        stack.enter_context(alive(folder))
        if is_scheduled():  # or they would pile up behind a run that outlasts the interval
            try:
                stack.enter_context(registry.storage.hold("scheduled", timeout=0))
            except Timeout:
                show_outcome("skipped")
                emit("run.skipped", settings.name, {})
                return Completed(message="Skipped, as the last scheduled run has not ended.")
        stack.enter_context(progress_in_ui("train"))
        stack.enter_context(in_turn(registry.storage, TRAINING))
        if settings.gate.promote:  # a trial that fails harms nothing
            stack.enter_context(noted(registry))
        registry.pull().pointer()  # a damaged one stops the run before it trains
        cache = stack.enter_context(PrefectCache.open(folder, settings.cluster))
        require_gpu(settings.train.params, cache.workers)
        pipeline = Pipeline(settings, cache)
        protect_real_model(registry, pipeline.ingest().sha256)
        run = pipeline.run()  # label, split, encode, clean, target_encode, train, evaluate
        released = gate(pipeline, cache)  # refit, publish, gate
        if settings.mlflow:
            for level, message in log_to_mlflow(settings.mlflow, registry):
                say(message, level)
        registry.prune(settings.keep.versions)
        prune_cache(cache.folder, settings.keep.cache_days)
        return _conclude(run, released, cache)


def _conclude(run: Run, released: Release, cache: Cache) -> State:
    """A refusal is no failure, since trying again would not help."""
    attach("train", run.name, run_markdown(run, released))
    say(summary(run, released))
    result = {
        "model": str(released.version.path),
        "report": str(released.version.path / REPORT),
        "metrics": run.evaluated.metrics.as_json(),
        "dropped": {
            "queries": run.fit.cleaned.dropped_queries,
            "columns": run.fit.constant_columns,
        },
        "gate": {"outcome": released.outcome} | released.decision.model_dump(),
        "stages": [record._asdict() for record in cache.records],
    }
    if released.outcome not in ("promoted", "unchanged"):
        show_outcome(released.outcome)
    return Completed(message=str(released), data=result)
