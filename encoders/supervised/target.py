"""The smoothed mean label of a level."""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit

from encoders.base.options import at_least, one_of, with_options
from encoders.columns.batch import Batch
from encoders.numeric.bins import signed_log
from encoders.supervised.base import Ordered, SupervisedEncoder

_ROUNDING_ERROR = 1e-9


@with_options
class TargetEncoder(SupervisedEncoder):
    """λ · (the level's mean label) + (1 − λ) · (the overall mean). Unseen is the overall mean.

    Parameters
    ----------
    smoothing : {"additive", "sigmoid"}, default="additive"
        For a level with n rows, λ = n / (n + m), or λ = 1 / (1 + exp(−(n − k) / f)).
    m : float, default=10.0
        Additive smoothing: the overall mean counts as this many rows.
    k : float, default=20.0
        Sigmoid smoothing: the row count at which λ is 0.5.
    f : float, default=10.0
        Sigmoid smoothing: how gradually λ rises. 0 is a step at `k`.
    centre : bool, default=False
        Subtract each query's mean from its labels, which suits columns that vary within a query.
        Needs `groups`.
    target_transform : {None, "log", "binary"}, default=None
        Average sign(y) · ln(1 + abs(y)), or whether y is positive, instead of the label y.
    scheme : {"kfold", "ordered", "leave_one_out"}, default="kfold"
        Whose labels a training row sees: the other folds, strictly earlier queries (needs `times`),
        or all other queries (which can leak, so it warns).
    folds : int, default=5
        The number of folds for encoding training rows. A query stays in one fold.
    noise : float, default=0.0
        Uniform noise within ±`noise` is added on training rows.
    aggregates : sequence of {"mean", "sum", "min", "max"}, default=("mean",)
        How the values of a list's members are combined. Each gives one output.
    cross : bool, default=False
        Encode the combination of all columns as one category, instead of each column.
    seed : int, default=0
        Seeds the assignment of folds and the noise.

    Examples
    --------
    >>> import pandas as pd
    >>> from encoders import TargetEncoder
    >>> X, y = pd.DataFrame({"level": list("AAAABBBCC")}), [1, 1, 1, 0, 1, 1, 0, 1, 1]
    >>> encoder = TargetEncoder(smoothing="sigmoid", k=2, f=0.25).fit(X, y)
    >>> encoder.transform(pd.DataFrame({"level": ["C", "unseen"]})).round(3).tolist()
    [[0.889], [0.778]]
    """

    row_wise = True
    suffix = "target"

    smoothing: str = one_of(("additive", "sigmoid"), default="additive")
    m: float = at_least(0.0, default=10.0)
    k: float = at_least(0.0, default=20.0)
    f: float = at_least(0.0, default=10.0)
    centre: bool = False
    target_transform: str | None = one_of((None, "log", "binary"), default=None)
    scheme: str = "kfold"
    folds: int = 5
    noise: float = 0.0
    aggregates: Sequence[str] = ("mean",)
    cross: bool = False
    seed: int = 0

    def target(self, batch: Batch) -> np.ndarray:
        return batch.once(("target", self.target_transform, self.centre), self._target)

    def _target(self, batch: Batch) -> np.ndarray:
        return batch.centred(self._uncentred(batch)) if self.centre else self._uncentred(batch)

    def _ordered(self) -> Ordered:
        return Ordered(self._uncentred if self.centre else None)

    def _uncentred(self, batch: Batch) -> np.ndarray:
        y = batch.labels()
        if self.target_transform == "log":
            y = signed_log(y)
        elif self.target_transform == "binary":
            y = (y > 0).astype(np.float64)
        return batch.divide_by_attention(y)

    def formula(
        self, count: np.ndarray, total: np.ndarray, all_count: np.ndarray, all_total: np.ndarray
    ) -> np.ndarray:
        if self.centre:  # a query's labels sum to 0; keep trees from splitting on rounding error
            total, all_total = np.where(np.abs(total) < _ROUNDING_ERROR, 0, total), 0 * all_total
        with np.errstate(invalid="ignore", divide="ignore"):
            prior = np.where(all_count > 0, all_total / all_count, 0)
            blended = prior + self._level_weight(count) * (total / count - prior)
        return np.where(count > _ROUNDING_ERROR, blended, prior)

    def _level_weight(self, count: np.ndarray) -> np.ndarray:
        if self.smoothing == "additive":
            return count / (count + self.m)
        if self.f == 0:
            return np.heaviside(count - self.k, 0.5)
        return expit((count - self.k) / self.f)
