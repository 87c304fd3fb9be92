"""The routes."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import BaseModel, ConfigDict, Field
from pydantic_core import to_json
from starlette.background import BackgroundTask

from clickrank.service import bodies
from clickrank.service.access import Access, TokenCheck
from clickrank.service.bodies import MAX_EVENTS, Id, Item, Refusal
from clickrank.service.limits import BodyLimit
from clickrank.service.metrics import Timing
from clickrank.service.ranking import Search
from clickrank.service.service import APPLY_SECONDS, Service, UnavailableError
from clickrank.util.errors import ClickrankError
from clickrank.util.names import listing

REFRESH_SECONDS, CATCH_UP_SECONDS = 1.0, 0.2
_REFUSALS: dict[int | str, dict[str, Any]] = {
    400: {"model": Refusal, "description": "The body cannot be decoded."},
    401: {"model": Refusal, "description": "The bearer token is missing or wrong."},
    413: {"model": Refusal, "description": "The body is too large."},
    422: {"model": Refusal, "description": "The request does not suit the schema or the model."},
    503: {"model": Refusal, "description": "The store or the log failed. Try again."},
}


def create_app(service: Service, access: Access) -> FastAPI:
    class Candidates(BaseModel):
        model_config = ConfigDict(extra="forbid")
        query: dict[str, Any] = Field({}, description="The query's and the user's columns.")
        items: list[Id | Item] = Field(min_length=1, max_length=service.settings.max_items)
        activity: list[dict[str, Any]] = Field(
            [], max_length=MAX_EVENTS, description="Events that count for this request only."
        )

    @asynccontextmanager
    async def following(_: FastAPI) -> AsyncIterator[None]:
        jobs = {service.refresh: REFRESH_SECONDS, service.catch_up: CATCH_UP_SECONDS}
        tasks = [asyncio.create_task(_repeat(job, pause)) for job, pause in jobs.items()]
        yield
        for task in tasks:
            task.cancel()
        service.close()

    app = FastAPI(title="clickrank", lifespan=following)
    app.add_middleware(BodyLimit)
    app.add_middleware(TokenCheck, access=access)
    app.add_middleware(Timing, metrics=service.metrics)
    for mistake in (ClickrankError, RequestValidationError, UnavailableError):
        app.add_exception_handler(mistake, _explain)

    @app.post("/rank", responses=_REFUSALS, response_model=bodies.Ranking)
    def rank(request: Candidates) -> Response:
        items = [dict(item) if isinstance(item, Item) else {"id": item} for item in request.items]
        ranking = service.rank(Search(request.query, items, request.activity))
        # The showings are applied once the answer is sent, so that the next search need not.
        afterwards = BackgroundTask(service.catch_up, APPLY_SECONDS)
        return Response(to_json(ranking), media_type="application/json", background=afterwards)

    @app.post("/events", responses=_REFUSALS)
    def events(request: bodies.Events) -> bodies.Receipt:
        if "events" in request.model_fields_set and request.model_extra:
            others = listing(map(ascii, request.model_extra))
            raise ClickrankError(f"Put {others} into each event, not beside `events`.")
        return service.report(request.rows)

    @app.delete("/users/{user_id:path}", responses=_REFUSALS)
    def erase(user_id: str, column: str | None = None) -> bodies.Erased:
        return service.erase(user_id, column)

    @app.get("/health")
    def health() -> bodies.Health:
        return service.health()

    @app.get("/metrics", response_class=PlainTextResponse)
    def metrics() -> Response:
        return Response(service.metrics.text(), media_type=CONTENT_TYPE_LATEST)

    return app


async def _repeat(job: Callable[[], None], pause: float) -> None:
    while True:
        await asyncio.sleep(pause)
        await asyncio.to_thread(job)


def _explain(_: Request, error: Exception) -> Response:
    """One sentence, without the echo of the input that FastAPI would add."""
    if isinstance(error, RequestValidationError):
        problems = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
        return JSONResponse({"detail": listing(problems, 3)}, 422)
    if isinstance(error, UnavailableError):
        return JSONResponse({"detail": str(error)}, 503, {"Retry-After": "1"})
    return JSONResponse({"detail": str(error)}, 422)
