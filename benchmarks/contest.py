"""What every data set of the ranking table provides."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.problem import Problem
from clickrank.evaluation.metrics import ndcg


@dataclass
class Contest:
    config: Path
    """The columns' roles and nothing else, over a log without the held-out lists."""
    held_out: pd.DataFrame
    """With `search_id` and `grade`. A list's rows are adjacent, and its grades are mixed."""
    for_rivals: Callable[[], tuple[Problem, pd.DataFrame]]
    """The training rows and the candidates, with the hand-built columns that need no fitting."""
    variants: dict[str, Path] = field(default_factory=dict)
    """Other configs that the docs quote."""
    activity: pd.DataFrame | None = None

    @property
    def candidates(self) -> pd.DataFrame:
        return self.held_out.drop(columns="grade")

    def ndcg(self, scores: np.ndarray) -> np.ndarray:
        """Of each held-out list."""
        rows = self.held_out
        return ndcg(pd.factorize(rows["search_id"])[0], rows["grade"].to_numpy(), scores)
