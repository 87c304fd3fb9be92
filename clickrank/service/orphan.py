"""Ending a worker whose parent was killed, so that it does not hold the port."""

import multiprocessing
import os
import shutil
import signal
import threading
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from fastapi import FastAPI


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
