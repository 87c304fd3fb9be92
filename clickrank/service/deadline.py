"""Work in threads of its own, which a caller's departure or a deadline can call off."""

import asyncio
import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, TypeVar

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

    def __init__(self, seconds: float = math.inf, has_left: Callable[[], bool] = bool):
        self.has_left = has_left
        self._start_by = time.monotonic() + seconds * (1 - _USEFUL_SHARE)
        self._claim = threading.Lock()

    def is_worth_starting(self) -> bool:
        is_open = not self._claim.locked() and not self.has_left()
        return is_open and time.monotonic() < self._start_by

    def claim(self) -> bool:
        """True for the first to call it, unless the caller has left."""
        return not self.has_left() and self._claim.acquire(blocking=False)


class Lane:
    """Threads for one kind of work, so that it never waits for another kind.

    An executor and `asyncio.wait` would cost a twentieth of a request.
    """

    def __init__(self, name: str, threads: int, max_waiting: int):
        self._name = f"clickrank-{name}"
        self._n_threads = threads
        self._threads: list[threading.Thread] = []
        self._max_waiting = max_waiting
        self._jobs: SimpleQueue[tuple[Callable[[], Any], asyncio.Future] | None] = SimpleQueue()

    def submit(self, work: Callable[[], T]) -> "asyncio.Future[T]":
        """Raises UnavailableError if too much is waiting."""
        if self._jobs.qsize() >= self._max_waiting:
            raise UnavailableError("The service has too much to do. Try again.")
        while len(self._threads) < self._n_threads:
            self._threads.append(threading.Thread(target=self._work, name=self._name, daemon=True))
            self._threads[-1].start()
        result = asyncio.get_running_loop().create_future()
        self._jobs.put((work, result))
        return result

    async def within(
        self,
        seconds: float | None,
        work: Callable[[Ticket], T | None],
        has_left: Callable[[], bool],
    ) -> T | None:
        """The work's result, or None if there is none in time. Raises CallerGoneError.

        The work must claim its ticket before it does anything that lasts.
        """
        ticket = Ticket(seconds or math.inf, has_left)
        try:
            result = self.submit(lambda: work(ticket) if ticket.is_worth_starting() else None)
        except UnavailableError:
            return None

        def give_up() -> None:
            if ticket.claim():
                _settle(result, None, None)

        timer = result.get_loop().call_later(seconds, give_up) if seconds else None
        try:
            found = await result
        finally:
            if timer:
                timer.cancel()
        if found is None and has_left():
            raise CallerGoneError
        return found

    def close(self) -> None:
        """Waits for the work that was submitted."""
        for _ in self._threads:
            self._jobs.put(None)
        while self._threads:
            self._threads.pop().join()

    def _work(self) -> None:
        while job := self._jobs.get():
            work, result = job
            outcome: tuple[Any, Exception | None]
            try:
                outcome = work(), None
            except Exception as error:
                outcome = None, error
            with suppress(RuntimeError):  # the loop has ended
                result.get_loop().call_soon_threadsafe(_settle, result, *outcome)


def _settle(result: asyncio.Future, value: Any, error: Exception | None) -> None:
    """Unless the deadline has."""
    if result.done():
        return
    if error:
        result.set_exception(error)
    else:
        result.set_result(value)
