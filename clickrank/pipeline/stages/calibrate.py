"""With `[objective]`: how scores and values add up, and what each weight would give."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from clickrank.config import Objective
from clickrank.data.attention import Attention
from clickrank.data.dataset import Dataset
from clickrank.evaluation.calibration import MIN_SLOPE, Lists, calibration, fit_slope
from clickrank.evaluation.measures import VALUE, measure, normalised
from clickrank.io.fields import GRADE, QUERY, SUBSETS, TEST, VALIDATION
from clickrank.model.objective import Valuation
from clickrank.results.objective import Calibrated, TradeOff
from clickrank.results.rows import Labelled, SplitQueries
from clickrank.results.run import Fit
from clickrank.serving.ranker import Ranker
from clickrank.util.errors import ClickrankError
from clickrank.util.groups import has_mixed_grades, run_numbers
from clickrank.util.names import suggestion
from clickrank.util.workers import Workers

WEIGHTS = (0, 0.25, 0.5, 0.75, 1)
FEW_EVENTS = 100
_MAX_PARTS = 16  # each is a random sample of the queries


def calibrate(
    out: Path,
    workers: Workers,
    settings: Objective,
    labelled: Labelled,
    split: SplitQueries,
    fit: Fit,
) -> Calibrated:
    data = labelled.dataset(split, activity=fit.activity)
    attention = fit.features.attention if fit.features.is_biased else None
    scorer = _Scorer(data, Ranker(fit.bundle(labelled)), settings.value, attention)
    rows = pd.concat(workers.map(partial(_Scorer.held_out, scorer), data.parts[:_MAX_PARTS]))
    rows["is_top"] = rows["grade"] == max(labelled.grades)
    rows["is_clicked"] = rows["grade"] > min(labelled.grades)
    test, validation = (rows[rows["subset"] == SUBSETS.index(name)] for name in (TEST, VALIDATION))
    warnings = []
    if not len(validation):
        validation = test
        warnings.append(
            "There are no validation queries, so the test queries calibrate the scores."
        )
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
        warnings + _warnings(rows["value"], valuation, n_top),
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


@dataclass(frozen=True)
class _Scorer:
    data: Dataset
    ranker: Ranker
    value: str
    attention: Attention | None

    def held_out(self, part: int) -> pd.DataFrame:
        """The validation and test queries that have mixed grades."""
        ranker = self.ranker
        names = [*ranker.reader.accepted, *ranker.activity_columns, self.value]
        stored = {*self.data.labelled.column_names(), *self.data.activity_columns}
        table = self.data.table(part, [name for name in names if name in stored])
        queries = table[QUERY].to_numpy()
        subsets = self.data.subsets(part)
        is_mixed = has_mixed_grades(queries, table[GRADE].to_numpy())[run_numbers(queries)]
        rows = np.flatnonzero(is_mixed & (subsets > 0))
        table = table.take(rows)
        batch = self.data.batch(table, training=False)
        found = {
            "query": queries[rows],
            "subset": subsets[rows],
            "grade": table[GRADE].to_numpy(),
            "value": batch.numbers(self.value),
            "looks": np.ones(len(rows)),
            "score": ranker.score_batch(batch.copy()),
        }
        if self.attention and (position := self.data.columns.position):
            found["looks"] = self.attention.at(batch.numbers(position))
        if ranker.fallback:
            found["fallback"] = ranker.fallback.score_batch(batch)
        return pd.DataFrame(found)


def _lists(rows: pd.DataFrame, score: str) -> Lists:
    groups = run_numbers(rows["query"].to_numpy())
    return Lists(groups, rows[score].to_numpy(), rows["looks"].to_numpy())


def _slope(rows: pd.DataFrame, score: str) -> float:
    lists = _lists(rows, score)
    of_clicks = fit_slope(lists, rows["is_clicked"].to_numpy())
    return fit_slope(lists, rows["is_top"].to_numpy(), prior=of_clicks)


def _trade_off(rows: pd.DataFrame, valuation: Valuation) -> TradeOff:
    values = rows["value"].to_numpy()
    scores = rows["score"].to_numpy() + valuation.bonus(values)
    judged = rows["query"].to_numpy(), rows["grade"].to_numpy(), scores, rows["looks"].to_numpy()
    by_grades, by_value = (
        float(normalised([measure(*judged, worth=worth)])[VALUE].mean())
        for worth in (np.ones(len(rows)), valuation.relative(values))
    )
    return TradeOff(valuation.weight, by_grades, by_value)


def _warnings(values: pd.Series, valuation: Valuation, n_top: int) -> list[str]:
    name = valuation.value
    found = []
    if share := values.isna().mean():
        found.append(
            f"{share:.1%} of the rows have no {name!r}. They count as the median, "
            f"{valuation.typical:g}."
        )
    if share := (values <= 0).mean():
        found.append(
            f"{share:.1%} of the rows have a {name!r} of zero or less. They count as a thousandth "
            "of the median, which ranks them last or nearly."
        )
    if n_top < FEW_EVENTS:
        found.append(
            f"The validation queries have only {n_top:,} events of the top grade, so the chance of "
            "one is mostly taken to rise with the score as that of a click does."
        )
    if valuation.slope < 2 * MIN_SLOPE:
        found.append(f"The scores say almost nothing of the top event, so {name!r} alone decides.")
    return found
