"""Dask workers in place of threads. They must see the workdir and the logs at the same paths."""

import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import dask.array
import distributed
import numpy as np
import xgboost.dask
from scipy import sparse

from clickrank.config import Cluster
from clickrank.features.table import ExampleSource, parts_of
from clickrank.io.fields import TEST, TRAIN, VALIDATION
from clickrank.model.boosting import Schedule, boost
from clickrank.util.errors import ClickrankError
from clickrank.util.groups import run_numbers
from clickrank.util.workers import R, T, mark_as_worker

WAIT_SECONDS = 30


class DaskBackend:
    def __init__(self, client: distributed.Client):
        self.client = client

    def map(self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """Work on a part can be repeated, so Dask makes up for a lost worker by itself."""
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
        addresses = sorted(self.client.nthreads())[: len(parts_of(table, TRAIN))]
        training = xgboost.dask.DaskQuantileDMatrix(
            self.client, **self._arrays(table, TRAIN, addresses), max_bin=schedule.params["max_bin"]
        )
        validation = None
        if parts_of(table, VALIDATION):
            arrays = self._arrays(table, VALIDATION, addresses)
            validation = xgboost.dask.DaskDMatrix(self.client, **arrays)

        def train(*arguments: Any, evals_result: dict[str, Any], **options: Any) -> xgboost.Booster:
            result = xgboost.dask.train(self.client, *arguments, **options)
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
            for name, found in chunks.items():
                meta = sparse.csr_matrix((0, 0)) if name == "data" else np.zeros(0)
                shape = (rows, width)[: meta.ndim]
                found.append(dask.array.from_delayed(dask.delayed(read)[name], shape, meta=meta))
            first += rows
        return {name: dask.array.concatenate(found) for name, found in chunks.items()}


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
        yield DaskBackend(client)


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
