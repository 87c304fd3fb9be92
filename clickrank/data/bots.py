"""Visitors who click far more of what they are shown than a person would."""

import numpy as np
from scipy.special import bdtrc

from encoders.columns.levels import distinct

_MIN_SHARE, _MIN_RATIO, _MAX_P_VALUE = 0.5, 3, 1e-6


def clicks_like_a_bot(visitors: np.ndarray, clicked: np.ndarray) -> np.ndarray:
    """Per row: its visitor clicked half of all items, thrice the usual share, and not by chance."""
    return click_like_bots(visitors, np.ones(len(visitors), np.int8), clicked)


def click_like_bots(visitors: np.ndarray, shown: np.ndarray, clicked: np.ndarray) -> np.ndarray:
    """The same for searches, each with its numbers of shown and of clicked items."""
    visitor = distinct(visitors)[1]
    usual = clicked.sum() / shown.sum()
    shown, clicks = np.bincount(visitor, shown).astype(int), np.bincount(visitor, clicked)
    many = clicks >= shown * max(_MIN_SHARE, min(_MIN_RATIO * usual, 1))
    return (many & (bdtrc(clicks - 1, shown, usual) < _MAX_P_VALUE))[visitor]
