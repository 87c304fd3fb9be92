"""The routes."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import numpy as np
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel, ConfigDict, Field

from clickrank.serving.api.bodies import Health, Id, Item, Ranked, Ranking, Refusal
from clickrank.serving.api.limits import BodyLimit
from clickrank.serving.api.live import LiveModel
from clickrank.serving.api.request import read_request
from clickrank.serving.audit import Audit
from clickrank.util.errors import ClickrankError
from clickrank.util.names import listing

REFRESH_SECONDS = 1.0
_REFUSALS: dict[int | str, dict[str, Any]] = {
    400: {"model": Refusal, "description": "The body cannot be decoded."},
    413: {"model": Refusal, "description": "The body is too large."},
    422: {"model": Refusal, "description": "The request does not suit the schema or the model."},
}


def create_app(model: LiveModel, max_items: int, strict: bool = False) -> FastAPI:
    class Candidates(BaseModel):
        model_config = ConfigDict(extra="forbid")
        query: dict[str, Any] = Field({}, description="The query's and the user's columns.")
        items: list[Id | Item] = Field(min_length=1, max_length=max_items)

    @asynccontextmanager
    async def following_the_registry(_: FastAPI) -> AsyncIterator[None]:
        async def follow() -> None:
            while True:
                await asyncio.sleep(REFRESH_SECONDS)
                await asyncio.to_thread(model.refresh)

        task = asyncio.create_task(follow())
        yield
        task.cancel()

    app = FastAPI(title="clickrank", lifespan=following_the_registry)
    app.add_middleware(BodyLimit)
    for mistake in (ClickrankError, RequestValidationError):
        app.add_exception_handler(mistake, _explain)

    @app.post("/rank", responses=_REFUSALS)
    def rank(request: Candidates) -> Ranking:
        loaded = model.loaded
        ranker, audit = loaded.ranker, Audit(loaded.ranker.known_ids)
        items = [dict(item) if isinstance(item, Item) else {"id": item} for item in request.items]
        batch = read_request(ranker, request.query, items, audit)
        if strict and audit.mistakes:
            raise ClickrankError(" ".join(["Refused under --strict:", *audit.mistakes]))
        catalog = ranker.bundle.catalogs.get("items")
        unknown = np.flatnonzero(catalog.rows(batch) < 0).tolist() if catalog else []
        scores = ranker.score_batch(batch)
        return Ranking(
            model=loaded.name,
            items=[
                Ranked(id=items[i]["id"], score=scores[i]) for i in (-scores).argsort(kind="stable")
            ],
            unknown=[items[i]["id"] for i in unknown],
            warnings=audit.warnings,
        )

    @app.get("/health")
    def health() -> Health:
        loaded, problem = model.loaded, model.problem
        item = loaded.ranker.bundle.columns.item
        return Health(
            status="stale" if problem else "ok",
            model=loaded.name,
            digest=loaded.digest,
            needs=[name for name in loaded.ranker.required_columns if name != item],
            problem=problem,
        )

    return app


def _explain(_: Request, error: Exception) -> Response:
    """One sentence, without the echo of the input that FastAPI would add."""
    if isinstance(error, RequestValidationError):
        problems = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
        return JSONResponse({"detail": listing(problems, 3)}, 422)
    return JSONResponse({"detail": str(error)}, 422)
