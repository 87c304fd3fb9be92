"""Position bias: the attention (examination probability) of each position in a list."""

from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel
from scipy.optimize import isotonic_regression

from encoders.columns.levels import distinct

MIN_ATTENTION = 0.01
MIN_CLICKS = 100
_MAX_ITERATIONS = 200
_WHOLE_FALL = 0.85  # of the mean log decline in click rate
_PRIOR_STD_AROUND_POWER_LAW = 0.15  # in log attention
_MAX_RANK = 200
# How far the earlier curve's logarithm may be off: by a factor, by a power law, in its first step.
_FACTOR_STD = {"estimated": 0.25, "assumed": 0.8}
_EXPONENT_STD, _STEP_STD = 0.15, 0.15


class Attention(BaseModel):
    ranks: list[float]
    values: list[float]
    """Relative to the top of the list. Between ranks it is interpolated, and beyond them flat."""
    first_position: float
    """Logs count from 0 or from 1."""
    mean: float = 1
    source: str
    """One of "given", "estimated", "explored" where the service's random swaps were used too, and
    "assumed" where the log cannot identify it.
    """

    def at(self, positions: np.ndarray) -> np.ndarray:
        ranks = _ranks(positions, self.first_position)
        values = np.exp(np.interp(np.log(ranks), np.log(self.ranks), np.log(self.values)))
        return np.where(np.isnan(ranks), self.mean, values)

    def weights(self, positions: np.ndarray) -> np.ndarray:
        """1 on average, so that smoothing constants keep their meaning."""
        return self.at(positions) / self.mean


def find_attention(
    positions: np.ndarray,
    clicked: np.ndarray,
    keys: Sequence[np.ndarray],
    given: Sequence[float],
    sparse: bool = False,
) -> Attention:
    """The given curve, or else an estimate from items shown at several positions.

    `keys` are alternative ids for "the same item", the strictest first. The first with enough
    clicks is used. `sparse` says that the lists are ranked and few items recur. An item then
    mostly moves because it suits another search better, so an estimate that puts the whole fall in
    clicks down to position is not believed.
    """
    known = positions >= 0
    positions, clicked = positions[known], clicked[known]
    first = float(min(positions.min(), 1))
    if given:
        ranks = np.arange(1.0, len(given) + 1)
        values, source = np.array(given) / max(given), "given"
    else:
        keys = [key[known] for key in keys]
        ranks, values, source = _estimate(_ranks(positions, first), clicked, keys, sparse)
    curve = Attention(
        ranks=ranks.tolist(), values=values.tolist(), first_position=first, source=source
    )
    return curve.model_copy(update={"mean": float(curve.at(positions).mean())})


def _ranks(positions: np.ndarray, first: float) -> np.ndarray:
    return np.where(positions >= 0, np.maximum(positions - first + 1, 1), np.nan)


def _estimate(
    ranks: np.ndarray, clicked: np.ndarray, keys: Sequence[np.ndarray], sparse: bool
) -> tuple[np.ndarray, np.ndarray, str]:
    # Single ranks at the top, and ever wider bands further down.
    band = np.unique(np.round(10 * np.log(ranks)), return_inverse=True)[1]
    centres = np.bincount(band, ranks) / np.bincount(band)
    views = np.bincount(band)
    click_rates = _smoothed(centres, np.bincount(band, clicked), views * clicked.mean())
    for key in keys:
        clicks, expected = _fit_bands(band, clicked, key)
        if clicks.sum() >= MIN_CLICKS:
            curve = _smoothed(centres, clicks, expected)
            if not (sparse and views @ np.log(curve) < _WHOLE_FALL * views @ np.log(click_rates)):
                return centres, curve, "estimated"
    # Position and relevance cannot be separated, so attribute half of the log decline to each.
    return centres, np.sqrt(click_rates), "assumed"


def _fit_bands(band: np.ndarray, clicked: np.ndarray, key: np.ndarray) -> tuple[np.ndarray, ...]:
    """Per band, the clicks and those expected at full attention, from keys in several bands.

    Fits the position-based model, click rate = attention(band) × relevance(key), so relevant items
    that the logging ranker put on top are not mistaken for position bias.
    """
    n_bands = band.max() + 1
    key = distinct(key)[1]
    cells, cell = distinct(key * n_bands + band)
    views, clicks = np.bincount(cell), np.bincount(cell, clicked)
    key, band = divmod(cells, n_bands)
    per_key = np.bincount(key, clicks)
    informative = ((per_key > 0) & (np.bincount(key) > 1))[key]
    views, clicks, key, band = (values[informative] for values in (views, clicks, key, band))
    per_band, attention = np.bincount(band, clicks, n_bands), np.ones(n_bands)
    for _ in range(_MAX_ITERATIONS):
        relevance = per_key[key] / np.bincount(key, views * attention[band])[key]
        expected = np.bincount(band, views * relevance, n_bands)
        attention, before = (per_band + 0.5) / (expected + 0.5), attention
        if np.allclose(attention, before, rtol=1e-3):
            break
    return per_band, expected


def _smoothed(ranks: np.ndarray, clicks: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """A non-increasing curve, shrunk towards a power law where clicks are few."""
    if np.count_nonzero(expected) < 2:
        return np.ones(len(ranks))
    observed, evidence = np.log((clicks + 0.5) / (expected + 0.5)), (clicks + 0.5) * (expected > 0)
    prior = np.polyval(np.polyfit(np.log(ranks), observed, 1, w=np.sqrt(evidence)), np.log(ranks))
    trust = evidence / (evidence + _PRIOR_STD_AROUND_POWER_LAW**-2)
    shrunk = prior + trust * (observed - prior)
    curve = isotonic_regression(shrunk, weights=clicks + 1, increasing=False)
    return np.maximum(np.exp(curve.x - curve.x[0]), MIN_ATTENTION)


def with_exploration(
    earlier: Attention, model_ranks: np.ndarray, positions: np.ndarray, clicked: np.ndarray
) -> Attention:
    """The earlier curve, updated by explored rows if enough of the moved ones were clicked.

    Chance alone decides where the model's n-th item is shown, so its click rates at neighbouring
    positions give their ratio of attention, however good the model is. The logarithms of these
    ratios update those of the earlier curve, as a Gaussian prior, and add up to the new curve.
    """
    if clicked[model_ranks != positions].sum() < MIN_CLICKS:
        return earlier
    steps, precisions = _steps(model_ranks.astype(int), positions.astype(int), clicked)
    measured = np.arange(1.0, len(steps) + 2)
    ranks = np.r_[measured, [rank for rank in earlier.ranks if rank > measured[-1]]]
    prior = np.diff(np.log(earlier.at(ranks + earlier.first_position - 1)))
    widths, seen = np.diff(np.log(ranks)), np.flatnonzero(precisions)
    covariance = _FACTOR_STD[earlier.source] ** 2 * np.outer(prior, prior)
    covariance += _EXPONENT_STD**2 * np.outer(widths, widths)
    covariance += np.diag((_STEP_STD * widths / widths[0]) ** 2)
    spread = covariance[np.ix_(seen, seen)] + np.diag(1 / precisions[seen])
    posterior = prior + covariance[:, seen] @ np.linalg.solve(spread, steps[seen] - prior[seen])
    curve = isotonic_regression(np.r_[0, posterior.cumsum()], increasing=False).x
    values = np.maximum(np.exp(curve - curve[0]), MIN_ATTENTION)
    update = {"ranks": ranks.tolist(), "values": values.tolist(), "source": "explored"}
    return earlier.model_copy(update=update)


def _steps(
    model_ranks: np.ndarray, positions: np.ndarray, clicked: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """From each position to the next, the log of the ratio of attention, and its precision.

    It is the Mantel-Haenszel rate ratio, whose strata are the two model ranks shown at both.
    """
    size = min(positions.max(), _MAX_RANK)
    kept = (np.maximum(model_ranks, positions) <= size) & (np.minimum(model_ranks, positions) > 0)
    cells = ((model_ranks - 1) * size + positions - 1)[kept]
    views = np.bincount(cells, minlength=size**2).reshape(size, size)
    clicks = np.bincount(cells, clicked[kept], size**2).reshape(size, size)
    upper = np.arange(size - 1)
    strata = np.array([upper, upper + 1])
    views_above, views_below = views[strata, upper], views[strata, upper + 1]
    clicks_above, clicks_below = clicks[strata, upper], clicks[strata, upper + 1]
    total = np.maximum(views_above + views_below, 1)
    below = (clicks_below * views_above / total).sum(axis=0)
    above = (clicks_above * views_below / total).sum(axis=0)
    precisions = (clicks_above + clicks_below) * (views_above / total) * (views_below / total)
    return np.log((below + 0.25) / (above + 0.25)), precisions.sum(axis=0)
