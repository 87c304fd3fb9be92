"""The search as a Prefect task."""

from prefect import task
from prefect.cache_policies import NO_CACHE

from clickrank.pipeline.order import Pipeline
from clickrank.tuning.search import Trial, Tuner
from clickrank.tuning.variants import Variant
from tasks.prefect_cache import PrefectCache
from tasks.progress import count_task_run, say


def search(pipeline: Pipeline, cache: PrefectCache, seconds: float) -> tuple[Variant, list[Trial]]:
    @task(name="search", task_run_name="search", cache_policy=NO_CACHE)  # it has its trial log
    def run(sources: object) -> tuple[Variant, list[Trial]]:
        found = Tuner(pipeline, _report)
        best = found.run(seconds)
        if found.trial_log.replayed:
            say(f"Reused {found.trial_log.replayed:,} measurements from an earlier run.")
        return best, found.trials

    given = pipeline.fit()
    count_task_run()
    return run(cache.sources(given))


def _report(trial: Trial) -> None:
    say(f"  {trial.gain:+.4f} ± {trial.standard_error:.4f}  {trial.outcome:<17} {trial.change}")
