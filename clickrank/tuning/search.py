"""The search: collect changes that seem to help, then test them together on unseen queries."""

import csv
import hashlib
import math
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
import tomlkit
from scipy import stats

from clickrank.config import Config, Feature
from clickrank.config.database_url import without_credentials
from clickrank.config.loading import config_text
from clickrank.pipeline.order import Pipeline
from clickrank.tuning.proposals import Change, Variant, describe, setting_changes
from clickrank.tuning.signals import screened, with_features
from clickrank.tuning.validation import CONFIRMATION, CrossValidation
from clickrank.util.files import replacing, write_text
from clickrank.util.notices import Notice
from clickrank.util.progress import counting
from encoders.registry import read_state, write_state

ERROR_RATE = 0.025
MIN_GAIN = 0.001
T = TypeVar("T")
TOGETHER = "all promising changes together"
PROMISING = "promising"
SEARCH_SHARE = 0.8  # of the time; the rest is for the confirmation
_TRIALS_PER_SCREENING = 10


class Gain(NamedTuple):
    """In the deciding metric, from each query's difference between two models."""

    mean: float
    standard_error: float
    queries: int

    @classmethod
    def of(cls, differences: np.ndarray) -> Self:
        return cls(float(differences.mean()), float(stats.sem(differences)), len(differences))

    def exceeds(self, standard_errors: float) -> bool:
        return self.mean > standard_errors * self.standard_error

    @property
    def is_significant(self) -> bool:
        """A one-sided paired t-test. The search is lenient, since this strict test follows it."""
        return self.mean >= MIN_GAIN and self.exceeds(stats.t.isf(ERROR_RATE, self.queries - 1))


class TrialLog:
    """Results on disk. Tuning is deterministic, so a rerun replays them and then resumes."""

    def __init__(self, folder: Path):
        self.folder = folder
        self.seconds = 0.0
        """The trials' original run time, so that a replay uses up the same time budget."""
        self.replayed = 0
        self._known: dict[str, Any] = {}

    def recall(self, what: object, measure: Callable[[], T]) -> T:
        key = hashlib.sha256(repr(what).encode()).hexdigest()[:24]
        if key not in self._known:
            if (path := self.folder / f"{key}.npz").exists():
                record = read_state(path)
                self.replayed += 1
            else:
                started = time.perf_counter()
                record = {"values": measure(), "seconds": time.perf_counter() - started}
                with replacing(path) as temporary:
                    write_state(temporary, record)
            self._known[key] = record["values"]
            self.seconds += record["seconds"]
        return self._known[key]


class Trial(NamedTuple):
    change: str
    gain: float
    """In the deciding metric, over the changes that were promising before it."""
    standard_error: float
    outcome: str


class Tuner:
    def __init__(self, pipeline: Pipeline, report: Callable[[Trial], None] = lambda _: None):
        config = pipeline.config
        key = [pipeline.target_encode(), config.train, config.split, config.objective]
        self.trial_log = TrialLog(pipeline.cache.artifact_for("tuning", Tuner, key).path)
        self.validation, self.trials = CrossValidation(pipeline), list[Trial]()
        self._start = self._best = self._screened = Variant.of(config)
        self._report = report

    def run(self, seconds: float = math.inf, max_trials: int | None = None) -> Variant:
        """The config's own variant, unless a better one is confirmed."""
        budget = SEARCH_SHARE * seconds
        with counting("seconds", budget if budget < math.inf else None, is_bound=True) as count:
            for change, candidate in islice(self._changes(), max_trials):
                self._try(change, candidate)
                count.done = self.trial_log.seconds
                if self.trial_log.seconds >= budget:
                    break
        confirmed = self._best != self._start and self._confirm()
        verdict = "kept" if confirmed else "not confirmed"
        self.trials = [
            t._replace(outcome=verdict) if t.outcome == PROMISING else t for t in self.trials
        ]
        return self._best if confirmed else self._start

    def _changes(self) -> Iterator[Change]:
        """Each is a change to the best variant so far. Features and settings take turns."""
        screened_at = 0
        while True:
            tried = {trial.change for trial in self.trials}
            kinds = [self._features(), setting_changes(self._best, self.validation.is_large)]
            turns = chain(*(kinds[::-1] if len(self.trials) % 2 else kinds))
            waiting = next((change for change in turns if change[0] not in tried), None)
            if waiting:
                yield waiting
            elif self._screened == self._best:
                return
            if not waiting or len(self.trials) >= screened_at + _TRIALS_PER_SCREENING:
                self._screened, screened_at = self._best, len(self.trials)

    def _features(self) -> Iterator[Change]:
        screen = partial(screened, self.validation, self._screened)
        for entries in self.trial_log.recall(("screening", self._screened), screen):
            proposal = tuple(Feature(**entry) for entry in entries)
            candidate = with_features(self._best, proposal)
            names = [entry.name for entry in candidate.entries if entry.name]
            if candidate != self._best and len(set(names)) == len(names):
                yield describe(proposal), candidate

    def _try(self, change: str, candidate: Variant) -> None:
        folds = self.validation.search_folds
        for end in range(1, len(folds) + 1):  # most changes show on the first fold that they lose
            if not (gain := self._gain(candidate, self._best, folds[:end], [0])).exceeds(0):
                break
        if promising := gain.exceeds(0.5):  # a second seed averages out some of training's luck
            gain = self._gain(candidate, self._best, folds, [0, 1])
            promising = gain.exceeds(1)
        self._best = candidate if promising else self._best
        unclear = "within the noise" if gain.exceeds(0) else "no gain"
        self._note(change, gain, PROMISING if promising else unclear)

    def _confirm(self) -> bool:
        """The only test that keeps anything, so trying more changes cannot make it err more."""
        gain = self._gain(self._best, self._start, [CONFIRMATION], [0])
        self._note(TOGETHER, gain, "confirmed" if gain.is_significant else "not confirmed")
        return gain.is_significant

    def _gain(
        self, candidate: Variant, incumbent: Variant, folds: Sequence[int], seeds: Sequence[int]
    ) -> Gain:
        def scores(variant: Variant, seed: int) -> np.ndarray:
            recall, measure = self.trial_log.recall, self.validation.scores
            parts = [recall((variant, f, seed), partial(measure, variant, f, seed)) for f in folds]
            return np.concatenate(parts)

        return Gain.of(np.mean([scores(candidate, s) - scores(incumbent, s) for s in seeds], 0))

    def _note(self, change: str, gain: Gain, outcome: str) -> None:
        self.trials.append(Trial(change, gain.mean, gain.standard_error, outcome))
        self._report(self.trials[-1])


def write_tuned_config(source: Path, config: Config, best: Variant, output: Path) -> list[Notice]:
    """The source with its comments, and with what was found added. Returns warnings."""
    document = tomlkit.parse(config_text(source))
    moved = output.parent != source.parent
    if moved:  # relative paths would point elsewhere from there
        paths = {"interactions", "by_event", "items", "users"}
        if config.activity and config.activity.events:
            activity = config.activity.model_dump(exclude_defaults=True)
            document["activity"]["events"] = activity["events"]
        document["data"].update(config.data.model_dump(include=paths, exclude_defaults=True))
    if best.params != config.train.params:
        params = tomlkit.inline_table()
        params.update(best.params)
        document.setdefault("train", {})["params"] = params
    if best.rounds != config.train.rounds:
        document.setdefault("train", {})["rounds"] = best.rounds
    if config.activity and list(best.half_lives) != config.activity.half_lives:
        document["activity"]["half_lives"] = list(best.half_lives)
    entries = [entry.model_dump(exclude_defaults=True) for entry in best.entries]
    if entries and (moved or len(entries) > len(config.features)):
        given = document.pop("features", [])
        document["features"] = entries if moved else [*given, *entries[len(given) :]]
    warnings = []
    uri = config.mlflow.tracking_uri if config.mlflow else None
    if uri and without_credentials(uri) != uri:
        document["mlflow"]["tracking_uri"] = without_credentials(uri)
        sentence = (
            f"{output.name} has mlflow.tracking_uri without its credentials. Give them in the "
            "environment, as in MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD."
        )
        warnings.append(Notice("credentials", sentence))
    write_text(output, tomlkit.dumps(document))
    return warnings


def write_trials(trials: Sequence[Trial], path: Path) -> None:
    rows = [(t.change, round(t.gain, 5), round(t.standard_error, 5), t.outcome) for t in trials]
    with replacing(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([Trial._fields, *rows])
