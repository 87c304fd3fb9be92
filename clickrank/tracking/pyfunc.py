"""The `loader_module` of logged models. They store this module's name, so it must not move."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from clickrank.ranking.ranker import Ranker
from clickrank.util.errors import ClickrankError


class RankerModel:
    def __init__(self, ranker: Ranker):
        self.ranker = ranker

    def predict(self, data: pd.DataFrame | Mapping[str, pd.DataFrame]) -> np.ndarray:
        frames = dict(data) if isinstance(data, Mapping) else {"candidates": data}
        candidates, activity = frames.pop("candidates", None), frames.pop("activity", None)
        is_valid = isinstance(candidates, pd.DataFrame) and isinstance(
            activity, pd.DataFrame | None
        )
        if frames or not is_valid:
            raise ClickrankError(
                'predict takes a DataFrame of candidates, or {"candidates": …, "activity": …} '
                "with a DataFrame each."
            )
        return self.ranker.score(candidates, activity)

    def get_raw_model(self) -> Ranker:
        return self.ranker


def _load_pyfunc(path: str, model_config: Mapping[str, Any] | None = None) -> RankerModel:
    return RankerModel(Ranker.load(path, trusted=(model_config or {}).get("trusted", ())))
