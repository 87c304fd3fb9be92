"""Why a call is refused, as a status and one sentence."""

from typing import Any

from fastapi import Depends, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic_core import PydanticSerializationError, to_json
from starlette.exceptions import HTTPException as StarletteError
from starlette.requests import ClientDisconnect

from clickrank.io.remote import UnreachableError
from clickrank.service.bodies import Refusal
from clickrank.service.deadline import CallerGoneError, UnavailableError
from clickrank.util.errors import ClickrankError, ConflictError
from clickrank.util.names import listing, suggestion

CALLER_GONE = 499
"""The status that proxies log for a caller who left. Nobody receives it, but it is counted."""
REFUSALS: dict[int | str, dict[str, Any]] = {
    400: {"model": Refusal, "description": "The body cannot be decoded."},
    401: {"model": Refusal, "description": "The bearer token is missing or wrong."},
    413: {"model": Refusal, "description": "The body is too large."},
    422: {"model": Refusal, "description": "The request does not suit the schema or the model."},
    503: {"model": Refusal, "description": "The store, the log or a bucket failed. Try again."},
}


async def _known_parameters(request: Request) -> None:
    """A misspelt `dry_run` must not make a real change."""
    known = [parameter.alias for parameter in request.scope["route"].dependant.query_params]
    for name in request.query_params.keys() - known:
        hint = suggestion(name, known) if known else "It takes none."
        raise ClickrankError(f"This route has no parameter {name[:60]!a}. {hint}")


STRICT = [Depends(_known_parameters)]


def require_json(values: list[Any]) -> None:
    try:
        to_json(values)
    except PydanticSerializationError:
        raise ClickrankError(
            "The request holds invalid Unicode, or is nested too deeply."
        ) from None


async def explain(_: Request, error: Exception) -> Response:
    """One sentence, without the echo of the input that FastAPI would add."""
    if isinstance(error, RequestValidationError):
        problems = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
        return JSONResponse({"detail": listing(problems, 3)}, 422)
    if isinstance(error, UnavailableError | UnreachableError):
        return JSONResponse({"detail": str(error)}, 503, {"Retry-After": "1"})
    if isinstance(error, StarletteError):
        return JSONResponse({"detail": error.detail}, error.status_code)
    if isinstance(error, CallerGoneError | ClientDisconnect):
        return Response(status_code=CALLER_GONE)
    return JSONResponse({"detail": str(error)}, 409 if isinstance(error, ConflictError) else 422)
