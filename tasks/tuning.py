"""The search as a Prefect task."""

from dataclasses import replace

from prefect import task
from prefect.cache_policies import NO_CACHE

from clickrank.config import Config
from clickrank.data.dataset import Dataset
from clickrank.io.artifact import Artifact
from clickrank.pipeline.cache import Cache
from clickrank.results.run import Fit
from clickrank.tuning.journal import Journal
from clickrank.tuning.search import Search, Trial
from clickrank.tuning.validation import CrossValidation, Variant
from tasks.progress import count_task_run, say

FEATURE_SHARE = 0.65  # of the time; parameters get the rest, and what features leave


def search(
    cache: Cache, config: Config, labelled: Artifact, split: Artifact, given: Fit, seconds: float
) -> tuple[Variant, list[Trial]]:
    @task(name="search", task_run_name="search", cache_policy=NO_CACHE)  # it has its journal
    def run(**_: Artifact) -> tuple[Variant, list[Trial]]:
        attention = given.attention if given.features.summary["corrected"] else None
        validation = CrossValidation(
            replace(Dataset.open(labelled, split), attention=attention), config
        )
        journal = Journal(cache.artifact_for("tuning", [given.trained, config.split]).path)
        found = Search(
            validation, journal, Variant(tuple(config.features), config.train.params), _report
        )
        found.try_features(FEATURE_SHARE * seconds)
        found.try_parameters(seconds)
        if journal.replayed:
            say(f"Reused {journal.replayed:,} measurements from an earlier run.")
        return found.best, found.trials

    count_task_run()
    return run(trained=given.trained)


def _report(trial: Trial) -> None:
    say(f"  {trial.gain:+.4f} ± {trial.standard_error:.4f}  {trial.outcome:<17} {trial.change}")
