"""XGBoost `rank:ndcg` on the feature table."""

import tempfile
from pathlib import Path

from clickrank.model.boosting import Schedule, xgboost_errors_explained
from clickrank.model.training import Backend
from clickrank.results.fit import BOOSTER, Features, Trained

NO_VALIDATION = "No usable validation query, so training ran all its rounds."


def train(
    out: Path, workers: Backend, features: Features, schedule: Schedule, external_memory: bool
) -> Trained:
    with xgboost_errors_explained(), tempfile.TemporaryDirectory(dir=out) as folder:
        pages = f"{folder}/page" if external_memory else None
        booster, curve = workers.train(features, schedule._replace(pages=pages))
    (out / BOOSTER).write_bytes(booster.save_raw("ubj"))
    warnings = [NO_VALIDATION] if schedule.patience and not curve else []
    return Trained(out, booster.num_boosted_rounds(), curve, warnings)
