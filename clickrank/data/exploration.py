"""Attention from answers in which the service swapped neighbours at random."""

import numpy as np
from scipy.optimize import isotonic_regression

from clickrank.data.attention import MIN_ATTENTION, MIN_CLICKS, Attention

_MAX_RANK = 200
# How far the earlier curve's logarithm may be off: by a factor, by a power law, in its first step.
_FACTOR_STD = {"estimated": 0.25, "assumed": 0.8}
_EXPONENT_STD, _STEP_STD = 0.15, 0.15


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
