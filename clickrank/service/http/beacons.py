"""Impressions and clicks from shoppers' browsers, which hold no secret. See docs/browser.md."""

import time
from collections import OrderedDict
from functools import partial
from importlib.resources import files
from typing import Literal

from fastapi import FastAPI, Request, Response
from pydantic import BaseModel, Field, StrictInt, ValidationError

from clickrank.io.values.scalars import id_texts
from clickrank.service.bodies import Id
from clickrank.service.deadline import Lane, UnavailableError
from clickrank.service.intake.vendors import under_names
from clickrank.service.service import Service
from clickrank.traffic.journal import StoreError
from clickrank.util.keys import text_keys

MAX_BYTES = 65_536  # also the browsers' own limit
PER_SECOND, BURST = 10, 100
"""Beacons from one address."""
_ADDRESSES = 100_000


class Seen(BaseModel):
    event: Literal["impression", "click"]
    item_id: Id
    position: StrictInt | None = Field(None, ge=1, le=10_000)


class Beacon(BaseModel):
    search_id: str = Field(max_length=200)
    events: list[Seen] = Field(max_length=200)


class RateLimit:
    """A bucket of tokens for each address. Only the event loop calls it."""

    def __init__(self) -> None:
        self._buckets: OrderedDict[str, tuple[float, float]] = OrderedDict()

    def allows(self, address: str) -> bool:
        now = time.monotonic()
        tokens, then = self._buckets.pop(address, (BURST, now))
        tokens = min(tokens + (now - then) * PER_SECOND, BURST)
        self._buckets[address] = tokens - (tokens >= 1), now
        if len(self._buckets) > _ADDRESSES:
            self._buckets.popitem(last=False)
        return tokens >= 1


class Beacons:
    def __init__(self, service: Service):
        self.origins = service.settings.origins
        self.counted = service.metrics.beacons
        self._service = service

    def take(self, beacon: Beacon) -> None:
        """Keeps the events about items that this answer returned. Raises UnavailableError."""
        for model in self._service.models.values():
            try:
                places = self._service.places_of(model, beacon.search_id)
            except StoreError as error:
                raise UnavailableError(str(error)) from None
            if places is not None:
                break
        pairs = [] if places is None else enumerate(places[["key", "is_recorded"]].tolist(), 1)
        returned = {key: position for position, (key, is_recorded) in pairs if is_recorded}
        keys = text_keys(id_texts([seen.item_id for seen in beacon.events])).tolist()
        rows = {
            (key, seen.event): vars(seen)
            | {"search_id": beacon.search_id, "position": seen.position or returned[key]}
            for key, seen in zip(keys, beacon.events, strict=True)
            if key in returned
        }
        self.counted.labels("not of an answer").inc(sum(key not in returned for key in keys))
        if rows:
            self._service.events.take([[under_names(row, model.ranker) for row in rows.values()]])
            self.counted.labels("accepted").inc(len(rows))


def add_beacon_routes(app: FastAPI, beacons: Beacons, lane: Lane) -> None:
    limit = RateLimit()
    script = files("clickrank.service").joinpath("clickrank.js").read_bytes()

    @app.get("/clickrank.js", include_in_schema=False)
    async def reporting_script() -> Response:
        headers = {"Cache-Control": "max-age=3600"}
        return Response(script, media_type="text/javascript", headers=headers)

    @app.post("/beacon", status_code=204)
    async def beacon(request: Request) -> Response:
        """From the sites of `--allow-origin`. It never tells whether a search exists."""
        if (origin := request.headers.get("origin")) not in beacons.origins:
            return refused(403, "other origin", {})
        headers = {"Access-Control-Allow-Origin": origin, "Vary": "Origin"}
        if not limit.allows(request.client.host if request.client else ""):
            return refused(429, "too many", headers | {"Retry-After": "1"})
        data = b""
        async for part in request.stream():
            if len(data := data + part) > MAX_BYTES:
                return refused(413, "too large", headers)
        try:
            body = Beacon.model_validate_json(data)
        except ValidationError:
            return refused(422, "malformed", headers)
        await lane.submit(partial(beacons.take, body))
        return Response(status_code=204, headers=headers)

    def refused(status: int, outcome: str, headers: dict[str, str]) -> Response:
        beacons.counted.labels(outcome).inc()
        return Response(f"Refused: {outcome}.", status, headers, "text/plain")
