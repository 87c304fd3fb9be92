"""The search: collect changes that seem to help, then test them together on unseen queries."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from clickrank.config import Feature
from clickrank.pipeline.digests import source_digest
from clickrank.pipeline.order import Pipeline
from clickrank.tuning.decision import Gain
from clickrank.tuning.proposals import describe
from clickrank.tuning.screening import screened, with_features
from clickrank.tuning.trial_log import TrialLog
from clickrank.tuning.validation import CONFIRMATION, CrossValidation
from clickrank.tuning.variants import Change, Variant, setting_changes

TOGETHER = "all promising changes together"
PROMISING = "promising"
SEARCH_SHARE = 0.8  # of the time; the rest is for the confirmation
_TRIALS_PER_SCREENING = 10


class Trial(NamedTuple):
    change: str
    gain: float
    """In the deciding metric, over the changes that were promising before it."""
    standard_error: float
    outcome: str


class Tuner:
    def __init__(self, pipeline: Pipeline, report: Callable[[Trial], None] = lambda _: None):
        config = pipeline.config
        key = [
            pipeline.target_encode(),
            config.train,
            config.split,
            source_digest(Path(__file__).parent),
        ]
        self.trial_log = TrialLog(pipeline.cache.artifact_for("tuning", "evaluation", key).path)
        self.validation, self.trials = CrossValidation(pipeline), list[Trial]()
        self._start = self._best = self._screened = Variant.of(config)
        self._report = report

    def run(self, seconds: float = math.inf, max_trials: int | None = None) -> Variant:
        """The config's own variant, unless a better one is confirmed."""
        for change, candidate in islice(self._changes(), max_trials):
            self._try(change, candidate)
            if self.trial_log.seconds >= SEARCH_SHARE * seconds:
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
            kinds = [self._features(), setting_changes(self._best)]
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
            measure = partial(self.validation.scores, variant)
            return np.concatenate(
                [
                    self.trial_log.recall((variant, f, seed), partial(measure, f, seed))
                    for f in folds
                ]
            )

        return Gain.of(np.mean([scores(candidate, s) - scores(incumbent, s) for s in seeds], 0))

    def _note(self, change: str, gain: Gain, outcome: str) -> None:
        self.trials.append(Trial(change, gain.mean, gain.standard_error, outcome))
        self._report(self.trials[-1])
