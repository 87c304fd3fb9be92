"""The routes."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

import numpy as np
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel, ConfigDict, Field, StrictInt

from clickrank.serving.api.live import LiveModel
from clickrank.util.errors import ClickrankError
from clickrank.util.names import listing

MAX_BODY_BYTES = 2_000_000
REFRESH_SECONDS = 1.0
Id = str | StrictInt


class Item(BaseModel):
    """Further keys are columns. They take the place of the catalog's values."""

    model_config = ConfigDict(extra="allow")
    id: Id


class Ranked(BaseModel):
    id: Id
    score: float


class Ranking(BaseModel):
    model: str
    items: list[Ranked] = Field(description="Best first.")
    unknown: list[Id] = Field(description="Not in the catalog; ranked without its columns.")


def create_app(model: LiveModel, max_items: int) -> FastAPI:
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
    app.middleware("http")(_limit_size)
    for mistake in (ClickrankError, RequestValidationError):
        app.add_exception_handler(mistake, _explain)

    @app.post("/rank")
    def rank(request: Candidates) -> Ranking:
        loaded = model.loaded
        items = [dict(item) if isinstance(item, Item) else {"id": item} for item in request.items]
        scores, unknown = loaded.score(request.query, items)
        return Ranking(
            model=loaded.name,
            items=[
                Ranked(id=items[i]["id"], score=scores[i]) for i in (-scores).argsort(kind="stable")
            ],
            unknown=[items[i]["id"] for i in np.flatnonzero(unknown)],
        )

    @app.get("/health")
    def health() -> dict[str, Any]:
        loaded = model.loaded
        needs = [
            n for n in loaded.ranker.required_columns if n != loaded.ranker.bundle.columns.item
        ]
        return {"status": "ok", "model": loaded.name, "needs": needs, "problem": model.problem}

    return app


async def _limit_size(
    request: Request, proceed: Callable[[Request], Awaitable[Response]]
) -> Response:
    if "transfer-encoding" in request.headers:
        return JSONResponse({"detail": "Send the body with a Content-Length."}, 411)
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        return JSONResponse({"detail": f"The body is over {MAX_BODY_BYTES:,} bytes."}, 413)
    return await proceed(request)


def _explain(_: Request, error: Exception) -> Response:
    """One sentence, without the echo of the input that FastAPI would add."""
    if isinstance(error, RequestValidationError):
        problems = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
        return JSONResponse({"detail": listing(problems, 3)}, 422)
    return JSONResponse({"detail": str(error)}, 422)
