"""The protocol that every encoder follows, and scikit-learn's interface on top of it."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self, TypeAlias
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import (
    check_array,
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

from encoders.base.options import check_options
from encoders.columns.arrays import to_arrow, to_seconds
from encoders.columns.batch import Batch
from encoders.columns.hashing import scramble
from encoders.columns.levels import Levels, levels_of
from encoders.columns.sums import add_tallies, add_timelines

State = Any
"""Dicts and lists of JSON values and numpy arrays."""

Output: TypeAlias = list[np.ndarray | pa.Array] | sparse.csr_matrix
"""One array per output (numpy for numbers, Arrow for categories), or one sparse matrix."""

# Kept apart from the encoders, since scikit-learn wants `transform` to leave them unchanged.
_derived: WeakKeyDictionary["Encoder", tuple[State, Any]] = WeakKeyDictionary()
_MANY_ROWS = 100_000
_SHUFFLED_ROWS_PER_FOLD = 20_011


class Encoder(TransformerMixin, BaseEstimator):
    """Subclasses implement `encode` and `output_names`, and `learn` if they have a state."""

    version: ClassVar[int] = 1
    """The layout of `state_`. Increase it, and implement `upgrade`, when that changes."""
    mergeable: ClassVar[bool] = False
    """Whether `merge` is implemented. A flow fits the other encoders on a sample."""
    row_wise: ClassVar[bool] = False
    """Whether a new row's output depends only on its own columns, and not on its query's other
    rows or its time, so that it may be computed once per catalog item. It is not inherited."""
    sparse_output: ClassVar[bool] = False
    """Whether `encode` returns a sparse matrix."""

    columns_: list[str]
    state_: State

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # A subclass may read more than its parent does, so each class declares this itself.
        cls.row_wise = vars(cls).get("row_wise", False)

    def check(self) -> None:
        """Raise ValueError if the options don't suit each other or `columns_`."""

    def files(self) -> list[Path]:
        """The files that fitting reads, unless a `path` option names the only one."""
        return []

    def learn(self, batch: Batch) -> State:
        """Statistics of some training rows."""
        return None

    def merge(self, statistics: Sequence[State]) -> State:
        """The statistics of several batches as those of one."""
        raise NotImplementedError

    def finish(self, statistics: State) -> State:
        """`state_`, from the statistics of all training rows."""
        return statistics

    def precompute(self, batch: Batch) -> None:
        """Add to `state_` what is slow to compute for these items. Some columns may be absent."""

    def warm_up(self) -> None:
        """Build what the first `encode` would, or raise ValueError if that cannot be done."""

    def encode(self, batch: Batch) -> Output:
        raise NotImplementedError

    def output_names(self) -> list[str]:
        raise NotImplementedError

    def frozen_state(self) -> State:
        """`state_` without what only the training rows need."""
        return self.state_

    def upgrade(self, state: State, version: int) -> State:
        """A state saved under an earlier `version`, in today's layout."""
        raise ValueError(f"{type(self).__name__} cannot read state version {version}.")

    @property
    def supervised(self) -> bool:
        """Whether it sees labels."""
        return False

    @property
    def needs_time(self) -> bool:
        return False

    @property
    def category_outputs(self) -> int:
        """How many of its outputs are categories. They come first."""
        return 0

    def derived(self, build: Callable[[], Any]) -> Any:
        """The result of `build`, such as a search tree, cached per `state_` and not saved."""
        entry = _derived.get(self)
        if entry is None or entry[0] is not self.state_:
            entry = _derived[self] = self.state_, build()
        return entry[1]

    def bind(self, columns: Sequence[str]) -> Self:
        """Name the input columns."""
        self.columns_ = list(columns)
        check_options(self)
        self.check()
        return self

    def fit(self, X: Any, y: Any = None, groups: Any = None, times: Any = None) -> Self:
        """Learn from training rows. To encode those same rows, use `fit_transform`.

        Parameters
        ----------
        X : DataFrame, Series or 2-D array
            The columns to encode.
        y : array-like, optional
            Each row's label. Supervised encoders require it, and others ignore it.
        groups : array-like, optional
            Each row's query id. Folds keep a query's rows together.
        times : array-like, optional
            Each row's time: a timestamp, ISO 8601 text or seconds since 1970. A query's rows all
            take its earliest time.

        Returns
        -------
        Encoder
            This encoder, fitted.

        Examples
        --------
        >>> import pandas as pd
        >>> from encoders import FrequencyEncoder
        >>> encoder = FrequencyEncoder().fit(pd.DataFrame({"brand": ["a", "b"]}))
        >>> list(encoder.get_feature_names_out())
        ['brand_frequency']
        """
        self._fit(X, y, groups, times)
        return self

    def fit_transform(self, X: Any, y: Any = None, groups: Any = None, times: Any = None) -> Any:
        """Fit, and encode the training rows so that none sees its own query's labels.

        Parameters
        ----------
        X, y, groups, times
            As in `fit`.

        Returns
        -------
        ndarray, sparse matrix or DataFrame
            One column per name in `get_feature_names_out()`. A DataFrame if any is a category.

        Examples
        --------
        >>> import pandas as pd
        >>> from encoders import TargetEncoder
        >>> X, y = pd.DataFrame({"brand": ["a"] * 4}), [1, 1, 0, 0]
        >>> TargetEncoder().fit_transform(X, y, groups=["q1", "q1", "q2", "q2"]).tolist()
        [[0.0], [0.0], [1.0], [1.0]]
        """
        batch = self._fit(X, y, groups, times)
        return self._as_matrix(self.encode(batch), X)

    def transform(self, X: Any, groups: Any = None, times: Any = None) -> Any:
        """Encode new rows.

        Parameters
        ----------
        X : DataFrame, Series or 2-D array
            The same columns as in `fit`.
        groups, times : array-like, optional
            Each row's query id and time, as in `fit`, for encoders that are not `row_wise`.

        Returns
        -------
        ndarray, sparse matrix or DataFrame
            One column per name in `get_feature_names_out()`. A DataFrame if any is a category.

        Examples
        --------
        >>> import pandas as pd
        >>> from encoders import RelativeEncoder
        >>> X = pd.DataFrame({"price": [10, 30, 500]})
        >>> RelativeEncoder(["ratio"]).fit(X).transform(X, groups=["q1", "q1", "q2"]).tolist()
        [[0.5], [1.5], [1.0]]
        """
        check_is_fitted(self, "state_")
        frame = as_frame(X)
        if hasattr(self, "feature_names_in_") and set(self.columns_) == set(frame.columns):
            frame = frame[self.columns_]
        validate_data(self, frame, reset=False, skip_check_array=True)
        batch = as_batch(frame, self.columns_, groups=groups, times=times)
        return self._as_matrix(self.encode(batch), X)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        check_is_fitted(self, "state_")
        return np.array(distinct_names(self.output_names()), dtype=object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        tags.target_tags.required = self.supervised
        tags.transformer_tags.preserves_dtype = []
        return tags

    def _fit(self, X: Any, y: Any, groups: Any, times: Any) -> Batch:
        frame = as_frame(X)
        if frame.empty:
            raise ValueError(f"Cannot fit on a frame of shape {frame.shape}.")
        validate_data(self, frame, skip_check_array=True)
        self.bind(getattr(self, "feature_names_in_", [f"x{i}" for i in range(frame.shape[1])]))
        batch = as_batch(
            frame,
            self.columns_,
            y=as_labels(y) if self.supervised and y is not None else None,
            groups=groups,
            times=times,
            n_folds=getattr(self, "folds", 1),
            seed=getattr(self, "seed", 0),
        )
        self.state_ = self.finish(self.learn(batch))
        return batch

    def _as_matrix(self, output: Output, X: Any) -> Any:
        """A sparse matrix or an array of numbers; a frame when there are categories."""
        if not isinstance(output, list):
            return output
        if all(isinstance(column, np.ndarray) for column in output):
            return np.array(output, dtype=np.float64).T
        columns = [c if isinstance(c, np.ndarray) else c.to_pandas().array for c in output]
        index = X.index if isinstance(X, pd.DataFrame | pd.Series) else None
        return pd.DataFrame(dict(zip(self.get_feature_names_out(), columns, strict=True)), index)


class AdditiveEncoder(Encoder):
    """Its statistics are sums: numbers, arrays, tallies and timelines, in dicts and lists."""

    mergeable = True

    def merge(self, statistics: Sequence[State]) -> State:
        return _added(statistics)


def _added(parts: Sequence[State]) -> State:
    first = parts[0]
    if isinstance(first, list):
        return list(map(_added, zip(*parts, strict=True)))
    if not isinstance(first, dict):
        return sum(parts)
    if "keys" in first:
        return add_timelines(parts) if "times" in first else add_tallies(parts)
    return {name: _added([part[name] for part in parts]) for name in first}


def require_columns(columns: Sequence[str], minimum: int, maximum: float, expected: str) -> None:
    if not minimum <= len(columns) <= maximum:
        raise ValueError(f"It takes {expected}, but got {len(columns)} feature(s).")


def distinct_names(names: Iterable[str], taken: Iterable[str] = ()) -> list[str]:
    """Numbers the repeats, since column `a_b` with level `c` reads like `a` with `b_c`.

    >>> distinct_names(["a_b_c", "a_b_c", "d"], taken=["d"])
    ['a_b_c', 'a_b_c#2', 'd#2']
    """
    used, result = set(taken), []
    for name in names:
        candidate, number = name, 1
        while candidate in used:
            number += 1
            candidate = f"{name}#{number}"
        used.add(candidate)
        result.append(candidate)
    return result


def as_frame(X: Any) -> pd.DataFrame:
    if isinstance(X, pd.Series):
        return X.to_frame()
    if isinstance(X, pd.DataFrame):
        return X
    if isinstance(X, list):  # numpy would turn the 7.0 beside a string into "7.0"
        X = np.array(X, dtype=object)
    return pd.DataFrame(check_array(X, dtype=None, ensure_all_finite=False))


def as_labels(y: Any) -> np.ndarray:
    labels = column_or_1d(y, dtype=np.float64)
    if not np.isfinite(labels).all():
        raise ValueError("y contains NaN or infinity. Drop those rows first.")
    return labels


def as_batch(
    frame: pd.DataFrame,
    names: list[str],
    *,
    groups: Any,
    times: Any,
    y: np.ndarray | None = None,
    n_folds: int | None = None,
    seed: int = 0,
) -> Batch:
    check_consistent_length(frame, y, groups, times)
    columns = {name: to_arrow(frame.iloc[:, index]) for index, name in enumerate(names)}
    batch = Batch(
        columns, len(frame), y=y, threads=pa.cpu_count() if len(frame) >= _MANY_ROWS else 1
    )
    queries = None if groups is None else levels_of(to_arrow(groups))
    if queries is not None:
        batch.groups = queries.codes
    if times is not None:
        batch.times = to_seconds(to_arrow(times))
        if queries is not None:
            batch.times = pd.Series(batch.times).groupby(queries.codes).transform("min").to_numpy()
    if n_folds is not None:
        batch.folds = assign_folds(len(frame), queries, n_folds, seed)
    return batch


def assign_folds(n_rows: int, groups: Levels | None, n_folds: int, seed: int) -> np.ndarray:
    """Balanced folds. With groups they depend on the group ids alone, not on row order."""
    if groups is not None:
        ranks = scramble(groups.keys, seed).argsort().argsort()
        return (ranks % n_folds).astype(np.int16)[groups.codes]
    # One shuffled block, repeated, is as balanced as a full shuffle and far cheaper.
    block = np.random.default_rng(seed).permutation(min(n_rows, _SHUFFLED_ROWS_PER_FOLD * n_folds))
    return np.resize((block % n_folds).astype(np.int16), n_rows)
