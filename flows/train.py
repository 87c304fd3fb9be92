"""From logs to a published model. Run it with `python -m flows.train`."""

if __name__ == "__main__":  # before the slow imports, so that a config error shows at once
    from flows.cli.main import run_command

    raise SystemExit(run_command("train"))

from typing import Any

from prefect import flow
from prefect.states import Completed, State

from clickrank.config import Config, load_config
from clickrank.gate.release import REPORT, Release
from clickrank.io.artifact import Artifact
from clickrank.model.registry import Registry
from clickrank.onboarding.demo import demo_config
from clickrank.pipeline import order as stages
from clickrank.pipeline.cache import Cache
from clickrank.pipeline.pruning import prune_cache
from clickrank.pipeline.stages.encode import planned_steps
from clickrank.reporting.markdown import run_markdown
from clickrank.reporting.summary import summary
from clickrank.reporting.text import labelled_lines, plan_rows
from clickrank.results.run import Fit, Run
from clickrank.util.workdir import open_workdir
from tasks.prefect_cache import PrefectCache
from tasks.progress import attach, run_name, say
from tasks.release import gate


@flow(name="clickrank-train", flow_run_name=run_name)
def train(config: str | None = None, workdir: str | None = None) -> Any:
    """Train a ranker on interaction logs, measure it, and make it current if it passes the gate.

    Args:
        config: Path of the TOML config. Without one, a simulated shop is used.
        workdir: Folder for the cache and the models.
    """
    folder = open_workdir(workdir)
    settings = load_config(config or demo_config(folder))
    registry = Registry(folder, settings.name)
    with PrefectCache.open(folder, settings.cluster) as cache, registry.lock("training"):
        logs = stages.ingest(cache, settings)
        labelled = stages.label(cache, settings, logs)
        split = stages.split(cache, settings, labelled)
        held_out = fit(cache, settings, labelled, split)
        evaluated = stages.evaluate(cache, settings, labelled, split, held_out)
        final = (
            fit(cache, settings, labelled, split, held_out) if settings.train.refit else held_out
        )
        bundle = stages.publish(cache, labelled, final.features, final.trained)

        run = Run(settings.name, labelled, split, held_out, evaluated.summary)
        released = gate(registry, settings, run, logs, evaluated, bundle)
        registry.prune(settings.keep.versions)
        prune_cache(cache.folder, settings.keep.cache_days)
        return _conclude(run, released, cache)


def fit(
    cache: Cache, config: Config, labelled: Artifact, split: Artifact, like: Fit | None = None
) -> Fit:
    """On the training queries; or, to refit a model `like` an earlier one, on all of them."""
    refit = like is not None
    encoded = stages.encode(cache, config, labelled, split, refit)
    if not refit:
        say(labelled_lines(plan_rows(planned_steps(encoded), encoded.summary["unused"])))
    cleaned = stages.clean(cache, labelled, split, encoded, refit)
    features = stages.target_encode(cache, config, labelled, split, encoded, cleaned, refit)
    trained = stages.train(cache, config, features, like.trained if like else None)
    return Fit(encoded, cleaned, features, trained)


def _conclude(run: Run, released: Release, cache: Cache) -> State:
    """A refusal is no failure, since trying again would not help. It shows in the state's name."""
    attach("train", run.name, run_markdown(run, released))
    say(summary(run, released))
    result = {
        "model": str(released.version.path),
        "report": str(released.version.path / REPORT),
        "metrics": run.metrics,
        "dropped": run.dropped,
        "gate": {"outcome": released.outcome} | released.decision.model_dump(),
        "stages": [record.model_dump() for record in cache.records],
    }
    name = "Refused" if released.outcome == "refused" else "Completed"
    return Completed(name=name, message=str(released), data=result)
