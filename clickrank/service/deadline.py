"""Work in threads of its own, which a caller's departure or a deadline can call off."""

import asyncio
import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from starlette.types import Receive

T = TypeVar("T")
_USEFUL_SHARE = 0.2
"""Work is not begun with less than this share of its time left. In a long queue every request would
otherwise be begun just too late, and none would be ranked."""


class UnavailableError(Exception):
    """The caller should try again."""


class CallerGoneError(Exception):
    pass


class Ticket:
    """The right to answer one request, which only one side gets: its work, or its deadline."""

    def __init__(self, seconds: float = math.inf):
        self._start_by = time.monotonic() + seconds * (1 - _USEFUL_SHARE)
        self._claim = threading.Lock()

    def is_worth_starting(self) -> bool:
        return not self._claim.locked() and time.monotonic() < self._start_by

    def claim(self) -> bool:
        """True for the first caller only."""
        return self._claim.acquire(blocking=False)


class Lane:
    """Threads for one kind of work, so that it never waits for another kind."""

    def __init__(self, name: str, threads: int, max_waiting: int):
        self._pool = ThreadPoolExecutor(threads, f"clickrank-{name}")
        self._places = threading.Semaphore(threads + max_waiting)

    def submit(self, work: Callable[[], T]) -> "asyncio.Future[T]":
        """Raises UnavailableError if too much is waiting."""
        if not self._places.acquire(blocking=False):
            raise UnavailableError("The service has too much to do. Try again.")

        def freeing_its_place() -> T:
            try:
                return work()
            finally:
                self._places.release()

        return asyncio.get_running_loop().run_in_executor(self._pool, freeing_its_place)

    async def within(
        self, seconds: float | None, work: Callable[[Ticket], T | None], receive: Receive
    ) -> T | None:
        """The work's result, or None if there is none in time. Raises CallerGoneError.

        The work must claim its ticket before it does anything that lasts.
        """
        ticket = Ticket(seconds or math.inf)
        try:
            result = self.submit(lambda: work(ticket) if ticket.is_worth_starting() else None)
        except UnavailableError:
            return None
        # The body has been read, so the next message is the end of the connection.
        departure = asyncio.ensure_future(receive())
        try:
            waits: list[asyncio.Future] = [result, departure]
            await asyncio.wait(waits, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
            if result.done() or not ticket.claim():
                if (found := await result) is not None:
                    return found
            else:
                result.add_done_callback(asyncio.Future.exception)  # nobody is left to tell
            if departure.done():
                raise CallerGoneError
            return None
        finally:
            departure.cancel()

    def close(self) -> None:
        """Waits for the work that was submitted."""
        self._pool.shutdown()
