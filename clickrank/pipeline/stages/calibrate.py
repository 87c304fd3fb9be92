"""With `[objective]`: how scores and values add up, and what each weight would give."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from clickrank.config import Objective
from clickrank.data.attention import Attention
from clickrank.data.dataset import Dataset, is_rankable
from clickrank.evaluation.calibration import MIN_SLOPE, Lists, calibration, slope_of_top
from clickrank.evaluation.metrics import VALUE, looks_of, measure, normalised
from clickrank.io.fields import GRADE, QUERY, SUBSETS, TEST, VALIDATION
from clickrank.model.objective import Valuation
from clickrank.ranking.scorer import Scorer
from clickrank.results.fit import Calibrated, Fit, TradeOff
from clickrank.results.rows import Labelled
from clickrank.util.errors import ClickrankError
from clickrank.util.groups import run_numbers
from clickrank.util.names import suggestion
from clickrank.util.notices import Notice
from clickrank.util.workers import Workers

WEIGHTS = (0, 0.25, 0.5, 0.75, 1)
FEW_EVENTS = 100
_MAX_PARTS = 16  # each is a random sample of the queries
_NO_VALIDATION = Notice(
    "no_validation", "There are no validation queries, so the test queries calibrate the scores."
)


def calibrate(out: Path, workers: Workers, settings: Objective, fit: Fit) -> Calibrated:
    attention = fit.features.attention if fit.features.is_biased else None
    score = partial(_held_out, fit.data, Scorer(fit.bundle()), settings.value, attention)
    n_parts = round(_MAX_PARTS / fit.labelled.shown_share)
    rows = pd.concat(workers.map(score, fit.data.parts[:n_parts]))
    rows["is_top"] = rows["grade"] == max(fit.labelled.grades)
    rows["is_clicked"] = rows["grade"] > min(fit.labelled.grades)
    test, validation = (rows[rows["subset"] == SUBSETS.index(name)] for name in (TEST, VALIDATION))
    warnings = []
    if not len(validation):
        validation = test
        warnings.append(_NO_VALIDATION)
    if not (rows["value"] > 0).any():
        raise ClickrankError(f"objective.value: no held-out row has a {settings.value!r} above 0.")
    valuation = Valuation(
        value=settings.value,
        weight=settings.weight,
        typical=rows.loc[rows["value"] > 0, "value"].median(),
        slope=_slope(validation, "score"),
        fallback_slope=_slope(validation, "fallback") if "fallback" in rows else None,
    )
    n_top = int(validation["is_top"].sum())
    weights = sorted({*WEIGHTS, settings.weight})
    return Calibrated(
        out,
        valuation,
        n_top,
        calibration(_lists(test, "score"), test["is_top"].to_numpy(), valuation.slope),
        [_trade_off(test, valuation.model_copy(update={"weight": each})) for each in weights],
        [*warnings, *_warnings(rows["value"], valuation, n_top)],
    )


def require_value_column(settings: Objective, labelled: Labelled) -> None:
    """Before anything is trained."""
    kinds = labelled.schema.kinds
    numbers = [name for name, kind in kinds.items() if kind == "number"]
    numbers = [name for name in numbers if name not in labelled.columns.never_features]
    if settings.value not in numbers:
        problem = (
            f"is read as a {kinds[settings.value]}" if settings.value in kinds else "is no column"
        )
        raise ClickrankError(
            f"objective.value: {settings.value!r} {problem}. It must be a number that is known "
            f"when ranking. {suggestion(settings.value, numbers)}"
        )


def _held_out(
    data: Dataset, scorer: Scorer, value: str, attention: Attention | None, part: int
) -> pd.DataFrame:
    """The validation and test queries that have mixed grades."""
    wanted = {*scorer.reader.accepted, *scorer.activity_columns, value}
    table = data.table(part, [name for name in data.stored_columns if name in wanted])
    is_kept = is_rankable(table) & (data.subsets(part) > 0)
    table = table.filter(is_kept)
    batch = data.batch(table, training=False)
    looks = looks_of(table, attention, data.columns.position)
    columns = {
        "query": table[QUERY].to_numpy(),
        "subset": data.subsets(part)[is_kept],
        "grade": table[GRADE].to_numpy(),
        "value": batch.numbers(value),
        "looks": np.ones(len(table)) if looks is None else looks,
        "score": scorer.score_batch(batch.copy()),
    }
    if scorer.fallback:
        columns["fallback"] = scorer.fallback.score_batch(batch)
    return pd.DataFrame(columns)


def _lists(rows: pd.DataFrame, score: str) -> Lists:
    groups = run_numbers(rows["query"].to_numpy())
    return Lists(groups, rows[score].to_numpy(), rows["looks"].to_numpy())


def _slope(rows: pd.DataFrame, score: str) -> float:
    events = rows["is_clicked"].to_numpy(), rows["is_top"].to_numpy()
    return slope_of_top(_lists(rows, score), *events)


def _trade_off(rows: pd.DataFrame, valuation: Valuation) -> TradeOff:
    values = rows["value"].to_numpy()
    scores = rows["score"].to_numpy() + valuation.bonus(values)
    judged = rows["query"].to_numpy(), rows["grade"].to_numpy(), scores, rows["looks"].to_numpy()
    by_grades, by_value = (
        float(normalised([measure(*judged, worth=worth)])[VALUE].mean())
        for worth in (np.ones(len(rows)), valuation.relative(values))
    )
    return TradeOff(valuation.weight, by_grades, by_value)


def _warnings(values: pd.Series, valuation: Valuation, n_top: int) -> Iterator[Notice]:
    name = valuation.value
    if share := values.isna().mean():
        yield Notice(
            "missing_values",
            f"{share:.1%} of the rows have no {name!r}. They count as the median, "
            f"{valuation.typical:g}.",
        )
    if share := (values <= 0).mean():
        yield Notice(
            "values_of_zero",
            f"{share:.1%} of the rows have a {name!r} of zero or less. They count as a thousandth "
            "of the median, which ranks them last or nearly.",
        )
    if n_top < FEW_EVENTS:
        yield Notice(
            "few_top_events",
            f"The validation queries have only {n_top:,} events of the top grade, so the chance of "
            "one is mostly taken to rise with the score as that of a click does.",
        )
    if valuation.slope < 2 * MIN_SLOPE:
        sentence = f"The scores say almost nothing of the top event, so {name!r} alone decides."
        yield Notice("flat_slope", sentence)
