"""The clicks and revenue of an order that nobody saw, by the position-based model.

An item earns its appeal times the attention of its position. The estimate is doubly robust: a
regression gives every item's appeal, and what the shopper did corrects that where it was shown.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import t as student
from sklearn.linear_model import PoissonRegressor

from clickrank.data.attention import MIN_ATTENTION, find_attention, with_exploration
from clickrank.evaluation.metrics import MIN_PROPENSITY

MIN_SALES = 30
_GROUPS = 12
"""Of visitors. The jackknife leaves out each in turn."""
_MATCHED_ERROR = 0.05
"""Of a given curve, or of one from showings that the log's ranker itself took for alike."""
_ERRORS = {"explored": 0.1, "estimated": 0.25, "assumed": 0.99}
"""Of any other curve, by its source."""
_UNSHOWN_ERROR = 0.3
"""Of the regression, for an item that other searches showed. For any other, it may be all wrong."""
_SCORE_STEP = 0.5  # in standard deviations
_PRIOR_EVENTS = 3


class Difference(NamedTuple):
    """As a share of the baseline's, with its 95% interval."""

    change: float
    low: float
    high: float

    @property
    def verdict(self) -> Literal["more", "less", "cannot tell"]:
        return "more" if self.low > 0 else "less" if self.high < 0 else "cannot tell"


class Earnings(NamedTuple):
    clicks: Difference
    revenue: Difference | None
    """None with too few sales."""
    unshown: float
    """The share of attention that the change puts on items that their search never showed."""
    attention: str
    """The curve's source."""


class _Curve(NamedTuple):
    attention: np.ndarray
    """Of each row's logged position, or 0."""
    source: str
    error: float
    """By what share its logarithm may be off, however long the log is."""


def earnings(rows: pd.DataFrame, given: Sequence[float], knows_ranker: bool) -> Earnings:
    """`rows` are as `lists.as_logged` gives them, with each order's position and score.

    `knows_ranker` says that the baseline's scores are those by which the log was ranked.
    """
    rows = _prepared(rows)
    attention, source, error = _curve(rows, given, knows_ranker)
    # The curve is fitted again each time, so that its noise is in the interval too.
    parts = [rows[rows["group"] != group] for group in rows["group"].unique()]
    curves = [_curve(part, given, knows_ranker).attention for part in parts]

    def difference(outcome: str) -> Difference:
        change, guessed = _change(rows, attention, outcome)
        again = [
            _change(part, curve, outcome)[0] for part, curve in zip(parts, curves, strict=True)
        ]
        freedom = len(parts) - 1
        noise = student.ppf(0.975, freedom) * np.sqrt(freedom * np.var(again))
        bent = [_change(rows, attention**power, outcome)[0] for power in (1 - error, 1 + error)]
        below = math.hypot(noise, guessed, change - min(change, *bent))
        above = math.hypot(noise, guessed, max(change, *bent) - change)
        return Difference(change, max(change - below, -1), change + above)

    revenue = difference("revenue") if np.count_nonzero(rows["revenue"]) >= MIN_SALES else None
    after = _attention_in(rows, attention, "after")
    unshown = float(after[~rows["is_shown"]].sum() / max(after.sum(), 1e-9))
    return Earnings(difference("clicks"), revenue, unshown, source)


def _prepared(rows: pd.DataFrame) -> pd.DataFrame:
    """Only a position that the shopper's pages had earns anything, in either order."""
    rows = rows.assign(is_shown=rows["position"] > 0, item=pd.factorize(rows["item"])[0])
    shown = rows[rows["is_shown"]].drop_duplicates(["search", "position"])
    slots = pd.MultiIndex.from_frame(shown[["search", "position"]])
    rows["slot"] = pd.Series(np.arange(len(shown)), shown.index).reindex(rows.index, fill_value=-1)
    for order in ("before", "after"):
        rows[order] = slots.get_indexer(pd.MultiIndex.from_frame(rows[["search", order]]))
    scores = rows[["before_score", "after_score"]]
    scores = (scores - scores.mean()) / scores.std()
    # What one order hides has only the other's score.
    rows[scores.columns] = scores.ffill(axis=1).bfill(axis=1).fillna(0).clip(-4, 4)
    rows["pair"] = rows.groupby(["words", "item"]).ngroup()
    # An item also moves because it suits one visitor better, which shows in its score.
    steps = (rows["before_score"] / _SCORE_STEP).round()
    rows["alike"] = rows.groupby(["pair", steps]).ngroup()
    # A log of a few visitors, such as a shop's own testers, is split by search instead.
    owner = "visitor" if rows["visitor"].nunique() >= _GROUPS else "search"
    rows["group"] = pd.factorize(rows[owner])[0] % _GROUPS
    return rows[(rows[["slot", "before", "after"]] >= 0).any(axis=1)]


def _curve(rows: pd.DataFrame, given: Sequence[float], knows_ranker: bool) -> _Curve:
    shown = rows[rows["is_shown"]]
    positions = shown["position"].to_numpy()
    clicked = shown["clicks"].to_numpy()
    pairs = shown["pair"].to_numpy()
    keys = [shown["alike"].to_numpy(), pairs, shown["item"].to_numpy()]
    is_first = (shown["offset"] == 0).to_numpy() | bool(given)
    first_keys = [key[is_first] for key in keys]
    fit = partial(find_attention, positions[is_first], clicked[is_first], given=given)
    curve = fit(keys=first_keys[:1])
    error = _MATCHED_ERROR
    if not given and not (knows_ranker and curve.source == "estimated"):
        explored = shown[is_first & (shown["model_rank"] > 0)]
        columns = (explored[name].to_numpy() for name in ("model_rank", "position", "clicks"))
        curve = with_exploration(fit(keys=first_keys), *columns)
        error = _ERRORS[curve.source]
    values = curve.at(positions)
    if (is_later := ~is_first).any():
        # Whoever turns a page looks at its top afresh, so later pages have a curve of their own.
        places = (positions - shown["offset"].to_numpy())[is_later]
        later = find_attention(places, clicked[is_later], [k[is_later] for k in keys], ())
        values[is_later] = later.at(places)
        values[is_later] *= _level(pairs, clicked, values, is_later)
    attention = np.zeros(len(rows))
    attention[rows["is_shown"]] = values
    return _Curve(attention, curve.source, error)


def _level(
    pairs: np.ndarray, clicked: np.ndarray, looks: np.ndarray, is_later: np.ndarray
) -> float:
    """Of later pages against the first: the Mantel-Haenszel ratio of each item's click rates."""
    later_share = np.bincount(pairs, looks * is_later)[pairs] / np.bincount(pairs, looks)[pairs]
    on_later = (clicked * (1 - later_share))[is_later].sum()
    on_first = (clicked * later_share)[~is_later].sum()
    return float(np.clip((on_later + 0.5) / (on_first + 1), MIN_ATTENTION, 1))


def _attention_in(rows: pd.DataFrame, attention: np.ndarray, order: str) -> np.ndarray:
    """For each row, that of the position which it has in this order."""
    slots = rows["slot"].to_numpy()
    of_slots = np.zeros(slots.max() + 2)  # the last is for -1
    of_slots[slots[slots >= 0]] = attention[slots >= 0]
    return of_slots[rows[order]]


def _change(rows: pd.DataFrame, attention: np.ndarray, outcome: str) -> tuple[float, float]:
    """As a share of the baseline's; and by how much unshown items may put that off."""
    earned = rows[outcome].to_numpy(float)
    if not (earned > 0).any():
        return 0.0, 0.0
    expected = _expected(rows, attention, np.maximum(earned, 0))
    # Where nothing was shown, both the attention and what was earned are 0.
    appeal = expected + (earned - attention * expected) / np.maximum(attention, MIN_PROPENSITY)
    before = _attention_in(rows, attention, "before")
    moved = _attention_in(rows, attention, "after") - before
    items = rows["item"].to_numpy()
    errors = (
        np.where(np.bincount(items, attention)[items] > 0, _UNSHOWN_ERROR, 1)
        * ~rows["is_shown"].to_numpy()
    )
    total = max(before @ appeal, 1e-9)
    return float(moved @ appeal / total), float(abs(moved * errors @ expected) / total)


def _expected(rows: pd.DataFrame, attention: np.ndarray, earned: np.ndarray) -> np.ndarray:
    """At full attention, from the scores and from what the item earned with other visitors."""
    usual = earned.sum() / attention.sum()
    prior_looks = _PRIOR_EVENTS * attention.sum() / np.count_nonzero(earned)
    rate = np.full(len(rows), usual)
    scores = rows[["before_score", "after_score"]].to_numpy()
    features = [scores, scores**2, np.log(rows["engine_rank"])]
    for name in ("item", "pair"):
        keys = rows[name].to_numpy()
        own = keys * _GROUPS + rows["group"].to_numpy()
        sums, looks = (
            np.bincount(keys, x)[keys] - np.bincount(own, x)[own] for x in (earned, attention)
        )
        rate = (sums + prior_looks * rate) / (looks + prior_looks)
        features.append(np.log(rate / usual))
    matrix = np.column_stack(features)
    is_shown = attention > 0
    model = PoissonRegressor(alpha=1e-3, solver="newton-cholesky", tol=1e-3)
    model.fit(matrix[is_shown], earned[is_shown] / attention[is_shown] / usual, attention[is_shown])
    return model.predict(matrix) * usual
