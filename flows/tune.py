"""Search for better features and parameters. Run it with `python -m flows.tune`."""

if __name__ == "__main__":  # before the slow imports, so that a config error shows at once
    from flows.cli.main import run_command

    raise SystemExit(run_command("tune"))


from pathlib import Path
from typing import Any

from prefect import flow

from clickrank.evaluation.metrics import metric_name
from clickrank.io.folders import Folder
from clickrank.model.params import require_gpu
from clickrank.onboarding.simulation import demo_config
from clickrank.pipeline.order import Pipeline
from clickrank.pipeline.preflight import checked_config
from clickrank.reporting.summary import table
from clickrank.tuning.search import TOGETHER, Trial, Tuner, write_trials, write_tuned_config
from clickrank.util.errors import ClickrankError
from clickrank.util.files import open_workdir
from tasks.runs import (
    RUNS,
    alive,
    as_task,
    attach,
    full_location,
    given_or_deployed,
    in_turn,
    progress_in_ui,
    run_name,
    say,
)
from tasks.stages import PrefectCache


@flow(name="clickrank-tune", flow_run_name=run_name)
def tune(
    config: str | None = None,
    workdir: str | None = None,
    minutes: float = 10,
    output: str | None = None,
) -> dict[str, Any]:
    """Try other features and XGBoost parameters, and write a config with those that help.

    Args:
        config: Path of the TOML config. By default the deployment's, or else a simulated shop.
        workdir: Folder for the cache and the models.
        minutes: Time for the search. An interrupted search goes on where it stopped.
        output: The config to write. By default NAME.tuned.toml, beside the given one.
    """
    folder = open_workdir(given_or_deployed("workdir", workdir))
    source = Path(given_or_deployed("config", config) or demo_config(folder))
    settings = checked_config(source)
    require_gpu(settings.train.params)  # trials run here, even with a cluster
    target = Path(full_location(output or source.with_suffix(".tuned.toml")))
    if target == source:
        raise ClickrankError(f"Tuning would overwrite {source}. Choose another output.")

    with (
        alive(folder),
        progress_in_ui("tune"),
        in_turn(Folder(folder / RUNS), f"tune-{settings.name}"),
        PrefectCache.open(folder, settings.cluster) as cache,
    ):
        require_gpu(settings.train.params, cache.workers)
        pipeline = Pipeline(settings, cache)
        sources = cache.sources(pipeline.fit())
        tuner = Tuner(pipeline, _report)
        best = as_task("search", lambda: tuner.run(60 * minutes), sources)
        trials = tuner.trials
        if tuner.trial_log.replayed:
            say(f"Reused {tuner.trial_log.replayed:,} measurements from an earlier run.")
        for warning in write_tuned_config(source, settings, best, target):
            say(str(warning), "WARNING")
        write_trials(trials, listing := target.with_suffix(".trials.csv"))

        # The test queries are read only now that the choice is made.
        before = pipeline.run().evaluated
        after = pipeline.variant(checked_config(target)).run().evaluated

    kept, metric = [t.change for t in trials if t.outcome == "kept"], after.deciding_metric
    tried = sum(t.change != TOGETHER for t in trials)
    outcome = (
        f"Kept {len(kept)} of {tried} changes. On the test queries, {metric_name(metric)} is "
        f"{after.figure:.3f}; it was {before.metrics[metric]:.3f}."
    )
    rows = [[t.change, f"{t.gain:+.4f} ± {t.standard_error:.4f}", t.outcome] for t in trials]
    attach("tune", settings.name, f"**{outcome}**\n\n{table(['change', 'gain', 'outcome'], rows)}")
    say(f"\n{outcome}\n  config  {target}\n  trials  {listing}")
    metrics = {"metrics": after.metrics.as_json(), "metrics_before": before.metrics.as_json()}
    return {"config": str(target), "trials": str(listing), "kept": kept} | metrics


def _report(trial: Trial) -> None:
    say(f"  {trial.gain:+.4f} ± {trial.standard_error:.4f}  {trial.outcome:<17} {trial.change}")
