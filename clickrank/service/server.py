"""Runs the service in one process or in several."""

import logging
import os
import tempfile
from pathlib import Path

import uvicorn
from fastapi import FastAPI

from clickrank.service.access import Access
from clickrank.service.app import create_app
from clickrank.service.metrics import SHARED_FOLDER
from clickrank.service.service import Service
from clickrank.service.settings import Settings

DRAIN_SECONDS = 20
_SETTINGS = "CLICKRANK_API_SETTINGS"
_IN_MEMORY = Path("/dev/shm")
_log = logging.getLogger("clickrank")


def serve(settings: Settings) -> None:
    access = Access.of(settings)
    service = Service(settings)  # also with workers, so that a mistake is reported once
    for warning in filter(None, [access.warning, service.model.waiting]):
        _log.warning(warning)
    if settings.workers == 1:
        return _run(create_app(service, access), settings)
    service.close()
    del service
    # Metrics are mapped files, and writing to one on a full disk would kill the worker.
    with tempfile.TemporaryDirectory(dir=_IN_MEMORY if _IN_MEMORY.is_dir() else None) as folder:
        os.environ |= {_SETTINGS: settings.model_dump_json(), SHARED_FOLDER: folder}
        os.environ.setdefault("OMP_NUM_THREADS", "1")
        return _run(f"{__name__}:{worker_app.__name__}", settings)


def worker_app() -> FastAPI:
    logging.basicConfig(format="%(message)s")
    _log.setLevel(logging.INFO)
    settings = Settings.model_validate_json(os.environ[_SETTINGS])
    return create_app(Service(settings), Access.of(settings))


def _run(app: FastAPI | str, settings: Settings) -> None:
    uvicorn.run(
        app,
        factory=isinstance(app, str),
        host=settings.host,
        port=settings.port,
        workers=settings.workers,
        access_log=False,
        timeout_graceful_shutdown=DRAIN_SECONDS,
        timeout_worker_healthcheck=60,  # loading a large model keeps a worker from answering
    )
