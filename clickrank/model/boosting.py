"""XGBoost's ranker: our defaults, and early stopping."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import xgboost

from clickrank.config import Train
from clickrank.util.errors import ClickrankError

DEFAULT_PARAMS = {
    "objective": "rank:ndcg",
    "eval_metric": "ndcg",  # of the whole list, which is less noisy than its top ten
    "tree_method": "hist",
    "eta": 0.05,
    "max_depth": 4,
    "min_child_weight": 5,
    "colsample_bytree": 0.7,
    "base_score": 0,
    "max_bin": 256,
    "seed": 0,
}
_ALIASES = {"learning_rate": "eta", "random_state": "seed"}
MIN_ROUNDS = 30
SMOOTHING = 21  # rounds


def with_defaults(params: Mapping[str, Any]) -> dict[str, Any]:
    return DEFAULT_PARAMS | {_ALIASES.get(name, name): value for name, value in params.items()}


def check_params(params: Mapping[str, Any]) -> None:
    """Tries them on two rows. XGBoost only warns of a misspelt name; here that is an error."""
    if params.get("booster", "gbtree") != "gbtree":
        raise ClickrankError('train.params: the booster must be "gbtree".')
    rows = xgboost.DMatrix(np.eye(2), label=[0, 1], qid=[0, 0])
    trial = with_defaults(params) | {"verbosity": 0, "device": "cpu"}
    with xgboost_errors_explained(), xgboost.config_context(verbosity=0):
        booster = xgboost.train(trial, rows, 1, evals=[(rows, "trial")], verbose_eval=False)
    known = {*re.findall(r'"(\w+)":"', booster.save_config()), *xgboost.get_config(), "eval_metric"}
    for name in sorted(set(params) - known):
        raise ClickrankError(f"train.params: XGBoost has no parameter {name!r}.")


@contextmanager
def xgboost_errors_explained() -> Iterator[None]:
    try:
        yield
    except xgboost.core.XGBoostError as error:
        reason = re.sub(r"^\[.*?\] \S+ ", "", str(error).split("Stack trace")[0].strip())
        raise ClickrankError(f"XGBoost refused: {reason[:400]}\nCheck train.params.") from None


def best_rounds(curve: Sequence[float]) -> int:
    """Where the smoothed validation curve peaks. A lucky first round is not a peak."""
    if len(curve) <= MIN_ROUNDS:
        return len(curve)
    window = np.ones(SMOOTHING)
    smooth = np.convolve(curve, window, "same") / np.convolve(np.ones(len(curve)), window, "same")
    return MIN_ROUNDS + int(smooth[MIN_ROUNDS - 1 :].round(12).argmax())


def validation_curve(history: Mapping[str, Any]) -> list[float]:
    return list(list(history["validation"].values())[-1]) if history else []


class SmoothedEarlyStopping(xgboost.callback.TrainingCallback):
    def __init__(self, patience: int):
        super().__init__()
        self.patience = patience

    def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        curve = validation_curve(evals_log)
        return bool(self.patience) and len(curve) - best_rounds(curve) >= self.patience


class Schedule(NamedTuple):
    params: dict[str, Any]
    rounds: int
    patience: int
    pages: str | None = None
    """A folder for XGBoost's external memory."""

    @classmethod
    def of(cls, settings: Train) -> "Schedule":
        return cls(with_defaults(settings.params), settings.rounds, settings.early_stopping)


def boost(
    schedule: Schedule, training: Any, validation: Any, train: Callable[..., Any] = xgboost.train
) -> tuple[xgboost.Booster, list[float]]:
    """The booster, cut to its best length if there is patience, and its validation curve."""
    history: dict[str, Any] = {}
    booster = train(
        dict(schedule.params),
        training,
        schedule.rounds,
        evals=[] if validation is None else [(validation, "validation")],
        evals_result=history,
        verbose_eval=False,
        callbacks=[SmoothedEarlyStopping(schedule.patience)],
    )
    curve = validation_curve(history)
    return (booster[: best_rounds(curve)] if schedule.patience and curve else booster), curve
