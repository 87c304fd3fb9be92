"""The routes."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import Field, StrictBool, StrictInt
from pydantic_core import to_json
from starlette.exceptions import HTTPException as StarletteError
from starlette.requests import ClientDisconnect
from starlette.types import Scope

from clickrank.ranking.additions import MAX_ADDED
from clickrank.ranking.query import Candidates, Query
from clickrank.service import bodies
from clickrank.service.access import Access, TokenCheck
from clickrank.service.answers import Body as Answered
from clickrank.service.answers import late_answer
from clickrank.service.bodies import Id, Item, Refusal
from clickrank.service.console.routes import Console
from clickrank.service.deadline import CallerGoneError, Lane, Ticket, UnavailableError
from clickrank.service.http.admin import add_admin_routes
from clickrank.service.http.beacons import Beacons, add_beacon_routes
from clickrank.service.http.middleware import BodyLimit, Shortcut
from clickrank.service.http.protocol import departure_check
from clickrank.service.http.refusals import REFUSALS, STRICT, explain, require_json
from clickrank.service.metrics import Timing
from clickrank.service.service import Service
from clickrank.traffic.limits import check_query
from clickrank.util.errors import ClickrankError
from clickrank.util.turns import going_first

LATE_SECONDS = 0.5
"""How long a late answer may wait, to keep `exclude`, its arm's rules or the order of its pages."""
_LIGHT = 2_000
"""Rules times items. A late answer of more is made in a thread, and not on the event loop."""


def create_app(service: Service, access: Access) -> FastAPI:
    class Reranking(bodies.Asking):
        items: list[Id | Item] = Field(
            max_length=service.settings.max_items,
            description="In the engine's order: ids, or objects with an `id` and other columns.",
        )
        keep_order: StrictBool = Field(False, description="Only hides and logs, as for a sort.")
        add: StrictInt = Field(
            0, ge=0, le=MAX_ADDED, description="The most items to add that the engine did not send."
        )

    deadline = service.settings.deadline_ms / 1_000 or None
    # Ranking holds the GIL, so a second thread would only slow the first.
    ranking = Lane("rank", threads=1, max_waiting=10_000)
    # It also records the late answers, so that a later page always finds its first.
    paging = Lane("pages", threads=1, max_waiting=2_000)
    excluding = Lane("exclude", threads=1, max_waiting=2_000)
    ruling = Lane("late", threads=1, max_waiting=10_000)
    reporting = Lane("events", threads=2, max_waiting=500)
    changing = Lane("changes", threads=1, max_waiting=500)
    erasing = Lane("erase", threads=1, max_waiting=100)

    console = Console(service, access)

    @asynccontextmanager
    async def running(_: FastAPI) -> AsyncIterator[None]:
        service.start()
        yield
        for lane in (ranking, excluding, ruling, paging, reporting, changing, erasing):
            lane.close()
        console.close()
        service.close()

    async def answer(body: bodies.Asking, scope: Scope) -> bytes:
        check_query(body.query, body.activity)
        options = dict(vars(body))
        items = options.pop("items", [])
        is_recommendation = isinstance(body, bodies.Recommending)
        query = service.query(options.pop("query"), is_recommendation=is_recommendation, **options)
        has_left = departure_check(scope)

        def in_time(ticket: Ticket) -> bytes | None:
            with going_first():
                answered = service.rank(query, Candidates.of(items), ticket)
            return to_json(answered) if answered else None

        # A later page needs no scoring, and in the engine's order it would repeat items.
        lane, seconds = (paging, None) if query.offset and query.search_id else (ranking, deadline)
        if data := await lane.within(seconds, in_time, has_left):
            return data
        return to_json(await answer_late(query, items, has_left))

    async def answer_late(
        query: Query, items: list[Any], has_left: Callable[[], bool]
    ) -> dict[str, Any]:
        live = service.live(query, is_late=True)

        def work(ticket: Ticket | None = None) -> tuple[Answered, Callable[[], object]] | None:
            return late_answer(query, Candidates.of(items), live, ticket)

        needs_store = query.needs_visitor or any(live.models.arm_rules)
        late = await excluding.within(LATE_SECONDS, work, has_left) if needs_store else None
        if not late:
            n_items = service.settings.max_items if query.is_recommendation else len(items)
            stored = live.model.rules.with_own([]).rules
            is_light = not query.rules and (len(stored) + 1) * n_items <= _LIGHT
            late = work() if is_light else await ruling.submit(work)
        assert late  # without a ticket there is always one
        answered, record = late
        try:
            recorded = paging.submit(record)
        except UnavailableError:
            answered["warnings"].append("This answer is not recorded. Too many are waiting.")
            return answered
        if query.is_paged:  # its next page may reach another worker, at once
            await asyncio.wait([recorded], timeout=LATE_SECONDS)
        return answered

    app = FastAPI(title="clickrank", lifespan=running, docs_url=None, redoc_url=None)
    mistakes = ClickrankError, RequestValidationError, UnavailableError, CallerGoneError
    for mistake in mistakes:
        app.add_exception_handler(mistake, explain)
    refusals = (*mistakes, StarletteError, ClientDisconnect)
    shortcuts: dict[str, type[bodies.Asking]] = {
        "/rank": Reranking,
        "/recommend": bodies.Recommending,
    }
    app.add_middleware(Shortcut, shortcuts, answer, explain, refusals)
    app.add_middleware(BodyLimit)
    app.add_middleware(TokenCheck, access=access)
    app.add_middleware(Timing, metrics=service.metrics)

    @app.post("/rank", responses=REFUSALS, response_model=bodies.Ranking)
    async def rank(body: Reranking, request: Request) -> Response:
        """Reorders the items that your search engine found, and adds others if you ask."""
        require_json([body.query, body.items, body.activity, body.rules, body.filter, body.model])
        return Response(await answer(body, request.scope), media_type="application/json")

    @app.post("/recommend", responses=REFUSALS, response_model=bodies.Ranking)
    async def recommend(body: bodies.Recommending, request: Request) -> Response:
        """Finds items for a visitor, or like those that the query names in the item column."""
        require_json([body.query, body.activity, body.rules, body.filter, body.model])
        return Response(await answer(body, request.scope), media_type="application/json")

    @app.post("/events", responses=REFUSALS, response_model=bodies.Receipt)
    async def events(body: bodies.Events | bodies.EventList) -> Response:
        """Takes one event or several: ours, or those of GA4, Segment and Snowplow."""
        if isinstance(body, list):
            body = bodies.Events(events=body)
        receipt = await reporting.submit(partial(service.events.take, [body.rows]))
        return Response(to_json(receipt), media_type="application/json")

    if service.settings.origins:
        add_beacon_routes(app, Beacons(service), reporting)

    @app.post("/items", responses=REFUSALS, dependencies=STRICT)
    async def items(body: bodies.Items) -> bodies.Receipt:
        """Changes the given fields of items in the live catalog."""
        return await changing.submit(partial(service.items.take, body.items))

    @app.delete("/items/{item_id:path}", responses=REFUSALS, dependencies=STRICT)
    async def remove_item(item_id: str) -> bodies.Receipt:
        """Removes an item from the live catalog."""
        return await changing.submit(partial(service.items.remove, item_id))

    add_admin_routes(app, service)

    @app.delete("/users/{user_id:path}", responses=REFUSALS, dependencies=STRICT)
    async def erase(user_id: str, column: str | None = None) -> bodies.Erased:
        """Erases what the service knows of a user."""
        return await erasing.submit(partial(service.erase, user_id, column))

    @app.get("/health")
    async def health() -> bodies.Health:
        """What is being served, and any problem. It never waits."""
        return service.health()

    @app.get("/ready", responses={503: {"model": Refusal, "description": "Not yet."}})
    async def ready() -> bodies.Health:
        """As /health, but refused until this process has its model, and has read the store."""
        service.require_ready()
        return service.health()

    @app.get("/metrics", response_class=PlainTextResponse)
    def metrics() -> Response:
        """For Prometheus."""
        return Response(service.metrics_text(), media_type=CONTENT_TYPE_LATEST)

    console.add_routes(app)

    return app
