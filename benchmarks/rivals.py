"""LightGBM's and CatBoost's rankers: stopped early, tuned on validation lists, and refitted."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import catboost
import lightgbm
import numpy as np
import optuna
import pandas as pd

from benchmarks.problem import Problem, Table, Tables
from clickrank.evaluation.metrics import NDCG, WEIGHTED, measure, normalised

MAX_ROUNDS, PATIENCE = 1_000, 50
Scorer = Callable[[pd.DataFrame], np.ndarray]
Params = dict[str, Any]


class Attempt(NamedTuple):
    score: float
    params: Params
    """With the rounds at which it stopped."""
    cut_short: bool = False
    """Whether the bound on its time ended it, before early stopping did."""


def validation_score(table: Table, scores: np.ndarray) -> float:
    """Raw clicks would reward copying the old ranker, so they are weighted by position.

    Only the simulated shop has positions, and the weights are its true attention.
    """
    attention = None if table.positions is None else 1 / table.positions
    found = normalised([measure(table.queries, table.grades, scores, attention)])
    return float(found[NDCG if attention is None else WEIGHTED].mean())


@dataclass
class Rival:
    tables: Tables
    seed: int = 0
    threads: int = 0
    """0 for all cores."""
    fit_seconds: float = math.inf
    texts: Sequence[str] = ()

    def attempt(self, params: Params) -> Attempt:
        """Fits on the training lists, and stops early on the validation lists."""
        raise NotImplementedError

    def refit(self, params: Params) -> Scorer:
        raise NotImplementedError

    def propose(self, trial: optuna.Trial) -> None:
        raise NotImplementedError

    def tune(self, seconds: float) -> list[Attempt]:
        """An attempt that has begun in time is finished."""
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        sampler = optuna.samplers.TPESampler(seed=self.seed, n_startup_trials=5)
        study = optuna.create_study(direction="maximize", sampler=sampler)
        study.enqueue_trial(self.first_proposal())
        attempts, deadline = [], time.monotonic() + seconds
        while time.monotonic() < deadline:
            self.propose(trial := study.ask())
            attempts.append(self.attempt(trial.params))
            study.tell(trial, attempts[-1].score)
        return attempts

    def first_proposal(self) -> Params:
        """The usual first thing to try, since a short search may get no further."""
        raise NotImplementedError


class LightGBM(Rival):
    """LambdaRank, with its own position correction where there are positions."""

    MAX_LEVELS = 50

    def attempt(self, params: Params) -> Attempt:
        check, (training, validation) = self.tables.validation, self._datasets
        model = lightgbm.Booster(self._fixed | params, training)
        model.add_valid(validation, "validation")

        def metric(scores: np.ndarray, _: Any) -> tuple[str, float, bool]:
            return "score", validation_score(check, scores), True

        curve, deadline = [], time.monotonic() + self.fit_seconds
        for done in range(params.get("num_iterations", MAX_ROUNDS)):
            model.update()
            curve.append(model.eval_valid(metric)[0][2])
            if (is_late := time.monotonic() > deadline) or done - np.argmax(curve) >= PATIENCE:
                break
        return Attempt(max(curve), params | {"num_iterations": int(np.argmax(curve)) + 1}, is_late)

    def refit(self, params: Params) -> Scorer:
        model = lightgbm.train(self._fixed | params, self._dataset(self.tables.everything))
        return lambda rows: np.asarray(model.predict(self._usable(self.tables.features_of(rows))))

    def propose(self, trial: optuna.Trial) -> None:
        trial.suggest_float("learning_rate", 0.02, 0.2, log=True)
        trial.suggest_int("num_leaves", 4, 128, log=True)
        trial.suggest_int("min_data_in_leaf", 10, 1_000, log=True)
        trial.suggest_float("feature_fraction", 0.3, 1)
        trial.suggest_float("lambda_l2", 0.01, 100, log=True)

    def first_proposal(self) -> Params:
        smaller = {"num_leaves": 12, "min_data_in_leaf": 100, "feature_fraction": 0.7}
        return smaller | {"learning_rate": 0.05, "lambda_l2": 1}

    @property
    def _fixed(self) -> Params:
        run = {"seed": self.seed, "num_threads": self.threads, "verbose": -1}
        # Without the filter, attempts with any leaf size can share one binned table.
        return run | {"objective": "lambdarank", "metric": "None", "feature_pre_filter": False}

    @cached_property
    def _datasets(self) -> tuple[lightgbm.Dataset, lightgbm.Dataset]:
        training = self._dataset(self.tables.training)
        return training, self._dataset(self.tables.validation._replace(positions=None), training)

    def _dataset(self, table: Table, reference: Any = None) -> lightgbm.Dataset:
        return lightgbm.Dataset(
            self._usable(table.features),
            table.grades,
            reference,
            group=np.bincount(table.queries),
            position=table.positions,
            init_score=table.offsets,
            params=self._fixed,
        ).construct()

    def _usable(self, features: Any) -> Any:
        """Its splits on many levels overfit, so target encodings, if any, stand in for those."""
        if not isinstance(features, pd.DataFrame):
            return features
        training = self.tables.training.features
        levels = training.select_dtypes("category").nunique()
        encoded = training.columns.str.startswith("mean grade").any()
        many = levels.index[(levels > self.MAX_LEVELS) & encoded]
        return features.drop(columns=[*self.texts, *many])


class CatBoost(Rival):
    """With its own category and text features, beside the hand-built ones.

    It has no position correction, so position is a feature, and is 1 for every scored row.
    """

    DEFAULT_RATE, MAX_RATE, TIMED_ROUNDS = 0.03, 0.3, 4

    def attempt(self, params: Params) -> Attempt:
        check, params = self.tables.validation, self._within_bound(params)
        training, validation = self._pools
        patience = max(10, round(PATIENCE * 0.1 / max(params["learning_rate"], 0.1)))
        model = self._model(params)
        model.fit(training, eval_set=validation, early_stopping_rounds=patience)
        score = validation_score(check, model.predict(self._pool_to_score(check.features)))
        cut_short = params["iterations"] < min(model.tree_count_ + patience, MAX_ROUNDS)
        return Attempt(score, params | {"iterations": model.tree_count_}, cut_short)

    def refit(self, params: Params) -> Scorer:
        model = self._model(params).fit(self._pool(self.tables.everything))
        return lambda rows: model.predict(self._pool_to_score(self.tables.features_of(rows)))

    def propose(self, trial: optuna.Trial) -> None:
        trial.suggest_categorical("loss_function", ["YetiRank", "QueryRMSE", "QuerySoftMax"])
        trial.suggest_float("learning_rate", 0.03, 0.2, log=True)
        trial.suggest_int("depth", 3, 8)
        trial.suggest_float("l2_leaf_reg", 1, 30, log=True)
        trial.suggest_int("max_ctr_complexity", 1, 4)

    def first_proposal(self) -> Params:
        cheaper = {"loss_function": "QueryRMSE", "max_ctr_complexity": 1}
        return cheaper | {"learning_rate": 0.1, "depth": 6, "l2_leaf_reg": 3}

    def _within_bound(self, params: Params) -> Params:
        """If its rounds would take too long, fewer of them, at a rate that is as much higher."""
        rate, rounds = params.get("learning_rate", self.DEFAULT_RATE), MAX_ROUNDS
        if math.isfinite(self.fit_seconds):
            clock, timed = _Clock(), params | {"iterations": self.TIMED_ROUNDS}
            self._model(timed).fit(self._pools[0], callbacks=[clock])
            rounds = int(np.clip(self.fit_seconds / np.diff(clock.times).mean(), 10, MAX_ROUNDS))
        rate = min(max(rate, self.DEFAULT_RATE * MAX_ROUNDS / rounds), self.MAX_RATE)
        return params | {"iterations": rounds, "learning_rate": rate}

    def _model(self, params: Params) -> catboost.CatBoostRanker:
        # 4 is its default, but below 200 rounds it would silently stop combining categories.
        fixed = {"max_ctr_complexity": 4, "eval_metric": "NDCG:top=10;type=Exp"}
        run = {"random_seed": self.seed, "thread_count": self.threads or -1, "verbose": False}
        return catboost.CatBoostRanker(**fixed | run | params, allow_writing_files=False)

    @cached_property
    def _pools(self) -> tuple[catboost.Pool, catboost.Pool]:
        return self._pool(self.tables.training), self._pool(self.tables.validation)

    def _pool(self, table: Table) -> catboost.Pool:
        return self._of(table.features, table.positions, label=table.grades, group_id=table.queries)

    def _pool_to_score(self, features: pd.DataFrame) -> catboost.Pool:
        return self._of(features, None if self.tables.training.positions is None else 1)

    def _of(self, features: pd.DataFrame, positions: Any, **labels: Any) -> catboost.Pool:
        return catboost.Pool(
            features if positions is None else features.assign(position=positions),
            cat_features=list(features.select_dtypes("category")),
            text_features=list(self.texts) or None,
            thread_count=self.threads or -1,
            **labels,
        )


class _Clock:
    """A CatBoost callback that notes when each round ends."""

    def __init__(self) -> None:
        self.times: list[float] = []

    def after_iteration(self, _: Any) -> bool:
        self.times.append(time.monotonic())
        return True


LIBRARIES: dict[str, type[Rival]] = {"LightGBM": LightGBM, "CatBoost": CatBoost}


def rival(library: str, problem: Problem, seed: int, starts: Sequence[Params] = ()) -> Scorer:
    """The best of some settings, refitted."""
    ranker = LIBRARIES[library](problem.tables, seed, texts=problem.texts)
    return ranker.refit(max(map(ranker.attempt, starts or [{}]), key=lambda a: a.score).params)


def best_column(tables: Tables) -> tuple[str, Scorer]:
    """The one hand-built number, up or down, that orders the validation lists best."""
    check = tables.validation

    def order(features: pd.DataFrame, name: str, sign: int) -> np.ndarray:
        return (sign * features[name].astype(float)).fillna(-np.inf).to_numpy()

    rules = [(name, sign) for name in check.features.select_dtypes("number") for sign in (1, -1)]
    name, sign = max(rules, key=lambda rule: validation_score(check, order(check.features, *rule)))
    description = f"{'highest' if sign > 0 else 'lowest'} {name}"
    return description, lambda rows: order(tables.features_of(rows), name, sign)
