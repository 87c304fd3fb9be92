"""The present, as the events tell it."""

import math
import time
from collections import deque
from statistics import median_low

RECENT, STEADY = 15, 101


class Clock:
    """Each record has one vote, so a wrong time moves nothing. It never runs ahead of ours."""

    def __init__(self) -> None:
        self._votes = deque[float](maxlen=STEADY)

    def vote(self, seconds: float) -> None:
        self._votes.append(seconds)

    @property
    def now(self) -> float:
        return min(median_low(list(self._votes)[-RECENT:] or [-math.inf]), time.time())

    @property
    def steady(self) -> float:
        """For what cannot be undone: it takes many more records to move this forward."""
        return min(median_low(self._votes or [-math.inf]), self.now)
