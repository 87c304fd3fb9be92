"""The formulas of weight of evidence. `count` is a level's rows, and `events` its positives."""

import numpy as np


def weight_of_evidence(
    count: np.ndarray,
    events: np.ndarray,
    all_count: np.ndarray,
    all_events: np.ndarray,
    adjustment: float,
) -> np.ndarray:
    """0 for a level without rows, and if the data has only events or only non-events."""
    others, all_others = np.maximum(count - events, 0), all_count - all_events
    with np.errstate(invalid="ignore", divide="ignore"):
        woe = np.log((others + adjustment) / (events + adjustment) * (all_events / all_others))
    return np.where((count > 1e-9) & (all_events > 0) & (all_others > 0), woe, 0)


def information_value(count: np.ndarray, events: np.ndarray, woe: np.ndarray) -> float:
    others = np.maximum(count - events, 0)
    if not (events.sum() and others.sum()):
        return 0.0
    return float(((others / others.sum() - events / events.sum()) * woe).sum())
