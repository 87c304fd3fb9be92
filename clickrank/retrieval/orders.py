"""From the lines of an export to purchases: whose they are, when, and which were undone."""

from collections import Counter

import numpy as np

from clickrank.activity.events import NO_KEY, Events
from clickrank.events.orders import CANCELLED, UNSAID
from clickrank.util.groups import is_run_start, run_numbers, run_starts

CANCELLED_LINES = "lines of cancelled orders"
RETURNS = "returns, and lines of no quantity"
RETURNED = "purchases that were returned"


def as_whole_orders(lines: Events) -> Events:
    """Each line with what its order says elsewhere. All lines of an order must be there.

    A shop may number each customer's orders on their own, so an order is one customer's.
    """
    if not lines.size:
        return lines
    lines = lines.take(np.lexsort((lines["user"], lines["order"])))
    for role in ("user", "session"):
        keys = lines[role]
        highest = _of_runs(np.maximum, keys, lines["order"])
        is_shared = _of_runs(np.logical_and, (keys == highest) | (keys == NO_KEY), lines["order"])
        lines[role] = np.where(is_shared, highest, keys)
    orders = lines["order"], lines["user"]
    lines["time"] = _of_runs(np.minimum, lines["time"], *orders)
    states = lines["state"]
    lines["state"] = np.where(states == UNSAID, _of_runs(np.maximum, states, *orders), states)
    # Two guests' lines of one day and item must not look like copies of one event.
    is_guest = (lines["user"] == NO_KEY) & (lines["session"] == NO_KEY)
    lines["search"] = np.where(is_guest, lines["order"], lines["search"])
    return lines


def without_undone(touches: Events, is_sale: np.ndarray) -> tuple[Events, Counter[str]]:
    """And how many went, by reason. A return undoes its visit's latest purchase of the item."""
    is_cancelled = is_sale & (touches["state"] == CANCELLED)
    is_return = is_sale & ~is_cancelled & (touches["quantity"] <= 0)
    is_returned = np.zeros(touches.size, bool)
    if is_return.any():
        rows = np.flatnonzero(is_sale & ~is_cancelled)
        keys = [touches[name][rows] for name in ("time", "item", "visit")]
        rows = rows[np.lexsort([is_return[rows], *keys])]
        times, items, visits, quantities = (
            touches[name][rows] for name in ("time", "item", "visit", "quantity")
        )
        starts = is_run_start(visits, items) | (is_run_start(times) & ~is_return[rows])
        kept = _of_runs(np.add, quantities, starts.cumsum())
        is_returned[rows] = (kept <= 0) & ~is_return[rows]
    gone = {CANCELLED_LINES: is_cancelled, RETURNS: is_return, RETURNED: is_returned}
    left = touches.take(~(is_cancelled | is_return | is_returned))
    return left, Counter({reason: int(rows.sum()) for reason, rows in gone.items()})


def _of_runs(operation: np.ufunc, values: np.ndarray, *keys: np.ndarray) -> np.ndarray:
    """For each row, the result over its run of equal keys."""
    return operation.reduceat(values, run_starts(*keys))[run_numbers(*keys)]
