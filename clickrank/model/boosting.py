"""XGBoost's ranker: its defaults here, its input and when to stop."""

import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import xgboost
from scipy import sparse

from clickrank.features.table import Examples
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
    trial = with_defaults(params) | {"validate_parameters": True, "verbosity": 1, "device": "cpu"}
    with (
        xgboost_errors_explained(),
        warnings.catch_warnings(record=True, action="always") as caught,
    ):
        xgboost.train(trial, rows, 1, evals=[(rows, "trial")], verbose_eval=False)
    for warning in caught:
        if unused := re.search(r"Parameters: \{ (.*) \} are not used", str(warning.message)):
            raise ClickrankError(f"train.params: XGBoost has no parameter {unused[1]}.")


@contextmanager
def xgboost_errors_explained() -> Iterator[None]:
    try:
        yield
    except xgboost.core.XGBoostError as error:
        reason = re.sub(r"^\[.*?\] \S+ ", "", str(error).split("Stack trace")[0].strip())
        raise ClickrankError(f"XGBoost refused: {reason[:400]}\nCheck train.params.") from None


class PartIterator(xgboost.DataIter):
    """Hands XGBoost one part at a time."""

    def __init__(self, stream: Callable[[], Iterator[Examples]], cache_prefix: str | None = None):
        super().__init__(cache_prefix=cache_prefix, on_host=False)
        self._stream = stream
        self.reset()

    def reset(self) -> None:
        self._parts = self._stream()

    def next(self, input_data: Callable[..., None]) -> bool:
        examples = next(self._parts, None)
        if examples is None:
            return False
        input_data(
            data=examples.matrix,
            label=examples.grades,
            group=examples.sizes,
            base_margin=examples.offsets,
        )
        return True


def plain_matrix(parts: Sequence[Examples]) -> xgboost.DMatrix | None:
    """For rows to predict. On a quantised matrix that takes time in step with its width."""
    if not parts:
        return None
    stack = sparse.vstack if sparse.issparse(parts[0].matrix) else np.vstack
    return xgboost.DMatrix(
        stack([part.matrix for part in parts]),
        label=np.concatenate([part.grades for part in parts]),
        group=np.concatenate([part.sizes for part in parts]),
        base_margin=np.concatenate([part.offsets for part in parts]),
    )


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
