"""Several numbers, or a vector, in fewer dimensions."""

from scipy.linalg import svd
from sklearn.utils.extmath import svd_flip

from encoders.base.encoder import Encoder, Output, State, require_at_least, require_choice
from encoders.base.space import learn_space, points, sorted_rows
from encoders.columns.batch import Batch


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

    def __init__(self, components: int = 2, method: str = "pca", scale: bool = True):
        self.components = components
        self.method = method
        self.scale = scale

    def check(self) -> None:
        require_at_least("components", self.components, 1)
        require_choice("method", self.method, ("pca", "svd"))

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
