"""Runs the service in one process or in several."""

import gc
import logging
import os
import sys
import tempfile
from pathlib import Path

import uvicorn
from fastapi import FastAPI

from clickrank.model.registry import find_bundle
from clickrank.service.access import Access
from clickrank.service.app import create_app
from clickrank.service.metrics import SHARED_FOLDER
from clickrank.service.orphan import ParentWatch
from clickrank.service.protocol import TimeLimitedProtocol
from clickrank.service.service import Service
from clickrank.service.settings import Settings
from clickrank.serving.ranker import Ranker
from clickrank.traffic.store import open_store

DRAIN_SECONDS = 20
CLOSE_SECONDS = 10
"""What a worker without a parent gets, after draining, to close the service."""
_SWITCH_SECONDS = 0.000_3
_SETTINGS = "CLICKRANK_API_SETTINGS"
_IN_MEMORY = Path("/dev/shm")
_log = logging.getLogger("clickrank")


def serve(settings: Settings) -> None:
    access = Access.of(settings)
    waiting = [own.why_no_model() for own in settings.each_model()]
    for warning in filter(None, [access.warning, *waiting]):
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
    sys.setswitchinterval(_SWITCH_SECONDS)
    # A full collection would otherwise walk all that the libraries have made, for about 100 ms.
    gc.collect()
    gc.freeze()
    return create_app(Service(settings), access)


def _check_for_workers(settings: Settings) -> None:
    """Reports a mistake once, where each worker would die of it and be started again."""
    needs_store = bool(settings.store or settings.log)
    for own in (own for own in settings.each_model() if not own.why_no_model()):
        path = find_bundle(own.model, settings.workdir)
        ranker = Ranker.load_for_batches(path, trusted=settings.trusted)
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
