"""The protocol that every encoder follows, and scikit-learn's interface on top of it."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self, TypeAlias
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from encoders.base.inputs import as_batch, as_frame, as_labels
from encoders.columns.batch import Batch

State = Any
"""Dicts and lists of JSON values and numpy arrays."""

Output: TypeAlias = list[np.ndarray | pa.Array] | sparse.csr_matrix
"""One array per output (numpy for numbers, Arrow for categories), or one sparse matrix."""

# Kept apart from the encoders, since scikit-learn wants `transform` to leave them unchanged.
_derived: WeakKeyDictionary["Encoder", tuple[State, dict[Hashable, Any]]] = WeakKeyDictionary()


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

    def derived(self, build: Callable[[], Any], key: Hashable = None) -> Any:
        """The result of `build`, such as a search tree, cached per `state_` and not saved."""
        entry = _derived.get(self)
        if entry is None or entry[0] is not self.state_:
            entry = _derived[self] = self.state_, {}
        if key not in entry[1]:
            entry[1][key] = build()
        return entry[1][key]

    def bind(self, columns: Sequence[str]) -> Self:
        """Name the input columns."""
        self.columns_ = list(columns)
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


def require_choice(option: str, value: Any, choices: Sequence[Any]) -> None:
    if value not in choices:
        raise ValueError(f"{option} must be one of {', '.join(map(str, choices))}; got {value!r}.")


def require_at_least(option: str, value: Any, minimum: float) -> None:
    """If `minimum` is an integer, the value must be one too."""
    kinds = (int, np.integer) if isinstance(minimum, int) else (int, float, np.number)
    if not isinstance(value, kinds) or not value >= minimum:
        noun = "a whole number" if isinstance(minimum, int) else "a number"
        raise ValueError(f"{option} must be {noun} of at least {minimum:g}; got {value!r}.")


def require_choices(option: str, values: Any, choices: Sequence[Any]) -> None:
    if isinstance(values, str) or not len(values):
        raise ValueError(f"{option} must be a list of some of {', '.join(choices)}.")
    for value in values:
        require_choice(f"each of {option}", value, choices)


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
