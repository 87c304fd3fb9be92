"""The labels of the nearest training rows."""

import numpy as np
from scipy.spatial import KDTree

from encoders.base.encoder import Encoder, Output, State
from encoders.base.options import at_least, with_options
from encoders.columns.batch import Batch
from encoders.numeric.vectors import learn_space, points


@with_options
class NeighboursEncoder(Encoder):
    """The mean label of the nearest training rows, and their mean distance.

    Training rows are encoded out of fold. Rows at the same point share their mean label, since a
    log shows the same item many times.

    Parameters
    ----------
    k : int, default=20
        The number of neighbouring rows.
    scale : bool, default=True
        Divide each column by its standard deviation.
    folds : int, default=5
        The number of folds for encoding training rows. A query stays in one fold.
    seed : int, default=0
        Seeds the assignment of folds.

    Examples
    --------
    >>> import pandas as pd
    >>> from encoders import NeighboursEncoder
    >>> X, y = pd.DataFrame({"x": [0, 2, 10, 12]}), [0, 1, 1, 1]
    >>> encoder = NeighboursEncoder(k=2, scale=False).fit(X, y)
    >>> encoder.transform(pd.DataFrame({"x": [1, 14]})).tolist()
    [[0.5, 1.0], [1.0, 3.0]]
    """

    row_wise = True
    supervised = True

    k: int = at_least(1, default=20)
    scale: bool = True
    folds: int = at_least(2, default=5)
    seed: int = 0

    def learn(self, batch: Batch) -> State:
        assert batch.folds is not None
        space = learn_space(batch, self.columns_, True, self.scale)
        unique, index = np.unique(points(batch, self.columns_, space), axis=0, return_inverse=True)
        cells, shape = index * self.folds + batch.folds, (len(unique), self.folds)
        count, total = (
            np.bincount(cells, values, np.prod(shape)).reshape(shape)
            for values in (None, batch.labels())
        )
        return {"space": space, "points": unique, "count": count, "total": total}

    def encode(self, batch: Batch) -> Output:
        rows = points(batch, self.columns_, self.state_["space"])
        if batch.folds is None:
            return list(self._nearest(rows, *self.derived(lambda: self._excluding_fold(None))))
        result = np.empty((2, batch.n_rows))
        for fold in np.unique(batch.folds):
            in_fold = batch.folds == fold
            result[:, in_fold] = self._nearest(rows[in_fold], *self._excluding_fold(fold))
        return list(result)

    def output_names(self) -> list[str]:
        stem = "_".join([*self.columns_, "neighbours"])
        return [f"{stem}_target", f"{stem}_distance"]

    def _excluding_fold(self, fold: int | None) -> tuple[KDTree, np.ndarray, np.ndarray]:
        """The points that other folds have rows at, with their counts and mean labels."""
        others = np.arange(self.folds) != fold
        count, total = (self.state_[name][:, others].sum(axis=1) for name in ("count", "total"))
        used = count > 0
        return KDTree(self.state_["points"][used]), count[used], total[used] / count[used]

    def _nearest(
        self, rows: np.ndarray, tree: KDTree, count: np.ndarray, mean: np.ndarray
    ) -> np.ndarray:
        if not tree.n or not len(rows):
            return np.full((2, len(rows)), np.nan)
        rows, inverse = np.unique(rows, axis=0, return_inverse=True)
        distance, index = tree.query(rows, range(1, min(self.k, tree.n) + 1))
        weights = np.diff(np.minimum(count[index].cumsum(axis=1), self.k), axis=1, prepend=0)
        return np.array([np.average(v, 1, weights) for v in (mean[index], distance)])[:, inverse]
