"""Records that the log has and the store lacks, until the store takes them."""

import threading
from collections import deque
from datetime import UTC, datetime, timedelta
from pathlib import Path

from clickrank.traffic.erasures import erasers_of, without_erased
from clickrank.traffic.journal import LONG_TIMEOUT
from clickrank.traffic.log import log_files, read_file, refresh_log
from clickrank.traffic.records import Answer, Reported, arrival
from clickrank.traffic.store import Store, encoded

MAX_BYTES = 32 << 20
RESTORED = timedelta(hours=24)
"""A state knows a list again for so long, so none that it has already counts twice."""


class Backlog:
    """Safe in any thread. A record keeps its time, so one that did reach the store is a copy."""

    def __init__(self, log: Path):
        self._log = log
        self._records: deque[bytes] = deque()
        self._size = 0
        self._lock = threading.Lock()

    @property
    def is_full(self) -> bool:
        return self._size >= MAX_BYTES

    def add(self, data: bytes) -> None:
        with self._lock:
            self._records.append(data)
            self._size += len(data)

    def restore(self) -> None:
        """For a store that has lost its data: the log's latest records, as many as fit."""
        refresh_log([self._log])
        since = datetime.now(UTC) - RESTORED
        latest: list[tuple[float, bytes]] = []
        size = 0
        for path in sorted(log_files(self._log, since), reverse=True):
            records = (
                record for record in read_file(path) if isinstance(record, Answer | Reported)
            )
            of_file = [(arrival(record), encoded(record)) for record in records]
            latest += [pair for pair in of_file if pair[0] > since.timestamp()]
            size += sum(len(data) for _, data in of_file)
            if size >= MAX_BYTES:
                break
        for _, data in sorted(latest):
            self.add(data)
        with self._lock:
            while self.is_full:
                self._size -= len(self._records.popleft())

    def write(self, store: Store) -> bool:
        """Returns whether there was any. Raises StoreError, and keeps what is left.

        Only one thread may call it.
        """
        if not self._records:
            return False
        erasers = erasers_of(self._log)
        for eraser in erasers:
            eraser.learn(self._records.copy)
        while self._records:
            if data := without_erased(self._records[0], erasers).strip():
                store.append(data, LONG_TIMEOUT)
            with self._lock:
                self._size -= len(self._records.popleft())
        return True
