"""Giving items that no visitor has seen yet a place in view, so that they can prove themselves."""

from collections import OrderedDict

import numpy as np

from clickrank.service.versions import Loaded
from clickrank.serving.rules.effects import NO_EFFECT, Effects
from encoders.columns.tally import look_up

NEW_ITEM = "(new item)"
"""Stands in the log where a rule's name would."""
POSITION = 3
MAX_LIFTS = 300
"""For one item, in one process."""
_REMEMBERED = 100_000


class Novelty:
    def __init__(self) -> None:
        self._lifts: OrderedDict[int, int] = OrderedDict()

    def choose(
        self,
        loaded: Loaded,
        keys: np.ndarray,
        order: np.ndarray,
        effects: Effects,
        random: np.random.Generator,
    ) -> int | None:
        """The row of a new item from further down, which no rule moves.

        An item is new if the training log lacks it. Those that the catalog lacked too come first.
        """
        shown = loaded.shown_items
        rows = order[POSITION:]
        rows = rows[look_up(shown, shown, keys[rows], 0) != keys[rows]] if len(shown) else rows[:0]
        is_free = [effects.rows[row] == NO_EFFECT for row in rows.tolist()]
        is_due = [self._lifts.get(key, 0) < MAX_LIFTS for key in keys[rows].tolist()]
        rows = np.sort(rows[np.array(is_free, bool) & np.array(is_due, bool)])
        if (is_unlisted := loaded.overlay.rows(keys[rows], np.inf) < 0).any():
            rows = rows[is_unlisted]
        return int(random.choice(rows)) if len(rows) else None

    def count(self, key: int) -> None:
        self._lifts[key] = self._lifts.pop(key, 0) + 1
        if len(self._lifts) > _REMEMBERED:
            self._lifts.popitem(last=False)
