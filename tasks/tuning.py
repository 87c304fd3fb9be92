"""The search as a Prefect task."""

from pathlib import Path

from prefect import task
from prefect.cache_policies import NO_CACHE

from clickrank import tuning
from clickrank.pipeline.digests import source_digest
from clickrank.pipeline.order import Pipeline
from clickrank.tuning.journal import Journal
from clickrank.tuning.search import Search, Trial
from clickrank.tuning.validation import CrossValidation, Variant
from tasks.prefect_cache import PrefectCache
from tasks.progress import count_task_run, say

FEATURE_SHARE = 0.65  # of the time; parameters get the rest, and what features leave


def search(pipeline: Pipeline, cache: PrefectCache, seconds: float) -> tuple[Variant, list[Trial]]:
    config, given = pipeline.config, pipeline.fit

    @task(name="search", task_run_name="search", cache_policy=NO_CACHE)  # it has its journal
    def run(sources: object) -> tuple[Variant, list[Trial]]:
        validation = CrossValidation(
            pipeline.labelled.dataset(pipeline.split, activity=pipeline.activity),
            given.features,
            config,
        )
        key = [given.trained, config.split, source_digest(Path(tuning.__file__).parent)]
        journal = Journal(cache.artifact_for("tuning", "evaluation", key).path)
        start = Variant(tuple(config.features), config.train.params)
        found = Search(validation, journal, start, _report)
        found.try_features(FEATURE_SHARE * seconds)
        found.try_parameters(seconds)
        if journal.replayed:
            say(f"Reused {journal.replayed:,} measurements from an earlier run.")
        return found.best, found.trials

    count_task_run()
    return run(cache.sources(given))


def _report(trial: Trial) -> None:
    say(f"  {trial.gain:+.4f} ± {trial.standard_error:.4f}  {trial.outcome:<17} {trial.change}")
