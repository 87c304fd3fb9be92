"""XGBoost `rank:ndcg` on the feature table, and the bundle of the finished model."""

import tempfile
from pathlib import Path

from clickrank.config import Train
from clickrank.features.sampling import sampled
from clickrank.io.artifact import Artifact
from clickrank.model.params import (
    constrained_names,
    with_constraints_by_index,
    xgboost_errors_explained,
)
from clickrank.model.trainer import Backend, Schedule, is_large, should_fill
from clickrank.model.trees import with_missing_as
from clickrank.results.fit import BOOSTER, Encoded, Features, Fit, Trained
from clickrank.util.errors import ClickrankError
from clickrank.util.names import suggestion
from clickrank.util.notices import Notice
from clickrank.util.workers import Workers

ADDED_RANK = 3
"""Where the engine is taken to have put an added item, until the log shows what those are worth."""
NO_VALIDATION = Notice(
    "no_validation", "No usable validation query, so training ran all its rounds."
)


def train(
    out: Path,
    workers: Backend,
    features: Features,
    encoded: Encoded,
    settings: Train,
    tested: Trained | None,
    with_activity: bool = True,
) -> Trained:
    """A refit is trained like the `tested` model: in rounds, sampling and the handling of gaps."""
    features = features if with_activity else features.without_activity()
    large = tested.is_large if tested else is_large(features)
    schedule = Schedule.of(settings, large, is_fallback=not with_activity)
    layout = features.selection.kept
    known = [*features.stored.names, *encoded.layout.names]  # a constant one needs no constraint
    for name in set(constrained_names(settings.params)) - set(known):
        raise ClickrankError(
            f"train.params: there is no feature {name!r}. {suggestion(name, known)}"
        )
    schedule = schedule._replace(params=with_constraints_by_index(schedule.params, layout))
    source = sampled(features, schedule.negatives, settings.rows)
    if tested:
        schedule = schedule._replace(rounds=tested.rounds, patience=0, fill=tested.filled)
    elif "monotone_constraints" not in schedule.params:  # filling would rank missing values lowest
        schedule = schedule._replace(fill=should_fill(source))
    with xgboost_errors_explained(), tempfile.TemporaryDirectory(dir=out) as folder:
        pages = f"{folder}/page" if settings.external_memory else None
        booster, curve = workers.train(source, schedule._replace(pages=pages))
    for name in set(features.untaught_ranks).intersection(layout.names):
        booster = with_missing_as(booster, layout.names.index(name), ADDED_RANK)
    (out / BOOSTER).write_bytes(booster.save_raw("ubj"))
    warnings = [NO_VALIDATION] if schedule.patience and not curve else []
    return Trained(out, booster.num_boosted_rounds(), schedule.fill, large, curve, warnings)


def publish(out: Path, workers: Workers, fit: Fit) -> Artifact:
    fit.bundle().save(out)
    return Artifact(out)
