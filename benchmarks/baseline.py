"""The script that clickrank is measured against: pandas, scikit-learn and XGBoost.

    python -m benchmarks.baseline CONFIG

It takes the paths, roles and rounds from the config, and prints its timings as JSON.
"""

import json
import sys
import time
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import xgboost
from sklearn.preprocessing import MultiLabelBinarizer, TargetEncoder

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
    blocks = [rows[numbers], *(pd.get_dummies(rows[name], name, dtype=np.uint8) for name in few)]
    for name in attributes.drop(columns=[*numbers, *names]):
        members = MultiLabelBinarizer(sparse_output=True).fit_transform(rows[name])
        blocks.append(pd.DataFrame(members.astype(np.uint8).toarray()).add_prefix(name))
    within = rows.groupby("query")[numbers]
    blocks.append(within.rank(pct=True).add_suffix("_rank"))
    blocks.append((rows[numbers] / within.transform("median")).add_suffix("_ratio"))
    features = pd.concat(blocks, axis=1)
    done("encode")

    mixed = rows.groupby("query")["grade"].transform("nunique") > 1
    training, test = mixed & (place < 0.7), mixed & (place >= 0.85)
    X, X_test = features[training], features[test]
    varying = [name for name in X if X[name].nunique(dropna=False) > 1]
    X, X_test = X[varying], X_test[varying]
    done("clean")

    keys = rows.loc[mixed, [item, *names]]
    for context in filter(None, [roles.get("user"), *roles.get("query", [])]):
        for name in [item, *names]:  # the crosses of clickrank's default plan, but for the lists'
            keys[f"{context}_{name}"] = rows.loc[mixed, context] + "_" + keys[name]
    encoder, y = TargetEncoder(target_type="continuous"), rows["grade"]
    encoded = encoder.fit_transform(keys.loc[X.index], y[training])
    X = np.hstack([X.to_numpy(np.float32), encoded], dtype=np.float32)
    encoded = encoder.transform(keys.loc[X_test.index])
    X_test = np.hstack([X_test.to_numpy(np.float32), encoded], dtype=np.float32)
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
