"""A way past FastAPI's handling of a body, which costs a tenth of a request to `/rank`."""

from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

from pydantic import BaseModel, ValidationError
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

Body = TypeVar("Body", bound=BaseModel)


class Shortcut(Generic[Body]):
    """For a valid body of plain JSON. Any other goes the usual way, which words the refusal."""

    def __init__(
        self,
        app: ASGIApp,
        path: str,
        body: type[Body],
        handle: Callable[[Body, Scope], Awaitable[Response]],
        explain: Callable[[Request, Exception], Awaitable[Response]],
        refusals: tuple[type[Exception], ...],
    ):
        self._app = app
        self.path = path
        self._body = body
        self._handle = handle
        self._explain = explain
        self._refusals = refusals

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_ours = scope.get("path") == self.path and scope.get("method") == "POST"
        if not is_ours or (b"content-type", b"application/json") not in scope["headers"]:
            return await self._app(scope, receive, send)
        scope["route"] = self  # by which the metrics name it
        request = Request(scope, receive)
        try:
            data = await request.body()
            try:
                body = self._body.model_validate_json(data)
            except ValidationError:
                return await self._app(scope, _again(data), send)
            response = await self._handle(body, scope)
        except self._refusals as error:
            response = await self._explain(request, error)
        return await response(scope, receive, send)


def _again(data: bytes) -> Receive:
    async def receive() -> Message:
        return {"type": "http.request", "body": data}

    return receive
