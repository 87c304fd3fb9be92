"""The script that clickrank is measured against: pandas, scikit-learn and XGBoost.

    python -m benchmarks.baseline CONFIG

It takes the paths, roles and rounds from the config, and prints its timings as JSON. Indicator
columns stay sparse from their encoding to XGBoost.
"""

import json
import sys
import time
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import xgboost
from scipy import sparse
from sklearn.preprocessing import MultiLabelBinarizer, OneHotEncoder, TargetEncoder

from clickrank.evaluation.metrics import ndcg
from clickrank.model.params import DEFAULT_PARAMS


def main(path: Path) -> None:
    config, timings, started = tomllib.loads(path.read_text()), {}, time.perf_counter()
    roles = config["columns"]
    search, item = roles["search"], roles["item"]

    def done(stage: str) -> None:
        timings[stage] = time.perf_counter() - started - sum(timings.values())

    logs = sorted((path.parent / config["data"]["interactions"]).glob("*.csv"))
    events = pd.concat(pd.read_csv(log, dtype={item: str}, engine="pyarrow") for log in logs)
    catalog = pd.read_parquet(path.parent / config["data"]["items"])
    done("ingest")

    events["grade"] = events[roles["event"]].map(config["labels"]["events"])
    events["grade"] = events.groupby([search, item])["grade"].transform("max")
    rows = events.sort_values(roles["time"]).drop_duplicates([search, item])
    rows = rows.merge(catalog, on=item, how="left")
    done("label")

    rows["query"] = pd.factorize(rows[search])[0]
    rows = rows.sort_values("query", ignore_index=True)
    place = rows["query"] / rows["query"].max()
    done("split")

    attributes = catalog.drop(columns=item)
    numbers = list(attributes.select_dtypes("number"))
    names = list(attributes.select_dtypes("str"))
    few = [*names, *roles.get("query", [])]
    within = rows.groupby("query")[numbers]
    dense = [rows[numbers], within.rank(pct=True), rows[numbers] / within.transform("median")]
    blocks = [sparse.csr_matrix(np.hstack(dense, dtype=np.float32))]
    if few:
        blocks.append(OneHotEncoder(dtype=np.float32).fit_transform(rows[few]))
    for name in attributes.drop(columns=[*numbers, *names]):
        blocks.append(MultiLabelBinarizer(sparse_output=True).fit_transform(rows[name]))
    features = sparse.hstack(blocks, format="csr", dtype=np.float32)
    done("encode")

    mixed = rows.groupby("query")["grade"].transform("nunique") > 1
    training, test = mixed & (place < 0.7), mixed & (place >= 0.85)
    X, X_test = features[training.to_numpy()], features[test.to_numpy()]
    varying = (X.nanmax(axis=0) - X.nanmin(axis=0)).toarray().ravel() > 0
    X, X_test = X[:, varying], X_test[:, varying]
    done("clean")

    keys = rows.loc[mixed, [item, *names]]
    for context in filter(None, [roles.get("user"), *roles.get("query", [])]):
        for name in [item, *names]:  # the crosses of clickrank's default plan, but for the lists'
            keys[f"{context}_{name}"] = rows.loc[mixed, context] + "_" + keys[name]
    encoder, y = TargetEncoder(target_type="continuous"), rows["grade"]
    encoded = encoder.fit_transform(keys[training[mixed]], y[training])
    X = sparse.hstack([X, sparse.csr_matrix(encoded)], format="csr", dtype=np.float32)
    encoded = encoder.transform(keys[test[mixed]])
    X_test = sparse.hstack([X_test, sparse.csr_matrix(encoded)], format="csr", dtype=np.float32)
    done("target_encode")

    matrix = xgboost.QuantileDMatrix(X, y[training], qid=rows["query"][training])
    booster = xgboost.train(DEFAULT_PARAMS, matrix, config["train"]["rounds"])
    done("train")

    scores = booster.inplace_predict(X_test)
    metrics = {"ndcg@10": ndcg(rows["query"][test].to_numpy(), y[test].to_numpy(), scores).mean()}
    done("evaluate")
    stages = [{"name": name, "seconds": seconds} for name, seconds in timings.items()]
    print(json.dumps({"stages": stages, "metrics": metrics}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
