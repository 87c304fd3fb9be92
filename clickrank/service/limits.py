"""How large a request may be."""

from typing import Any

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from clickrank.util.errors import ClickrankError

MAX_BODY_BYTES = 2_000_000
MAX_QUERY_CHARACTERS = 10_000
MAX_QUERY_MEMBERS = 4_096


class BodyLimit:
    """Counts the bytes as they arrive, since a chunked request does not announce its size."""

    def __init__(self, app: ASGIApp):
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        received = 0

        async def counting() -> Message:
            nonlocal received
            _check_body(int(Headers(scope=scope).get("content-length", 0)))
            message = await receive()
            _check_body(received := received + len(message.get("body", b"")))
            return message

        await self._app(scope, counting if scope["type"] == "http" else receive, send)


def _check_body(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise HTTPException(413, f"The body is over {MAX_BODY_BYTES:,} bytes.")


def check_query_value(name: str, value: Any) -> None:
    """A query's value meets every item, so its cost is its size times their number."""
    members = value if isinstance(value, list) else [value]
    if len(members) > MAX_QUERY_MEMBERS:
        raise ClickrankError(f"The query's {name!r} has over {MAX_QUERY_MEMBERS:,} members.")
    characters = sum(len(member) for member in members if isinstance(member, str))
    if characters > MAX_QUERY_CHARACTERS:
        raise ClickrankError(f"The query's {name!r} has over {MAX_QUERY_CHARACTERS:,} characters.")
