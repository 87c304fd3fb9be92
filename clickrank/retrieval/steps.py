"""The steps of a log from which a recommender learns. One step's touches have the same time."""

import numpy as np

from clickrank.activity.events import NO_KEY, Arrays, Events
from clickrank.activity.state.packed import LIST, SESSION, USER
from clickrank.retrieval.neighbours import PAUSE_SECONDS
from clickrank.util.groups import is_run_start, ranks_within, run_numbers, run_starts
from encoders.columns.hashing import combine, scramble

MAX_PER_VISIT = 50


def steps_in(touches: Events, is_sale: np.ndarray, start: float) -> tuple[Arrays, Arrays]:
    """The touches of the steps that may follow another, and the lines of orders of several.

    Each has its step's `key`. Only visits that begin at `start` or later count, since the
    neighbours hold the others.
    """
    visits, times = touches["visit"], touches["time"]
    has_session = touches["session"] != NO_KEY
    is_pause = ~has_session & (np.diff(times, prepend=-np.inf) > PAUSE_SECONDS)
    begins = is_run_start(visits) | is_pause
    began = times[begins][np.cumsum(begins) - 1]
    found = Arrays(touches, began=began, is_sale=is_sale).take(began >= start)
    micros = np.round(found["time"] * 1e6).astype(np.int64).view(np.uint64)
    found["key"] = scramble(combine(found["visit"], micros))

    following = found.take((found["user"] != NO_KEY) | (found["time"] > found["began"]))
    lines = found.take(found["is_sale"])
    orders = run_numbers(lines["key"])
    lines = lines.take(np.bincount(orders)[orders] > 1)
    # The visit has looked at the whole order by its end, and a cart's page must not know that.
    lines["time"] = lines["began"]
    return _few_of_each_visit(following), _few_of_each_visit(lines)


def sampled(steps: Arrays, size: int) -> Arrays:
    """The steps with the lowest keys, which is a random sample. Sorted by key."""
    steps = steps.take(steps["key"].argsort(kind="stable"))
    return steps.take(run_numbers(steps["key"]) < size)


def as_searches(steps: Arrays) -> np.ndarray:
    firsts = steps.take(run_starts(steps["key"]))
    lists = np.zeros(firsts.size, LIST)
    lists["time"] = firsts["time"]
    lists["owners"][:, SESSION] = firsts["session"]
    lists["owners"][:, USER] = firsts["user"]
    return lists


def _few_of_each_visit(steps: Arrays) -> Arrays:
    firsts = run_starts(steps["key"])
    is_kept = ranks_within(steps["visit"][firsts], 1.0 * steps["key"][firsts]) <= MAX_PER_VISIT
    return steps.take(is_kept[run_numbers(steps["key"])])
