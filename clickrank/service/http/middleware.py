"""What comes before the routes: the limit on a body's size, and a shortcut past FastAPI."""

from collections.abc import Awaitable, Callable, Mapping
from types import SimpleNamespace
from typing import Any

from pydantic import BaseModel, ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from clickrank.traffic.limits import MAX_BODY_BYTES, MAX_EVENTS_BYTES

_JSON = b"content-type", b"application/json"


class BodyLimit:
    """Counts the bytes as they arrive, since a chunked request does not announce its size."""

    def __init__(self, app: ASGIApp):
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        received = 0
        most = MAX_EVENTS_BYTES if scope.get("path") == "/events" else MAX_BODY_BYTES

        async def counting() -> Message:
            nonlocal received
            _check_body(int(dict(scope["headers"]).get(b"content-length", 0)), most)
            message = await receive()
            _check_body(received := received + len(message.get("body", b"")), most)
            return message

        await self._app(scope, counting if scope["type"] == "http" else receive, send)


def _check_body(size: int, most: int) -> None:
    if size > most:
        raise HTTPException(413, f"The body is over {most:,} bytes.")


class Shortcut:
    """For a valid body of plain JSON. Any other goes the usual way, which words the refusal."""

    def __init__(
        self,
        app: ASGIApp,
        bodies: Mapping[str, type[BaseModel]],
        answer: Callable[[Any, Scope], Awaitable[bytes]],
        explain: Callable[[Request, Exception], Awaitable[Response]],
        refusals: tuple[type[Exception], ...],
    ):
        """`bodies` has each path's."""
        self._app = app
        self._bodies = bodies
        self._answer = answer
        self._explain = explain
        self._refusals = refusals

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        model = self._bodies.get(scope.get("path", ""))
        if not model or scope.get("method") != "POST" or _JSON not in scope["headers"]:
            return await self._app(scope, receive, send)
        scope["route"] = SimpleNamespace(path=scope["path"])  # by which the metrics name it
        try:
            data = await _body(receive)
            try:
                body = model.model_validate_json(data)
            except ValidationError:
                return await self._app(scope, _again(data), send)
            answer = await self._answer(body, scope)
        except self._refusals as error:
            response = await self._explain(Request(scope), error)
            return await response(scope, receive, send)
        headers = [(b"content-length", b"%d" % len(answer)), _JSON]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        return await send({"type": "http.response.body", "body": answer})


async def _body(receive: Receive) -> bytes:
    parts = []
    while (message := await receive())["type"] == "http.request":
        parts.append(message.get("body", b""))
        if not message.get("more_body"):
            return b"".join(parts)
    raise ClientDisconnect


def _again(data: bytes) -> Receive:
    async def receive() -> Message:
        return {"type": "http.request", "body": data}

    return receive
