"""Checking the URL of Redis or Valkey. No message quotes a value, which may be a password."""

import math
from contextlib import suppress
from typing import Any
from urllib.parse import SplitResult, parse_qsl, urlencode, urlsplit

import redis
from redis.connection import URL_QUERY_ARGUMENT_PARSERS, parse_url

from clickrank.util.errors import ClickrankError

# Apart from these and `ssl_*`, what redis-py does not convert must be a Python object.
_TEXT_OPTIONS = {"username", "password", "client_name", "lib_name", "lib_version", "host", "port"}
_UNUSED_OPTIONS = {"max_connections", "decode_responses", "encoding", "encoding_errors"}


def place_of(url: str) -> str:
    """The URL without its credentials and options. A bad one is a ClickrankError."""
    parts = _split(url)
    place = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
    for name, value in parse_qsl(parts.query):
        _check_option(place, name, value)
    return place


def _split(url: str) -> SplitResult:
    with suppress(ValueError):
        parts = urlsplit(url)
        is_whole = parts.hostname and "@" not in parts.path + parts.query + parts.fragment
        if parts.scheme in ("redis", "rediss") and is_whole and parts.port != 0:
            return parts
    raise ClickrankError(
        "The store's URL must be like redis://:PASSWORD@HOST:6379/0, or rediss:// for TLS, with "
        "the password percent-encoded."
    )


def new_connection(url: str, timeout: float) -> Any:
    """It connects on its first command."""
    options = {"socket_timeout": timeout, "socket_connect_timeout": timeout, "protocol": 2}
    given = {name: value for name, value in parse_url(url).items() if name not in _UNUSED_OPTIONS}
    connection_class = given.pop("connection_class", redis.Connection)
    return connection_class(**options | given)


def _check_option(place: str, name: str, value: str) -> None:
    unknown = ClickrankError(f"The store's URL has an unknown option, {name!r}. Remove it.")
    known = {*URL_QUERY_ARGUMENT_PARSERS, *_TEXT_OPTIONS, *_UNUSED_OPTIONS}
    if name not in known and not name.startswith("ssl_"):
        raise unknown
    url = f"{place}?{urlencode({name: value})}"
    try:
        new_connection(url, timeout=1)
        parsed = parse_url(url).get(name)
        is_valid = not isinstance(parsed, int | float) or 0 <= parsed < math.inf
    except TypeError:
        raise unknown from None
    except (ValueError, redis.RedisError):
        is_valid = False
    if not is_valid:
        raise ClickrankError(f"The store's URL has a bad value for its option {name!r}.")
