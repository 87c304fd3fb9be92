"""Uvicorn's HTTP, with a time limit on sending a request, and word of a caller who has left."""

import asyncio
import json
from collections.abc import Callable

from starlette.types import Scope
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

REQUEST_SECONDS = 10.0
"""From a request's first byte to its last, and from a new connection to its first request's."""
HAS_LEFT = "clickrank.has_left"


def departure_check(scope: Scope) -> Callable[[], bool]:
    """Tells in any thread whether the caller has closed the connection."""
    return scope.get("extensions", {}).get(HAS_LEFT, {}).get("check", bool)


class TimeLimitedProtocol(HttpToolsProtocol):
    """A later request that arrives in one piece starts no timer."""

    _timer: asyncio.TimerHandle | None = None
    _in_head = True
    _in_body = False
    _is_lost = False

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._start_timer()

    def connection_lost(self, exc: Exception | None) -> None:
        self._is_lost = True
        self._stop_timer()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if self._in_head or self._in_body:
            if self._timer is None:
                self._start_timer()
        elif self.cycle.response_complete:
            # Any data stops uvicorn's keep-alive timer, even the end of a body that was refused.
            self.timeout_keep_alive_task = self.loop.call_later(
                self.timeout_keep_alive, self.timeout_keep_alive_handler
            )

    def on_message_begin(self) -> None:
        self._in_head = True
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self.scope.setdefault("extensions", {})[HAS_LEFT] = {"check": self._has_left}
        super().on_headers_complete()
        self._in_head = False
        self._in_body = True

    def on_message_complete(self) -> None:
        self._in_body = False
        self._stop_timer()
        super().on_message_complete()

    def _has_left(self) -> bool:
        return self._is_lost

    def _start_timer(self) -> None:
        self._timer = self.loop.call_later(REQUEST_SECONDS, self._time_out)

    def _stop_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None

    def _time_out(self) -> None:
        if self._is_held_up_by_us():
            self._start_timer()
            return
        is_answered = self._in_body and self.cycle.response_started
        if not is_answered and not self.transport.is_closing():
            self.transport.write(_timeout_response())
        if self.transport.get_write_buffer_size():  # closing would wait for the caller to read
            self.transport.abort()
        else:
            self.transport.close()

    def _is_held_up_by_us(self) -> bool:
        """Whether an earlier request awaits its answer, or the app has not asked for the body."""
        if self.cycle is None or self.cycle.response_complete:
            return False
        if self._in_head or self.pipeline:
            return True
        return self.flow.read_paused or self.cycle.waiting_for_100_continue


def _timeout_response() -> bytes:
    body = json.dumps({"detail": f"The request did not arrive within {REQUEST_SECONDS:g} s."})
    head = [
        "HTTP/1.1 408 Request Timeout",
        "content-type: application/json",
        f"content-length: {len(body)}",
        "connection: close",
    ]
    return "\r\n".join([*head, "", body]).encode()
