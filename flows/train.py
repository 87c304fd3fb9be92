"""From logs to a published model. Run it with `python -m flows.train`."""

if __name__ == "__main__":  # before the slow imports, so that a config error shows at once
    from flows.cli import run_command

    raise SystemExit(run_command("train"))

from typing import Any

from prefect import flow

from clickrank.artifact import Artifact
from clickrank.config import Config, load_config
from clickrank.demo import demo_config
from clickrank.reporting.markdown import run_markdown
from clickrank.reporting.text import labelled_lines, plan_rows, summary
from clickrank.run import Fit, Run
from clickrank.stages.encode import planned_steps
from clickrank.stages.evaluate import REPORT
from clickrank.workdir import open_workdir
from tasks import stages
from tasks.cache import Cache
from tasks.prefect_cache import PrefectCache
from tasks.progress import attach, say


@flow(name="clickrank-train")
def train(config: str | None = None, workdir: str | None = None) -> dict[str, Any]:
    """Train a ranker on interaction logs, measure it on held-out queries and publish it.

    Args:
        config: Path of the TOML config. Without one, a simulated shop is used.
        workdir: Folder for the cache and the models.
    """
    cache = PrefectCache(open_workdir(workdir))
    settings = load_config(config or demo_config(cache.workdir))

    logs = stages.ingest(cache, settings)
    labelled = stages.label(cache, settings, logs)
    split = stages.split(cache, settings, labelled)
    held_out = fit(cache, settings, labelled, split)
    evaluated = stages.evaluate(cache, settings, labelled, split, held_out)
    final = fit(cache, settings, labelled, split, held_out) if settings.train.refit else held_out
    bundle = stages.publish(cache, labelled, final.features, final.trained)

    run = Run(settings.name, labelled, split, held_out, evaluated.summary)
    outputs = {"model": str(bundle.path), "report": str(evaluated.path / REPORT)}
    attach("train", run.name, run_markdown(run))
    say(summary(run, list(outputs.items())))
    records = [record.model_dump() for record in cache.records]
    return outputs | {"metrics": run.metrics, "dropped": run.dropped, "stages": records}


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
