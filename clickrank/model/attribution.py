"""SHAP values and gains, summed from the features to the user's columns."""

import numpy as np
import pandas as pd
import xgboost
from scipy import sparse

from clickrank.features.chain import source_columns
from clickrank.model.bundle import Bundle
from clickrank.model.trees import narrowed, used_features

BASE = "(base)"
_CELLS_AT_ONCE = 5_000_000


class Attribution:
    """A feature made from several columns is shared equally among them."""

    def __init__(self, bundle: Bundle):
        chain, booster, names = bundle.chain, bundle.booster, bundle.layout.names
        self.columns = chain.columns
        used = used_features(booster, names)
        self.booster = narrowed(booster, names, used)
        self._indices = pd.Index(names).get_indexer(used)
        sources: dict[str, list[str]] = {}
        for link in chain.links:
            sources |= dict.fromkeys(link.features, source_columns([link.step], chain.steps))
        self.sources = [sources[name] for name in used]
        index = {name: number for number, name in enumerate(self.columns)}
        cells = [(1 / len(s), n, index[c]) for n, s in enumerate(self.sources) for c in s]
        shares, features, columns = zip(*cells, strict=True)
        shape = len(self.sources), len(self.columns)
        self._shares = sparse.csr_matrix((shares, (features, columns)), shape=shape)

    def contributions(self, matrix: sparse.csr_matrix) -> pd.DataFrame:
        """SHAP values, which add up to the score with the column `(base)`."""
        matrix = matrix[:, self._indices]
        step, parts = _CELLS_AT_ONCE // matrix.shape[1] + 1, [np.zeros((0, len(self.columns) + 1))]
        for start in range(0, matrix.shape[0], step):
            shap = self.booster.predict(
                xgboost.DMatrix(matrix[start : start + step]), pred_contribs=True
            )
            parts.append(np.column_stack([shap[:, :-1] @ self._shares, shap[:, -1]]))
        return pd.DataFrame(np.concatenate(parts), columns=[*self.columns, BASE])

    def gains(self) -> pd.Series:
        gains = np.zeros(len(self.sources))
        for feature, gain in self.booster.get_score(importance_type="total_gain").items():
            gains[int(feature[1:])] = gain
        return pd.Series(gains @ self._shares, self.columns)
