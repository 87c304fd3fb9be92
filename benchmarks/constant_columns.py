"""Training with and without the constant columns, on a simulated log as wide as the article's.

The experiment is from Sease's "Drop constant features: a real-world Learning to Rank scenario".
"""

import time
from pathlib import Path

import numpy as np
import xgboost
from scipy import sparse

from benchmarks.common import print_table, running_prefect, scratch
from benchmarks.workloads import wide_log
from clickrank.evaluation.metrics import ndcg
from clickrank.features.table import FeatureTable
from clickrank.model.params import with_defaults


def main() -> None:
    with scratch() as folder:
        with running_prefect():
            from flows.train import train

            result = train(str(wide_log(folder)), str(folder / "work"))
        outputs = {stage["name"]: stage["outputs"][0] for stage in result["stages"]}
        table = FeatureTable.load(Path(outputs["target_encode"]))
        training, test = table.examples(0, "train"), table.examples(0, "test")
    # Sampling columns would draw other ones from a wider matrix.
    params, rows = with_defaults({"colsample_bytree": 1}), []
    for form in ("sparse", "dense"):
        for constant in (len(result["dropped"]["columns"]), 0):  # they are zero in all these rows
            X, X_test = (
                sparse.hstack(
                    [part.matrix, sparse.csr_matrix((len(part.grades), constant))],
                    "csr",
                    np.float32,
                )
                for part in (training, test)
            )
            X, X_test = (X.toarray(), X_test.toarray()) if form == "dense" else (X, X_test)
            started = time.perf_counter()
            matrix = xgboost.QuantileDMatrix(X, training.grades, group=training.sizes)
            booster = xgboost.train(params, matrix, 50)
            took = time.perf_counter() - started
            score = ndcg(test.queries, test.grades, booster.inplace_predict(X_test)).mean()
            rows.append([form, f"{X.shape[1]:,}", constant, f"{score:.4f}", f"{took:.2f} s"])
    print_table(["matrix", "columns", "constant", "NDCG@10", "training"], rows)


if __name__ == "__main__":
    main()
