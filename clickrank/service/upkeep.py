"""The jobs that a service repeats, each in a thread of its own, so that none holds up another."""

import logging
import threading
import time
from collections.abc import Callable, Mapping

STOP_SECONDS = 5.0
TURN_SECONDS = 0.000_3
"""For how long a thread may keep the interpreter from another. Python's own is 5 ms."""
_log = logging.getLogger("clickrank")


class Upkeep:
    def __init__(self, pauses: Mapping[Callable[[], None], float], stop: threading.Event):
        """`pauses` has the seconds between the runs of each job."""
        self._stop = stop
        self._threads = [
            threading.Thread(target=self._repeat, args=job, daemon=True) for job in pauses.items()
        ]
        for thread in self._threads:
            thread.start()

    def close(self) -> None:
        self._stop.set()
        deadline = time.monotonic() + STOP_SECONDS
        for thread in self._threads:
            thread.join(max(deadline - time.monotonic(), 0))

    def _repeat(self, job: Callable[[], None], pause: float) -> None:
        while not self._stop.wait(pause):
            try:
                job()
            except Exception:
                _log.exception("The service's job %s failed, and will run again.", job.__name__)
