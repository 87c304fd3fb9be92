"""Clients that cost little CPU, since they share the cores with the service."""

import asyncio
import http.client
import json
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

_HEADERS = {"content-type": "application/json"}


class Caller:
    """One request at a time, over one connection."""

    def __init__(self, port: int):
        self._connection = http.client.HTTPConnection("127.0.0.1", port, timeout=120)

    def post(self, route: str, body: bytes | dict[str, Any], method: str = "POST") -> bytes:
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self._connection.request(method, route, data, _HEADERS)
        response = self._connection.getresponse()
        answer = response.read()
        if response.status != 200:
            raise RuntimeError(f"{route} answered {response.status}: {answer!r}")
        return answer


def as_new_search(body: bytes, search_id: str) -> bytes:
    """Or the service would take a body that comes again for a reload, which costs less."""
    return body.replace(b'"query": {', b'"query": {"search_id": "%s", ' % search_id.encode(), 1)


class Load(NamedTuple):
    per_second: float
    milliseconds: np.ndarray
    late: int
    """Answers in the engine's order."""

    def __str__(self) -> str:
        p50, p99, longest = np.quantile(self.milliseconds, [0.5, 0.99, 1])
        return (
            f"{self.per_second:,.0f} requests a second; p50 {p50:.1f} ms, p99 {p99:.1f} ms "
            f"({p99 / p50:.1f}× p50), longest {longest:.0f} ms; "
            f"{self.late:,} of {len(self.milliseconds):,} past the deadline"
        )


def load(
    ports: Sequence[int], bodies: Sequence[bytes], count: int, callers: int, rate: float = 0
) -> Load:
    """Each caller sends as soon as it has its answer, or else all keep to an even `rate`.

    A request's time then runs from when it was due, so a stall counts for all that it holds up.
    """
    times, late = [], []
    numbers = iter(range(count))

    async def call(port: int, started: float) -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for number in numbers:
            begun = time.perf_counter()
            if rate and (due := started + number / rate) < begun:
                begun = due
            elif rate:
                await asyncio.sleep(due - begun)
                begun = time.perf_counter()
            body = as_new_search(bodies[number % len(bodies)], f"{started}-{number}")
            head = "POST /rank HTTP/1.1\r\nhost: a\r\ncontent-type: application/json\r\n"
            writer.write(f"{head}content-length: {len(body)}\r\n\r\n".encode() + body)
            headers = await reader.readuntil(b"\r\n\r\n")
            length = int(headers.partition(b"content-length: ")[2].partition(b"\r")[0])
            answer = await reader.readexactly(length)
            if not headers.startswith(b"HTTP/1.1 200"):
                raise RuntimeError(f"/rank answered {answer!r}")
            times.append(time.perf_counter() - begun)
            late.append(b"deadline" in answer[-200:])
        writer.close()

    async def everyone() -> float:
        started = time.perf_counter()
        await asyncio.gather(*(call(ports[n % len(ports)], started) for n in range(callers)))
        return time.perf_counter() - started

    seconds = asyncio.run(everyone())
    return Load(count / seconds, 1_000 * np.array(times), sum(late))
