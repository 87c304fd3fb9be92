"""How large a request may be."""

import pyarrow as pa
import pyarrow.compute as pc
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from clickrank.util.errors import ClickrankError
from encoders.columns.arrays import is_list, is_text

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


def check_query_value(name: str, value: pa.Array) -> None:
    """A query's value meets every item, so its cost is its size times their number."""
    members = value.flatten() if is_list(value.type) else value
    if len(members) > MAX_QUERY_MEMBERS:
        raise ClickrankError(f"The query's {name!r} has over {MAX_QUERY_MEMBERS:,} members.")
    characters = pc.sum(pc.utf8_length(members)).as_py() if is_text(members.type) else 0
    if (characters or 0) > MAX_QUERY_CHARACTERS:
        raise ClickrankError(f"The query's {name!r} has over {MAX_QUERY_CHARACTERS:,} characters.")
