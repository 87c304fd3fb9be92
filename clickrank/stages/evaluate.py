"""The held-out model on the test queries, beside the baselines."""

from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import xgboost

from clickrank.artifact import Artifact, Summary, write_part
from clickrank.dataset import Dataset
from clickrank.features.chain import Chain
from clickrank.features.fitting import fit_steps
from clickrank.features.step import Step
from clickrank.features.table import FeatureTable
from clickrank.fields import GRADE, QUERY, TEST
from clickrank.metrics import ndcg
from clickrank.stages.train import BOOSTER, load_booster
from clickrank.workers import Workers
from encoders.core.batch import Batch


def evaluate(
    out: Path,
    workers: Workers,
    labelled: Artifact,
    split: Artifact,
    features: Artifact,
    trained: Artifact,
) -> Summary:
    data, table = Dataset.open(labelled, split), FeatureTable(features)
    rate = Step(encoder="target", columns=[data.columns.item])
    popularity = fit_steps(Chain(), [rate], partial(_training, data), data.parts, workers)
    score = partial(_part, out, data, table, load_booster(trained.path / BOOSTER), popularity)
    parts = list(workers.map(score, enumerate(table.parts(TEST))))
    means = {name: float(np.concatenate([p[name] for p in parts]).mean()) for name in parts[0]}
    (out / "_report.md").write_text("\n".join(f"- {k}: {v:.4f}" for k, v in means.items()))
    return {
        "metrics": {
            "ndcg@10": means.pop("score"),
            "baselines": {name: {"ndcg@10": value} for name, value in means.items()},
        }
    }


def _training(data: Dataset, part: int, names: list[str]) -> Batch:
    return data.batch(data.table(part, names).filter(data.roles(part) == 0), training=True)


def _part(
    out: Path,
    data: Dataset,
    table: FeatureTable,
    booster: xgboost.Booster,
    popularity: Chain,
    job: tuple[int, int],
) -> dict[str, np.ndarray]:
    number, part = job
    examples, columns = table.read(part, TEST), data.columns
    names = [*(columns.search or columns.query), columns.item]
    rows = data.table(part, names).take(examples.rows)
    batch = data.batch(rows, training=False)
    scores = {
        "score": booster.inplace_predict(examples.matrix),
        "random": np.zeros(len(rows)),
        "popularity": next(iter(popularity.encode(batch).dense.values())),
    }
    if columns.position:
        scores["logged_order"] = -np.nan_to_num(batch.numbers(columns.position), nan=np.inf)
    write_part(out, number, pa.table({n: rows[n] for n in [*names, QUERY, GRADE]} | scores))
    return {name: ndcg(examples.queries, examples.grades, s) for name, s in scores.items()}
