"""The search: features one at a time, and then XGBoost's parameters."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import optuna

from clickrank.io.fields import TRAIN
from clickrank.tuning.interactions import from_residuals, from_splits
from clickrank.tuning.journal import Journal
from clickrank.tuning.proposals import describe, proposals
from clickrank.tuning.validation import CrossValidation, Variant

MIN_GAIN = 0.002
CLEAR, CONFIRMED = 2.5, 2.0  # standard errors: on the first seed, and again on a second
MAX_PARAMETER_TRIALS = 60


class Trial(NamedTuple):
    change: str
    gain: float
    """In the deciding metric, on the validation folds that were run."""
    standard_error: float
    outcome: str


@dataclass
class Search:
    validation: CrossValidation
    journal: Journal
    best: Variant
    report: Callable[[Trial], None]
    trials: list[Trial] = field(default_factory=list)

    def try_features(self, until: float) -> None:
        validation, quick = self.validation, self.best._replace(quick=True)
        booster, rows, sources = validation.fit(quick, 0, 0)
        gains, split_pairs = from_splits(booster, sources)
        columns = sorted(validation.profiles.values(), key=lambda column: -gains[column.name])
        clear_pairs = from_residuals(
            rows.fold.training, booster.inplace_predict(rows.examples(0, TRAIN).matrix), columns
        )
        plan, tried = validation.plan(quick.entries), []
        for proposal in proposals(columns, validation.data.columns, plan, clear_pairs, split_pairs):
            if self.journal.seconds >= until:
                return
            new = tuple(entry for entry in proposal if entry not in quick.entries)
            taken = {*validation.data.schema.kinds, *(e.name for e in quick.entries if e.name)}
            if proposal in tried or any(entry.name in taken for entry in new):
                continue
            tried.append(proposal)
            candidate = quick._replace(entries=quick.entries + new)
            before, after = (set(map(repr, validation.plan(v.entries))) for v in (quick, candidate))
            if before != after and self._judge(describe(proposal), candidate, quick):
                quick, self.best = candidate, candidate._replace(quick=False)

    def try_parameters(self, until: float) -> None:
        """Optuna's best must then beat the noise like any other change, on seeds it never saw."""
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        sampler = optuna.samplers.TPESampler(seed=0, n_startup_trials=6)
        study, longest = optuna.create_study(direction="maximize", sampler=sampler), 0.0
        # The verdict on the best takes up to four more trials' time.
        while (
            self.journal.seconds + 5 * longest < until and len(study.trials) < MAX_PARAMETER_TRIALS
        ):
            trial = study.ask()
            params, started = _suggest(trial), self.journal.seconds
            gain, error = self._gain(self._with(params), self.best, len(self.validation.folds), 0)
            study.tell(trial, gain)
            longest = self.journal.seconds - started
            self._note(Trial(_described(params), gain, error, "explored"))
        if study.trials and study.best_value >= MIN_GAIN:
            params = _rounded(study.best_params)
            if self._judge(_described(params), self._with(params), self.best, seed=2):
                self.best = self._with(params)

    def _judge(self, change: str, candidate: Variant, incumbent: Variant, seed: int = 0) -> bool:
        n_folds = len(self.validation.folds)
        for folds in range(1, n_folds + 1):  # most proposals show on the first fold that they lose
            gain, error = self._gain(candidate, incumbent, folds, seed)
            if gain <= (folds - 1) * error / 2:
                break
        outcome = "no gain" if gain <= 0 else "within the noise"
        if folds == n_folds and gain >= max(CLEAR * error, MIN_GAIN):
            as_trained = candidate._replace(quick=False), incumbent._replace(quick=False)
            again, spread = self._gain(*as_trained, n_folds, seed + 1)
            outcome = "kept" if again >= max(CONFIRMED * spread, MIN_GAIN) else "not confirmed"
        self._note(Trial(change, gain, error, outcome))
        return outcome == "kept"

    def _gain(
        self, candidate: Variant, incumbent: Variant, folds: int, seed: int
    ) -> tuple[float, float]:
        def scores(variant: Variant, fold: int) -> np.ndarray:
            return self.journal.recall(
                (variant, fold, seed), partial(self.validation.scores, variant, fold, seed)
            )

        gains = np.concatenate([scores(candidate, f) - scores(incumbent, f) for f in range(folds)])
        return float(gains.mean()), float(gains.std(ddof=1) / np.sqrt(len(gains)))

    def _with(self, params: dict[str, Any]) -> Variant:
        return self.best._replace(params=self.best.params | params)

    def _note(self, trial: Trial) -> None:
        self.trials.append(trial)
        self.report(trial)


def _suggest(trial: optuna.Trial) -> dict[str, Any]:
    trial.suggest_int("max_depth", 2, 8)
    trial.suggest_float("min_child_weight", 0.5, 100, log=True)
    trial.suggest_float("subsample", 0.5, 1)
    trial.suggest_float("colsample_bytree", 0.2, 1)
    trial.suggest_float("lambda", 0.5, 200, log=True)
    return _rounded(trial.params)


def _rounded(params: dict[str, Any]) -> dict[str, Any]:
    return {name: round(value, 2) for name, value in params.items()}


def _described(params: dict[str, Any]) -> str:
    return f"params({', '.join(f'{name}={value}' for name, value in params.items())})"
