"""Dask workers in place of threads. They must see the workdir and the logs at the same paths."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import dask.array
import distributed
import numpy as np
import xgboost.collective
import xgboost.dask
from scipy import sparse

from clickrank.config import Cluster
from clickrank.features.table import ExampleSource, parts_of
from clickrank.io.fields import TEST, TRAIN, VALIDATION
from clickrank.model.trainer import Schedule, boost
from clickrank.util.errors import ClickrankError
from clickrank.util.groups import run_numbers
from clickrank.util.progress import counted
from clickrank.util.workers import R, T, mark_as_worker

WAIT_SECONDS = 30
PEER_SECONDS = 300  # XGBoost's own wait for a silent worker, 30 minutes, would hold up the next run
_RESUME = "Run again: the stages that finished are kept."


class DaskBackend:
    def __init__(self, client: distributed.Client):
        self.client = client
        self._address = client.scheduler.address
        self._trainers: list[str] = []
        self._last_staffed = time.monotonic()

    def map(self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        return counted(self._on_workers(function, items), items)

    def _on_workers(self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """Work on a part can be repeated, so Dask makes up for a lost worker by itself."""
        with self._losses_explained():
            shared = self.client.submit(_same, _NotATask(function), pure=False)
            ahead, pending = 2 * sum(self.client.nthreads().values()), deque[distributed.Future]()
            for item in items:
                pending.append(self.client.submit(_call, shared, _NotATask(item), pure=False))
                if len(pending) > ahead:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()

    def train(
        self, table: ExampleSource, schedule: Schedule
    ) -> tuple[xgboost.Booster, list[float]]:
        try:
            with self._losses_explained():
                self.client.wait_for_workers(1, timeout=WAIT_SECONDS + 1)
                self._trainers = sorted(self.client.nthreads())[: len(parts_of(table, TRAIN))]
                return self._train(table, schedule, self._trainers)
        finally:
            self._trainers = []

    def watch(self, stop: threading.Event) -> None:
        """Cancels work that cannot finish, for which Dask would wait forever."""
        while not stop.wait(1):
            if self._loss():
                with suppress(Exception):  # without a scheduler, the client cancels it by itself
                    keys = list(self.client.futures)
                    self.client.cancel([distributed.Future(key, self.client) for key in keys])

    def _loss(self) -> str | None:
        try:
            workers = self.client.nthreads()
        except Exception:  # which one depends on how far the client is in closing
            return f"The Dask scheduler at {self._address} no longer answers."
        if workers:
            self._last_staffed = time.monotonic()
        for address in set(self._trainers) - set(workers):
            return f"The Dask worker at {address} was lost during training."
        if time.monotonic() - self._last_staffed > WAIT_SECONDS:
            return f"The Dask scheduler at {self._address} has had no worker for {WAIT_SECONDS} s."
        return None

    @contextmanager
    def _losses_explained(self) -> Iterator[None]:
        try:
            yield
        except ClickrankError:
            raise
        except Exception as error:
            if loss := self._loss():
                raise ClickrankError(f"{loss} {_RESUME}") from None
            if isinstance(error, CancelledError | distributed.KilledWorker):
                raise ClickrankError(
                    f"The Dask cluster gave up: {error} See its logs; the scheduler and the "
                    f"workers need this version of clickrank. {_RESUME}"
                ) from None
            if isinstance(error, xgboost.core.XGBoostError) and "/collective/" in str(error):
                raise ClickrankError(
                    f"The Dask workers at {', '.join(self._trainers)} lost touch during training. "
                    f"They must reach each other and the scheduler's host on any port. {_RESUME}"
                ) from error
            raise

    def _train(
        self, table: ExampleSource, schedule: Schedule, addresses: list[str]
    ) -> tuple[xgboost.Booster, list[float]]:
        training = xgboost.dask.DaskQuantileDMatrix(
            self.client, **self._arrays(table, TRAIN, addresses), max_bin=schedule.params["max_bin"]
        )
        validation = None
        if parts_of(table, VALIDATION):
            arrays = self._arrays(table, VALIDATION, addresses)
            validation = xgboost.dask.DaskDMatrix(self.client, **arrays)

        def train(*arguments: Any, evals_result: dict[str, Any], **options: Any) -> xgboost.Booster:
            peers = xgboost.collective.Config(retry=1, timeout=PEER_SECONDS)
            result = xgboost.dask.train(self.client, *arguments, coll_cfg=peers, **options)
            evals_result.update(result["history"])
            return result["booster"]

        return boost(schedule, training, validation, train)

    def _arrays(self, table: ExampleSource, subset: str, addresses: list[str]) -> dict[str, Any]:
        """One chunk per part, read by the worker that trains on it."""
        chunks: dict[str, list[Any]] = {"data": [], "label": [], "qid": [], "base_margin": []}
        first, width = 0, table.examples(0, TEST).matrix.shape[1]
        for number, part in enumerate(parts_of(table, subset)):
            rows, address = table.sizes(subset)[part], addresses[number % len(addresses)]
            read = self.client.submit(
                _read, _NotATask(table), part, subset, first, workers=[address], pure=False
            )
            for name, arrays in chunks.items():
                meta = sparse.csr_matrix((0, 0)) if name == "data" else np.zeros(0)
                shape = (rows, width)[: meta.ndim]
                arrays.append(dask.array.from_delayed(dask.delayed(read)[name], shape, meta=meta))
            first += rows
        return {name: dask.array.concatenate(arrays) for name, arrays in chunks.items()}


@contextmanager
def connect(settings: Cluster) -> Iterator[DaskBackend]:
    with ExitStack() as stack:
        # The function that `map` sends may hold encoder tables, so it is large on purpose.
        stack.enter_context(
            dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"})
        )
        address = settings.scheduler or stack.enter_context(
            distributed.LocalCluster(
                n_workers=settings.workers,
                host="127.0.0.1",
                dashboard_address=None,
                scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
                silence_logs=logging.ERROR,
            )
        )
        try:
            client = stack.enter_context(distributed.Client(address, timeout=WAIT_SECONDS))
            client.wait_for_workers(1, timeout=WAIT_SECONDS)
        except (OSError, ValueError) as error:
            raise ClickrankError(
                f"No Dask worker at {address}: {error}. Check [cluster]."
            ) from None
        backend, stop = DaskBackend(client), threading.Event()
        threading.Thread(target=backend.watch, args=[stop], daemon=True).start()
        stack.callback(stop.set)
        yield backend


class _NotATask:
    """Dask would take tuples and lists apart, looking for tasks in them."""

    def __init__(self, value: Any):
        self.value = value


def _same(function: _NotATask) -> _NotATask:
    return function


def _call(function: _NotATask, item: _NotATask) -> Any:
    mark_as_worker()
    return function.value(item.value)


def _read(table: _NotATask, part: int, subset: str, first: int) -> dict[str, Any]:
    examples = table.value.examples(part, subset)
    return {
        "data": examples.matrix,
        "label": examples.grades,
        "qid": first + run_numbers(examples.queries),
        "base_margin": examples.offsets,
    }
