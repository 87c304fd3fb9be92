"""The service's Prometheus metrics. See docs/service.md."""

import os
import time
from collections.abc import Mapping
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"
"""The client library's variable for the folder in which several processes keep their metrics."""
_BUCKETS = (0.001, 0.002, 0.004, 0.008, 0.016, 0.032, 0.064, 0.125, 0.25, 0.5, 1, 4)


class Metrics:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"clickrank_{name}", meaning, labels, registry=registry)

        self.seconds = Histogram(
            "clickrank_request_seconds",
            "Time to answer",
            ["route", "status"],
            buckets=_BUCKETS,
            registry=registry,
        )
        self.events = counter("events", "Events posted", "outcome")
        self.item_changes = counter("item_changes", "Changes to items posted", "outcome")
        self.candidates = counter("candidates", "Items ranked")
        self.unknown_ids = counter("unknown_ids", "Ids that the model does not know", "column")
        self.warnings = counter("warnings", "Warnings in answers")
        self.late = counter("late_answers", "Answers in the engine's order, past the deadline")
        self.store_errors = counter("store_errors", "Reads and writes of the store that failed")
        self.log_errors = counter("log_errors", "Writes to the log that failed")
        self.beacons = counter("beacons", "Events from browsers, and refused beacons", "outcome")
        self.messages = counter("kafka_messages", "Messages read from Kafka", "outcome")
        self.lag = Gauge(
            "clickrank_kafka_lag",
            "Messages that are not committed yet",
            ["topic"],
            multiprocess_mode="livesum",
            registry=registry,
        )
        self._drift = Gauge(
            "clickrank_drift",
            "1 for what the monitor last found to differ from training",
            ["model", "column", "kind"],
            multiprocess_mode="mostrecent",
            registry=registry,
        )
        self._drifted: set[tuple[str, str, str]] = set()
        self.unreadable = Gauge(
            "clickrank_unreadable_events",
            "Stored events and records that the served version cannot read",
            multiprocess_mode="mostrecent",  # each worker reads the whole store
            registry=registry,
        )
        self._model = Gauge(
            "clickrank_model",
            "1 for the version being served",
            ["version"],
            multiprocess_mode="mostrecent",
            registry=registry,
        )
        self._versions: list[str] = []

    def answered(self, n_candidates: int, n_warnings: int, unknown: Mapping[str, int]) -> None:
        self.candidates.inc(n_candidates)
        if n_warnings:
            self.warnings.inc(n_warnings)
        for name, count in unknown.items():
            self.unknown_ids.labels(name).inc(count)

    def serving(self, versions: list[str]) -> None:
        for version in {*self._versions, *versions}:
            self._model.labels(version).set(version in versions)
        self._versions = versions

    def drifting(self, found: set[tuple[str, str, str]]) -> None:
        self._drifted |= found
        for labels in self._drifted:
            self._drift.labels(*labels).set(labels in found)

    def text(self) -> bytes:
        if SHARED_FOLDER not in os.environ:
            return generate_latest(self._registry)
        MultiProcessCollector(of_all_workers := CollectorRegistry())
        return generate_latest(of_all_workers)


class Timing:
    def __init__(self, app: ASGIApp, metrics: Metrics):
        self._app = app
        self._histogram = cache(metrics.seconds.labels)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        start, end, status = time.perf_counter(), None, 500

        async def noting(message: Message) -> None:
            nonlocal end, status
            status = message.get("status", status)
            await send(message)
            end = time.perf_counter()  # work that follows the answer keeps no caller waiting

        try:
            return await self._app(scope, receive, noting)
        finally:
            # The route's pattern: a path may hold a user's id, and callers can make up any number.
            route = getattr(scope.get("route"), "path", "other")
            seconds = (time.perf_counter() if end is None else end) - start
            self._histogram(route, status).observe(seconds)
