"""k-means clusters."""

import warnings

import pyarrow as pa
from scipy.spatial.distance import cdist

from encoders.core.batch import Batch
from encoders.core.encoder import Encoder, Output, State, require_at_least
from encoders.core.space import in_fixed_order, learn_space, points


class ClustersEncoder(Encoder):
    """The nearest centre as a category, then the distance to each centre."""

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
        rows = in_fixed_order(points(batch, self.columns_, space))
        with warnings.catch_warnings(action="ignore"):  # of fewer distinct points than clusters
            model = KMeans(min(self.clusters, len(rows)), random_state=self.seed).fit(rows)
        # Threads add up the centres in an order of their own.
        return {"space": space, "centres": model.cluster_centers_.round(9)}

    def encode(self, batch: Batch) -> Output:
        rows = points(batch, self.columns_, self.state_["space"])
        distances = cdist(rows, self.state_["centres"])
        return [pa.array(distances.argmin(axis=1) + 1).cast(pa.string()), *distances.T]

    def output_names(self) -> list[str]:
        stem, count = "_".join([*self.columns_, "cluster"]), len(self.state_["centres"])
        return [stem, *(f"{stem}_distance{number + 1}" for number in range(count))]
