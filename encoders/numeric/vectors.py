"""Rows as points, from numbers and vectors: their angles, clusters and main axes."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from scipy.linalg import svd
from scipy.spatial.distance import cdist
from sklearn.utils.extmath import svd_flip

from encoders.base.encoder import Encoder, Output, State, require_columns
from encoders.base.options import at_least, one_of, with_options
from encoders.columns.arrays import is_list, list_lengths, to_floats
from encoders.columns.batch import Batch


def vectors(array: pa.Array, name: str, width: int | None = None) -> np.ndarray:
    """One row per vector. A missing or empty vector is all NaN."""
    if array.null_count == len(array):
        return np.full((len(array), width or 0), np.nan)
    if not is_list(array.type):
        raise ValueError(f"Column {name!r} must hold vectors, such as [0.1, 0.2].")
    lengths = list_lengths(array)
    width = int(lengths.max()) if width is None else width
    if len(wrong := lengths[(lengths != width) & (lengths > 0)]):
        raise ValueError(f"Column {name!r} has a vector of {wrong[0]} numbers instead of {width}.")
    result = np.full((len(array), width), np.nan)
    result[lengths > 0] = to_floats(array.flatten()).reshape((lengths > 0).sum(), width)
    return result


def learn_space(batch: Batch, names: Sequence[str], centre: bool, scale: bool) -> State:
    widths = [
        vectors(batch.columns[name], name).shape[1] if is_list(batch.columns[name].type) else None
        for name in names
    ]
    # Sorted, so that rounding does not depend on row order.
    raw = np.ma.masked_invalid(np.sort(_raw(batch, names, widths), axis=0))
    mean, std = raw.mean(axis=0).filled(0), raw.std(axis=0).filled(0)
    return {
        "widths": widths,
        "fill": mean,
        "origin": mean * centre,
        "unit": np.where(scale & (std > 1e-12 * np.abs(mean)), std, 1.0),
    }


def points(batch: Batch, names: Sequence[str], space: State) -> np.ndarray:
    """A missing number takes the training mean."""
    raw = _raw(batch, names, space["widths"])
    return (np.where(np.isnan(raw), space["fill"], raw) - space["origin"]) / space["unit"]


def sorted_rows(rows: np.ndarray) -> np.ndarray:
    return rows[np.lexsort(rows.T)]


def _raw(batch: Batch, names: Sequence[str], widths: Sequence[int | None]) -> np.ndarray:
    return np.column_stack(
        [
            batch.numbers(name) if width is None else vectors(batch.columns[name], name, width)
            for name, width in zip(names, widths, strict=True)
        ]
    )


class CosineEncoder(Encoder):
    """The cosine similarity of two vector columns; missing if either vector is missing or zero.

    Examples
    --------
    >>> import pandas as pd
    >>> from encoders import CosineEncoder
    >>> X = pd.DataFrame({"query": [[1, 0], [1, 0]], "item": [[3, 4], [0, 2]]})
    >>> CosineEncoder().fit_transform(X).tolist()
    [[0.6], [0.0]]
    """

    row_wise = True

    def check(self) -> None:
        require_columns(self.columns_, 2, 2, "two columns of vectors")

    def encode(self, batch: Batch) -> Output:
        first, second = self.columns_
        left = vectors(batch.columns[first], first)
        if not left.size:
            return [np.full(batch.n_rows, np.nan)]
        right = vectors(batch.columns[second], second, left.shape[1])
        lengths = np.linalg.norm(left, axis=1) * np.linalg.norm(right, axis=1)
        return [(left * right).sum(axis=1) / np.where(lengths > 0, lengths, np.nan)]

    def output_names(self) -> list[str]:
        return ["_".join([*self.columns_, "cosine"])]


@with_options
class ClustersEncoder(Encoder):
    """The nearest k-means centre as a category, then the distance to each centre.

    Parameters
    ----------
    clusters : int, default=8
        The number of centres. Some are repeated if there are fewer distinct training points.
    scale : bool, default=True
        Divide each column by its standard deviation.
    seed : int, default=0
        Seeds the initial centres.

    Examples
    --------
    >>> import pandas as pd
    >>> from encoders import ClustersEncoder
    >>> encoder = ClustersEncoder(clusters=2, scale=False).fit(pd.DataFrame({"x": [0, 2, 10, 12]}))
    >>> encoder.transform(pd.DataFrame({"x": [3]})).to_numpy().tolist()
    [['2', 8.0, 2.0]]
    """

    row_wise = True
    category_outputs = 1

    clusters: int = at_least(2, default=8)
    scale: bool = True
    seed: int = 0

    def learn(self, batch: Batch) -> State:
        from sklearn.cluster import KMeans  # slow to import, and scoring doesn't need it

        space = learn_space(batch, self.columns_, True, self.scale)
        rows = sorted_rows(points(batch, self.columns_, space))
        count, distinct = min(self.clusters, len(rows)), len(np.unique(rows.round(9), axis=0))
        model = KMeans(min(count, distinct), random_state=self.seed).fit(rows)
        # Rounding hides the order in which threads summed. Repeats keep the number of outputs.
        centres = np.resize(model.cluster_centers_.round(9), (count, rows.shape[1]))
        return {"space": space, "centres": centres}

    def encode(self, batch: Batch) -> Output:
        rows = points(batch, self.columns_, self.state_["space"])
        distances = cdist(rows, self.state_["centres"])
        return [pa.array(distances.argmin(axis=1) + 1).cast(pa.string()), *distances.T]

    def output_names(self) -> list[str]:
        stem, count = "_".join([*self.columns_, "cluster"]), len(self.state_["centres"])
        return [stem, *(f"{stem}_distance{number + 1}" for number in range(count))]


@with_options
class ProjectionEncoder(Encoder):
    """Several number or vector columns, projected onto their main axes.

    Parameters
    ----------
    components : int, default=2
        The number of outputs, at most the number of input dimensions.
    method : {"pca", "svd"}, default="pca"
        "pca" centres the columns first, and "svd" does not.
    scale : bool, default=True
        Divide each column by its standard deviation.

    Examples
    --------
    >>> import pandas as pd
    >>> from encoders import ProjectionEncoder
    >>> X = pd.DataFrame({"width": [0, 6], "height": [0, 8]})
    >>> ProjectionEncoder(components=1, scale=False).fit_transform(X).round(3).tolist()
    [[-5.0], [5.0]]
    """

    row_wise = True

    components: int = at_least(1, default=2)
    method: str = one_of(("pca", "svd"), default="pca")
    scale: bool = True

    def learn(self, batch: Batch) -> State:
        space = learn_space(batch, self.columns_, self.method == "pca", self.scale)
        rows = sorted_rows(points(batch, self.columns_, space))
        axes = svd_flip(None, svd(rows.T @ rows)[2], u_based_decision=False)[1]
        return {"space": space, "axes": axes[: self.components]}

    def encode(self, batch: Batch) -> Output:
        rows = points(batch, self.columns_, self.state_["space"])
        # Unlike a matrix product, this rounds a row the same in a batch of any size.
        return [(rows * axis).sum(axis=1) for axis in self.state_["axes"]]

    def output_names(self) -> list[str]:
        stem = "_".join([*self.columns_, self.method])
        return [f"{stem}{number + 1}" for number in range(len(self.state_["axes"]))]
