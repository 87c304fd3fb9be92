"""Boosting with early stopping."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import xgboost

from clickrank.config import Train
from clickrank.model.params import with_defaults

SMOOTHING = 21  # rounds
_HIGHER_IS_BETTER = ("ndcg", "map", "pre", "auc")


def min_rounds(eta: float) -> int:
    """The fewest trees to keep. An earlier peak of a noisy validation curve is often luck.

    >>> [min_rounds(eta) for eta in (0.01, 0.05, 0.1, 0.3)]
    [150, 150, 75, 30]
    """
    return round(7.5 / min(max(eta, 0.05), 0.25))


def best_rounds(curve: Sequence[float], least: int) -> int:
    """Where the smoothed validation curve peaks, from round `least` on."""
    if len(curve) <= least:
        return len(curve)
    window = np.ones(SMOOTHING)
    smooth = np.convolve(curve, window, "same") / np.convolve(np.ones(len(curve)), window, "same")
    return least + int(smooth[least - 1 :].round(12).argmax())


def validation_curve(history: Mapping[str, Any]) -> list[float]:
    """Of the last `eval_metric`. A loss is negated, so that higher is always better."""
    if not history:
        return []
    name, values = list(history["validation"].items())[-1]
    return list(values) if name.startswith(_HIGHER_IS_BETTER) else [-value for value in values]


class SmoothedEarlyStopping(xgboost.callback.TrainingCallback):
    def __init__(self, patience: int, least: int):
        super().__init__()
        self.patience, self.least = patience, least

    def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        curve = validation_curve(evals_log)
        return bool(self.patience) and len(curve) - best_rounds(curve, self.least) >= self.patience


class Schedule(NamedTuple):
    params: dict[str, Any]
    rounds: int
    patience: int
    fill: bool = False
    """Whether to train with missing values filled in; see `gapless`."""
    pages: str | None = None
    """A folder for XGBoost's external memory."""

    @classmethod
    def of(cls, settings: Train) -> "Schedule":
        return cls(with_defaults(settings.params), settings.rounds, settings.early_stopping)


def boost(
    schedule: Schedule, training: Any, validation: Any, train: Callable[..., Any] = xgboost.train
) -> tuple[xgboost.Booster, list[float]]:
    """The booster, cut to its best length if there is patience, and its validation curve."""
    history, least = dict[str, Any](), min_rounds(float(schedule.params["eta"]))
    booster = train(
        dict(schedule.params),
        training,
        schedule.rounds,
        evals=[] if validation is None else [(validation, "validation")],
        evals_result=history,
        verbose_eval=False,
        callbacks=[SmoothedEarlyStopping(schedule.patience, least)],
    )
    curve = validation_curve(history)
    is_cut = schedule.patience and curve
    return (booster[: best_rounds(curve, least)] if is_cut else booster), curve
