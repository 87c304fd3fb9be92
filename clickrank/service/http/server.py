"""Runs the service in one process, or in several that end with their parent."""

import gc
import logging
import multiprocessing
import os
import shutil
import signal
import sys
import tempfile
import threading
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from pathlib import Path
from typing import Any

import uvicorn
from fastapi import FastAPI

from clickrank.io.remote import UnreachableError
from clickrank.ranking.ranker import Ranker
from clickrank.service.access import Access
from clickrank.service.buckets import check_buckets
from clickrank.service.http.app import create_app
from clickrank.service.http.protocol import TimeLimitedProtocol
from clickrank.service.metrics import SHARED_FOLDER
from clickrank.service.service import Service
from clickrank.service.settings import Settings
from clickrank.service.upkeep import TURN_SECONDS
from clickrank.traffic.store import open_store
from clickrank.util import progress

DRAIN_SECONDS = 20
CLOSE_SECONDS = 10
"""What a worker without a parent gets, after draining, to close the service."""
_OBJECTS_PER_COLLECTION = 20_000
_SETTINGS = "CLICKRANK_API_SETTINGS"
_IN_MEMORY = Path("/dev/shm")
_log = logging.getLogger("clickrank")


def serve(settings: Settings) -> None:
    access = Access.of(settings)
    warnings = check_buckets(settings)
    waiting = [own.why_no_model() for own in settings.each_model()]
    for warning in filter(None, [*warnings, *waiting]):
        _log.warning(warning)
    if settings.workers == 1:
        return _run(_prepared_app(settings, access), settings)
    _check_for_workers(settings)
    # Metrics are mapped files, and writing to one on a full disk would kill the worker.
    place = _IN_MEMORY if _IN_MEMORY.is_dir() else None
    with tempfile.TemporaryDirectory(prefix="clickrank-metrics-", dir=place) as folder:
        os.environ |= {_SETTINGS: settings.model_dump_json(), SHARED_FOLDER: folder}
        os.environ.setdefault("OMP_NUM_THREADS", "1")
        return _run(f"{__name__}:{worker_app.__name__}", settings)


def worker_app() -> FastAPI:
    watch = ParentWatch(os.environ[SHARED_FOLDER], DRAIN_SECONDS + CLOSE_SECONDS)
    logging.basicConfig(format="%(message)s")
    _log.setLevel(logging.INFO)
    settings = Settings.model_validate_json(os.environ[_SETTINGS])
    app = _prepared_app(settings, Access.of(settings))
    watch.attach(app)
    return app


def _prepared_app(settings: Settings, access: Access) -> FastAPI:
    """For a process that does nothing else."""
    # A request gives up the GIL many times, and may wait this long for it each time.
    sys.setswitchinterval(TURN_SECONDS)
    # A full collection would otherwise walk all that the libraries have made, for about 100 ms.
    gc.collect()
    gc.freeze()
    gc.set_threshold(_OBJECTS_PER_COLLECTION)  # by default, every few requests would start one
    with progress.shown("starting") if settings.workers == 1 else nullcontext():
        return create_app(Service(settings), access)


def _check_for_workers(settings: Settings) -> None:
    """Reports a mistake once, where each worker would die of it and be started again."""
    needs_store = bool(settings.store or settings.log)
    for own in (own for own in settings.each_model() if not own.why_no_model()):
        try:
            path = own.bundle()
        except UnreachableError:  # each worker waits for it
            continue
        ranker = Ranker.load_for_batches(path, trusted=settings.trusted)
        with progress.shown("starting"):
            ranker.warm_up()  # so that the workers find the kernels compiled
        needs_store = needs_store or ranker.bundle.activity is not None
    if needs_store:
        open_store(settings.store, settings.store_folder, settings.name).close()


def _run(app: FastAPI | str, settings: Settings) -> None:
    uvicorn.run(
        app,
        factory=isinstance(app, str),
        host=settings.host,
        port=settings.port,
        workers=settings.workers,
        http=TimeLimitedProtocol,
        ws="none",  # an upgraded connection would leave the protocol with its timer running
        access_log=False,
        timeout_keep_alive=settings.keep_alive_seconds,
        timeout_graceful_shutdown=DRAIN_SECONDS,
        timeout_worker_healthcheck=60,  # loading a large model keeps a worker from answering
    )


class ParentWatch:
    """Also removes `folder` then, which the parent would have done."""

    def __init__(self, folder: str, exit_seconds: float):
        self._folder = folder
        self._exit_seconds = exit_seconds
        self._is_serving = False
        self._is_orphan = False
        threading.Thread(target=self._watch, name="parent-watch", daemon=True).start()

    def attach(self, app: FastAPI) -> None:
        """Until the app has started there is nothing to drain, and an orphan exits at once."""
        inner = app.router.lifespan_context

        @asynccontextmanager
        async def lifespan(app: FastAPI) -> AsyncIterator[Any]:
            try:
                async with inner(app) as state:
                    self._is_serving = True
                    yield state
            finally:
                # Uvicorn ends by raising the signal again, so `atexit` would not run.
                if self._is_orphan:
                    self._remove_folder()

        app.router.lifespan_context = lifespan

    def _watch(self) -> None:
        parent = multiprocessing.parent_process()
        if parent is None:
            return
        parent.join()
        self._is_orphan = True
        if self._is_serving:
            os.kill(os.getpid(), signal.SIGTERM)
            time.sleep(self._exit_seconds)
        self._remove_folder()
        os._exit(1)

    def _remove_folder(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)
