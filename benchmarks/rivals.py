"""LightGBM's and CatBoost's rankers, with native categoricals and the lists as indicators."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import catboost
import lightgbm
import numpy as np
import optuna
import pandas as pd

from clickrank.evaluation.measures import NDCG, WEIGHTED, measure, normalised

MAX_MEMBERS = 50
Scorer = Callable[[pd.DataFrame], np.ndarray]


@dataclass
class Problem:
    """Rows have `search_id`, `grade`, and perhaps `position`. Validation rows are marked."""

    rows: pd.DataFrame
    is_validation: pd.Series
    catalog: pd.DataFrame
    """Its first column is the item's id."""
    context: list[str]
    item_is_feature: bool = True

    def __post_init__(self) -> None:
        items = self.catalog.drop_duplicates(self.catalog.columns[0], keep="last")
        for name in [n for n in items if items[n].map(lambda v: isinstance(v, list)).any()]:
            members = items[name].explode()
            members = members[members.isin(members.value_counts().index[:MAX_MEMBERS])]
            flags = pd.get_dummies(members, dtype=float).groupby(level=0).max()
            flags.columns = [f"{name}_{number}" for number in range(flags.shape[1])]
            items = items.drop(columns=name).join(flags)
        self.items = items
        texts = self._joined(self.rows).select_dtypes(exclude="number")
        self.types = {n: pd.CategoricalDtype([*texts[n].dropna().unique(), "?"]) for n in texts}

    def features(self, rows: pd.DataFrame) -> pd.DataFrame:
        frame = self._joined(rows)
        for name, kind in self.types.items():
            frame[name] = frame[name].where(frame[name].isin(kind.categories), "?").astype(kind)
        return frame

    def _joined(self, rows: pd.DataFrame) -> pd.DataFrame:
        key = self.items.columns[0]
        joined = rows[[key, *self.context]].merge(self.items, on=key, how="left")
        return joined if self.item_is_feature else joined.drop(columns=key)


def fit_lightgbm(problem: Problem, rows: pd.DataFrame, params: dict, check: Any = None) -> Any:
    def dataset(part: pd.DataFrame, position: Any = None) -> lightgbm.Dataset:
        sizes = part.groupby("search_id", sort=False).size()
        return lightgbm.Dataset(
            problem.features(part), part["grade"], group=sizes, position=position
        )

    positions = rows["position"].to_numpy(np.int32) if "position" in rows else None
    fixed = {"objective": "lambdarank", "eval_at": [10], "verbose": -1, "num_iterations": 500}
    model = lightgbm.train(
        fixed | params,
        dataset(rows, positions),
        valid_sets=[] if check is None else [dataset(check)],
        callbacks=[] if check is None else [lightgbm.early_stopping(50, verbose=False)],
    )
    return model, {"num_iterations": model.best_iteration or model.num_trees()}


def fit_catboost(problem: Problem, rows: pd.DataFrame, params: dict, check: Any = None) -> Any:
    def pool(part: pd.DataFrame) -> catboost.Pool:
        groups, names = pd.factorize(part["search_id"])[0], list(problem.types)
        return catboost.Pool(problem.features(part), part["grade"], names, group_id=groups)

    fixed = {"iterations": 200, "learning_rate": 0.15, "eval_metric": "NDCG:top=10"}
    model = catboost.CatBoostRanker(**fixed | params, verbose=False, allow_writing_files=False)
    if check is None:
        return model.fit(pool(rows)), {}
    model.fit(pool(rows), eval_set=pool(check), early_stopping_rounds=50)
    return model, {"iterations": model.best_iteration_ + 1}


def _lightgbm_space(trial: optuna.Trial) -> None:
    trial.suggest_float("learning_rate", 0.02, 0.2, log=True)
    trial.suggest_int("num_iterations", 50, 500, log=True)
    trial.suggest_int("num_leaves", 4, 128, log=True)
    trial.suggest_int("min_data_in_leaf", 10, 1_000, log=True)
    trial.suggest_float("feature_fraction", 0.3, 1)
    trial.suggest_float("cat_smooth", 1, 200, log=True)


def _catboost_space(trial: optuna.Trial) -> None:
    trial.suggest_float("learning_rate", 0.05, 0.3, log=True)
    trial.suggest_int("depth", 3, 8)
    trial.suggest_float("l2_leaf_reg", 1, 30, log=True)
    trial.suggest_categorical("loss_function", ["YetiRank", "QueryRMSE", "QuerySoftMax"])


LIBRARIES = {
    "LightGBM": (fit_lightgbm, _lightgbm_space),
    "CatBoost": (fit_catboost, _catboost_space),
}


def rival(
    library: str,
    problem: Problem,
    seed: int,
    tuning_seconds: float = 0,
    starts: Sequence[dict] = (),
) -> Scorer:
    """Stopped early and tuned on the validation rows, then refitted on all, as clickrank is."""
    (fit, space), rows = LIBRARIES[library], problem.rows
    mixed = rows.groupby("search_id")["grade"].transform("nunique") > 1
    training, check = rows[mixed & ~problem.is_validation], rows[mixed & problem.is_validation]

    # Stopping and choosing by raw clicks would reward copying the old ranker. So with positions,
    # a rival's variants are judged by the weighted estimate, given the simulator's true attention.
    attention = 1 / check["position"].to_numpy() if "position" in rows else None

    def attempt(params: dict) -> tuple[float, dict]:
        stop_on = check if attention is None else None
        model, rounds = fit(problem, training, params | {"random_seed": seed}, stop_on)
        ranking = pd.factorize(check["search_id"])[0], check["grade"].to_numpy()
        found = normalised([measure(*ranking, model.predict(problem.features(check)), attention)])
        return found[NDCG if attention is None else WEIGHTED].mean(), params | rounds

    deadline = time.monotonic() + tuning_seconds
    attempts = [attempt(params) for params in starts or [{}]]
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=seed))
    while time.monotonic() < deadline:
        space(trial := study.ask())
        attempts.append(attempt(trial.params))
        study.tell(trial, attempts[-1][0])
    best = max(attempts, key=lambda found: found[0])[1]
    model = fit(problem, rows[mixed], best | {"random_seed": seed})[0]
    return lambda frame: model.predict(problem.features(frame))


def popularity(problem: Problem) -> Scorer:
    item, clicked = problem.items.columns[0], problem.rows["grade"] > 0
    counts = clicked.groupby(problem.rows[item]).agg(["sum", "size"])
    rates = (counts["sum"] + 10 * clicked.mean()) / (counts["size"] + 10)
    return lambda frame: frame[item].map(rates).fillna(clicked.mean()).to_numpy()
