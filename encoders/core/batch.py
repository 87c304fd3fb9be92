"""The rows that an encoder is shown."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from encoders.core.arrays import to_floats
from encoders.core.documents import Documents, documents_of
from encoders.core.levels import Levels, levels_of


@dataclass
class Batch:
    """Whole queries. Encoders share one batch, so each column is converted only once."""

    columns: dict[str, pa.Array]
    n_rows: int
    groups: np.ndarray | None = None
    """Each row's query, numbered from 0."""
    times: np.ndarray | None = None
    """Seconds since 1970, equal for all rows of a query."""
    y: np.ndarray | None = None
    weights: np.ndarray | None = None
    """How much each row's label counts as evidence."""
    folds: np.ndarray | None = None
    """Set on the rows that the encoder was fitted on, and only on those."""
    seed: int = 0
    """Differs between batches of one data set, so that their noise is independent."""
    _levels: dict[tuple[str, ...], Levels] = field(default_factory=dict, init=False, repr=False)
    _numbers: dict[str, np.ndarray] = field(default_factory=dict, init=False, repr=False)
    _documents: dict[str, Documents] = field(default_factory=dict, init=False, repr=False)

    @property
    def training(self) -> bool:
        return self.folds is not None

    def levels(self, names: Sequence[str]) -> Levels:
        """The levels of one column, or of the cross of several."""
        key = tuple(names)
        if key not in self._levels:
            self._levels[key] = (
                levels_of(self.columns[key[0]])
                if len(key) == 1
                else self.levels(key[:-1]).cross(self.levels(key[-1:]))
            )
        return self._levels[key]

    def adopt_levels(self, name: str, levels: Levels) -> None:
        """A column's levels, where they are known already."""
        self._levels[(name,)] = levels

    def numbers(self, name: str) -> np.ndarray:
        if name not in self._numbers:
            try:
                self._numbers[name] = to_floats(self.columns[name])
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
                raise ValueError(f"Column {name!r} must hold numbers: {error}") from None
        return self._numbers[name]

    def documents(self, name: str) -> Documents:
        if name not in self._documents:
            self._documents[name] = documents_of(self.columns[name])
        return self._documents[name]

    def labels(self) -> np.ndarray:
        if self.y is None:
            raise ValueError("This encoder requires y to be passed, but the target y is None.")
        return self.y

    def queries(self) -> np.ndarray:
        if self.groups is None:
            raise ValueError("This encoder needs each row's query: pass groups=.")
        return self.groups

    def per_look(self, values: np.ndarray) -> np.ndarray:
        """A click where few people look stands for several."""
        return values if self.weights is None else values / self.weights

    def centred(self, values: np.ndarray) -> np.ndarray:
        """Values minus the weighted mean of their query."""
        groups = self.queries()
        weighted = values if self.weights is None else values * self.weights
        totals, mass = np.bincount(groups, weighted), np.bincount(groups, self.weights)
        return values - totals[groups] / mass[groups]
