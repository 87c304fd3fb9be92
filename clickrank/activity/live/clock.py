"""The present, as the events tell it."""

import math
import time
from collections import deque
from collections.abc import Iterable
from statistics import median_low

VOTERS = 101
_RECOUNT = 16


class Clock:
    """Each record has one vote, so a wrong time moves nothing."""

    def __init__(self, votes: Iterable[float] = ()) -> None:
        self.votes = deque(votes, VOTERS)
        self._median = median_low(self.votes or [-math.inf])
        self._uncounted = 0

    def vote(self, seconds: float) -> None:
        self.votes.append(seconds)
        self._uncounted += 1
        if self._uncounted >= _RECOUNT:
            self._median = median_low(self.votes)
            self._uncounted = 0

    @property
    def present(self) -> float:
        """What ages go by. It never runs ahead of this machine's clock."""
        return min(self._median, time.time())

    @property
    def is_ahead(self) -> bool:
        return self._median > time.time()

    @property
    def horizon(self) -> float:
        """Later events are from a clock that is ahead of this machine's and of most callers'."""
        return max(self._median, time.time())
