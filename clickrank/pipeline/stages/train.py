"""XGBoost `rank:ndcg` on the feature table."""

import tempfile
from pathlib import Path

from clickrank.config import Train
from clickrank.model.boosting import Schedule
from clickrank.model.gapless import should_fill
from clickrank.model.params import (
    constrained_names,
    with_constraints_by_index,
    xgboost_errors_explained,
)
from clickrank.model.training import Backend
from clickrank.results.fit import BOOSTER, Encoded, Features, Trained
from clickrank.util.errors import ClickrankError
from clickrank.util.names import suggestion

NO_VALIDATION = "No usable validation query, so training ran all its rounds."


def train(
    out: Path,
    workers: Backend,
    features: Features,
    encoded: Encoded,
    settings: Train,
    tested: Trained | None,
    with_activity: bool = True,
) -> Trained:
    """A refit is trained like the `tested` model: as many rounds, and the same handling of gaps."""
    features = features if with_activity else features.without_activity()
    schedule, layout = Schedule.of(settings), features.selection.kept
    known = [
        *features.stored.names,
        *encoded.layout.names,
    ]  # a constant feature needs no constraint
    for name in set(constrained_names(settings.params)) - set(known):
        raise ClickrankError(
            f"train.params: there is no feature {name!r}. {suggestion(name, known)}"
        )
    schedule = schedule._replace(params=with_constraints_by_index(schedule.params, layout))
    if tested:
        schedule = schedule._replace(rounds=tested.rounds, patience=0, fill=tested.filled)
    elif "monotone_constraints" not in schedule.params:  # filling would rank missing values lowest
        schedule = schedule._replace(fill=should_fill(features))
    with xgboost_errors_explained(), tempfile.TemporaryDirectory(dir=out) as folder:
        pages = f"{folder}/page" if settings.external_memory else None
        booster, curve = workers.train(features, schedule._replace(pages=pages))
    (out / BOOSTER).write_bytes(booster.save_raw("ubj"))
    warnings = [NO_VALIDATION] if schedule.patience and not curve else []
    return Trained(out, booster.num_boosted_rounds(), schedule.fill, curve, warnings)
