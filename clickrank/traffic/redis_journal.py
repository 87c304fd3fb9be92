"""The journal in Redis or Valkey, which several machines share.

It is a sorted set of `position:data`, since the entries of a stream cannot be rewritten.
"""

import hashlib
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from itertools import chain
from typing import Any
from urllib.parse import SplitResult, parse_qsl, urlencode, urlsplit
from uuid import uuid4

import redis
from redis.connection import URL_QUERY_ARGUMENT_PARSERS, parse_url
from redis.exceptions import NoScriptError

from clickrank.traffic.journal import DROP_BYTES, DROP_ENTRIES, FORMAT_VERSION, Entry, Kept, Status
from clickrank.util.errors import ClickrankError

# Apart from these and `ssl_*`, what redis-py does not convert must be a Python object.
_TEXT_OPTIONS = {"username", "password", "client_name", "lib_name", "lib_version", "host", "port"}
_UNUSED_OPTIONS = {"max_connections", "decode_responses", "encoding", "encoding_errors"}
ERRORS = (redis.RedisError, OSError)

# Positions follow the server's clock, so they still rise after a restart that lost data.
_APPEND = """
local now = redis.call('time')
local last = tonumber(redis.call('hget', KEYS[2], 'position') or 0)
local position = string.format('%.0f', math.max(last + 1, now[1] * 1e6 + now[2]))
local member = position .. ':' .. ARGV[1]
redis.call('zadd', KEYS[1], position, member)
redis.call('hset', KEYS[2], 'position', position)
redis.call('hsetnx', KEYS[2], 'format_version', ARGV[2])
redis.call('hincrby', KEYS[2], 'bytes', #member)
for place = 3, #KEYS do
    redis.call('set', KEYS[place], ARGV[2 * place - 3], 'ex', ARGV[2 * place - 2])
end
return position
"""
_STATUS = """
if redis.call('hexists', KEYS[2], 'identity') == 0 then
    redis.call('hset', KEYS[2], 'identity', ARGV[1])
end
return redis.call('hmget', KEYS[2], 'identity', 'position', 'dropped_position', 'dropped_until')
"""
_REPLACE = """
local old = redis.call('zrangebyscore', KEYS[1], ARGV[1], ARGV[1])[1]
if not old then return end
redis.call('zrem', KEYS[1], old)
redis.call('hincrby', KEYS[2], 'bytes', -#old)
if ARGV[2] ~= '' then
    local member = ARGV[1] .. ':' .. ARGV[2]
    redis.call('zadd', KEYS[1], ARGV[1], member)
    redis.call('hincrby', KEYS[2], 'bytes', #member)
end
"""
_DROP_OLDEST = """
local count, size, last = 0, 0, nil
local is_at_limit = false
while not is_at_limit do
    local member = redis.call('zrangebyscore', KEYS[1], '-inf', ARGV[1], 'limit', 0, 1)[1]
    if not member then break end
    redis.call('zremrangebyrank', KEYS[1], 0, 0)
    count = count + 1
    size = size + #member
    last = string.match(member, '^%d+')
    is_at_limit = count >= tonumber(ARGV[3]) or size >= tonumber(ARGV[4])
end
if not last then return 0 end
redis.call('hincrby', KEYS[2], 'bytes', -size)
redis.call('hset', KEYS[2], 'dropped_position', last)
local before = redis.call('hget', KEYS[2], 'dropped_until')
if not before or tonumber(before) < tonumber(ARGV[2]) then
    redis.call('hset', KEYS[2], 'dropped_until', ARGV[2])
end
return is_at_limit and 1 or 0
"""
_KEEP_FIRSTS = """
for place = 1, #KEYS do
    redis.call('set', KEYS[place], ARGV[2 * place - 1], 'nx', 'ex', ARGV[2 * place])
end
"""
_PUT_LATEST = """
local now = redis.call('time')
local last = tonumber(redis.call('hget', KEYS[3], 'latest_position') or 0)
last = math.max(last, now[1] * 1e6 + now[2])
for place = 1, #ARGV, 2 do
    last = last + 1
    redis.call('zadd', KEYS[1], string.format('%.0f', last), ARGV[place])
    redis.call('hset', KEYS[2], ARGV[place], string.format('%.0f:', last) .. ARGV[place + 1])
end
redis.call('hset', KEYS[3], 'latest_position', string.format('%.0f', last))
"""
_ADD_ERASURE = """
local before = redis.call('hget', KEYS[1], ARGV[1])
if not before or tonumber(before) < tonumber(ARGV[2]) then
    redis.call('hset', KEYS[1], ARGV[1], ARGV[2])
end
"""
_LATEST_AFTER = """
local keys = redis.call('zrangebyscore', KEYS[1], '(' .. ARGV[1], '+inf', 'limit', 0, ARGV[2])
if #keys == 0 then return {} end
return redis.call('hmget', KEYS[2], unpack(keys))
"""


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


class RedisJournal:
    """It uses a bare connection, since redis-py's client costs more than the command itself."""

    def __init__(self, url: str, name: str, timeout: float):
        self._entries = f"clickrank:{{{name}}}:entries".encode()
        self._facts = f"clickrank:{{{name}}}:facts".encode()
        self._erasures = f"clickrank:{{{name}}}:erasures".encode()
        self._kept = f"clickrank:{{{name}}}:kept:".encode()
        self._latest = [f"clickrank:{{{name}}}:latest{end}".encode() for end in ("-order", "")]
        self._connection = new_connection(url, timeout)
        self._has_failed = False
        version = self._command(b"HGET", self._facts, b"format_version")
        self.format_version = int(version or FORMAT_VERSION)

    def is_usable(self) -> bool:
        """An idle connection has something to read only if the server has closed it."""
        try:
            return not self._has_failed and not self._connection.can_read()
        except ERRORS:
            return False

    def append(self, data: bytes, kept: Sequence[Kept]) -> int:
        keys = [self._entries, self._facts, *(self._kept + each.key for each in kept)]
        values = chain.from_iterable((each.data, each.seconds) for each in kept)
        return int(self._script(_APPEND, data, FORMAT_VERSION, *values, keys=keys))

    def read(self, after: int, limit: int) -> list[Entry]:
        members = self._command(
            b"ZRANGEBYSCORE", self._entries, b"(%d" % after, b"+inf", b"LIMIT", b"0", limit
        )
        return _as_entries(members)

    def newest(self, limit: int) -> list[Entry]:
        return _as_entries(self._command(b"ZRANGE", self._entries, -limit, -1))

    def count_after(self, position: int, limit: int) -> int:
        count = self._command(b"ZCOUNT", self._entries, b"(%d" % position, b"+inf")
        return min(int(count), limit)

    def status(self) -> Status:
        identity, last, dropped, until = self._script(_STATUS, str(uuid4()))
        return Status(identity.decode(), int(last or 0), int(dropped or 0), float(until or "-inf"))

    def replace(self, entry: Entry) -> None:
        self._script(_REPLACE, *entry)

    def drop_oldest(self, through_position: int, newest: float) -> bool:
        # The repr of a NumPy number, which redis-py would send, is not a number.
        limits = int(through_position), float(newest), DROP_ENTRIES, DROP_BYTES
        return bool(self._script(_DROP_OLDEST, *limits))

    def size(self) -> int:
        return int(self._command(b"HGET", self._facts, b"bytes") or 0)

    def recall(self, key: bytes) -> bytes | None:
        return self._command(b"GET", self._kept + key)

    def expire(self) -> bool:
        """The server does that."""
        return False

    def keep_firsts(self, values: Sequence[Kept]) -> None:
        arguments = chain.from_iterable((each.data, each.seconds) for each in values)
        self._script(_KEEP_FIRSTS, *arguments, keys=[self._kept + each.key for each in values])

    def firsts(self, keys: Sequence[bytes]) -> list[bytes | None]:
        return self._command(b"MGET", *(self._kept + key for key in keys))

    def put_latest(self, values: Mapping[bytes, bytes]) -> None:
        pairs = chain.from_iterable(values.items())
        self._script(_PUT_LATEST, *pairs, keys=[*self._latest, self._facts])

    def latest_after(self, position: int, limit: int) -> list[Entry]:
        return _as_entries(self._script(_LATEST_AFTER, position, limit, keys=self._latest))

    def add_erasure(self, user: int, time: float) -> None:
        self._script(_ADD_ERASURE, user, float(time), keys=[self._erasures])

    def erased_at(self, user: int) -> float | None:
        time = self._command(b"HGET", self._erasures, user)
        return float(time) if time else None

    def erasures(self) -> dict[int, float]:
        found: dict[int, float] = {}
        cursor = b"0"
        while True:
            cursor, flat = self._command(b"HSCAN", self._erasures, cursor, b"COUNT", 1_000)
            found.update(zip(map(int, flat[::2]), map(float, flat[1::2]), strict=True))
            if cursor == b"0":
                return found

    def checkpoint(self) -> None:
        """The server writes its files on its own schedule."""

    def purge(self) -> None:
        """The server rewrites its files on its own schedule."""

    def close(self) -> None:
        self._connection.disconnect()

    def _script(self, script: str, *arguments: object, keys: Sequence[bytes] = ()) -> Any:
        keys = keys or (self._entries, self._facts)
        try:
            return self._command(b"EVALSHA", _sha(script), len(keys), *keys, *arguments)
        except NoScriptError:
            return self._command(b"EVAL", script, len(keys), *keys, *arguments)

    def _command(self, *arguments: object) -> Any:
        try:
            self._connection.send_command(*arguments)
            return self._connection.read_response()
        except NoScriptError:
            raise
        except BaseException:
            # After a failover this server answers READONLY, and its name leads to another.
            self._has_failed = True
            self.close()
            raise


def _as_entries(members: list[bytes]) -> list[Entry]:
    pairs = (member.split(b":", 1) for member in members)
    return [Entry(int(position), data) for position, data in pairs]


@cache
def _sha(script: str) -> bytes:
    return hashlib.sha1(script.encode(), usedforsecurity=False).hexdigest().encode()
