"""k-means clusters."""

import numpy as np
import pyarrow as pa
from scipy.spatial.distance import cdist

from encoders.base.encoder import Encoder, Output, State, require_at_least
from encoders.base.space import learn_space, points, sorted_rows
from encoders.columns.batch import Batch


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

    def __init__(self, clusters: int = 8, scale: bool = True, seed: int = 0):
        self.clusters = clusters
        self.scale = scale
        self.seed = seed

    @property
    def category_outputs(self) -> int:
        return 1

    def check(self) -> None:
        require_at_least("clusters", self.clusters, 2)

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
