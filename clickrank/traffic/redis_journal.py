"""The journal in Redis or Valkey, which several machines share.

It is a sorted set of `position:data`, since the entries of a stream cannot be rewritten.
"""

from collections.abc import Sequence
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from clickrank.traffic.journal import FORMAT_VERSION, Entry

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
return position
"""
_REMOVE = """
local function remove(position)
    local member = redis.call('zrangebyscore', KEYS[1], position, position)[1]
    if member then
        redis.call('zrem', KEYS[1], member)
        redis.call('hincrby', KEYS[2], 'bytes', -#member)
    end
    return member
end
"""
_REPLACE = """
if remove(ARGV[1]) and ARGV[2] ~= '' then
    local member = ARGV[1] .. ':' .. ARGV[2]
    redis.call('zadd', KEYS[1], ARGV[1], member)
    redis.call('hincrby', KEYS[2], 'bytes', #member)
end
"""
_DROP = """
for i = 2, #ARGV do remove(ARGV[i]) end
local before = redis.call('hget', KEYS[2], 'dropped_until')
if not before or tonumber(before) < tonumber(ARGV[1]) then
    redis.call('hset', KEYS[2], 'dropped_until', ARGV[1])
end
"""


class RedisJournal:
    errors: tuple[type[Exception], ...] = (redis.RedisError, OSError)

    def __init__(self, url: str, name: str, timeout: float):
        self._client: Any = redis.Redis.from_url(
            url, socket_timeout=timeout, socket_connect_timeout=timeout, retry=Retry(NoBackoff(), 0)
        )
        self._entries, self._facts, self._erasures = (
            f"clickrank:{{{name}}}:{key}" for key in ("entries", "facts", "erasures")
        )
        self._append, self._replace, self._drop = map(
            self._client.register_script, (_APPEND, _REMOVE + _REPLACE, _REMOVE + _DROP)
        )

    def prepare(self) -> int:
        return int(self._client.hget(self._facts, "format_version") or FORMAT_VERSION)

    def append(self, data: bytes) -> int:
        return int(self._append([self._entries, self._facts], [data, FORMAT_VERSION]))

    def read(self, after: int, limit: int) -> list[Entry]:
        members = self._client.zrangebyscore(self._entries, f"({after}", "+inf", 0, limit)
        return [Entry(int(at), data) for at, data in (member.split(b":", 1) for member in members)]

    def replace(self, entry: Entry) -> None:
        self._replace([self._entries, self._facts], entry)

    def drop(self, positions: Sequence[int], newest: float) -> None:
        self._drop([self._entries, self._facts], [newest, *positions])

    def dropped_until(self) -> float:
        return float(self._client.hget(self._facts, "dropped_until") or "-inf")

    def size(self) -> int:
        return int(self._client.hget(self._facts, "bytes") or 0)

    def add_erasure(self, user: int, time: float) -> None:
        self._client.hset(self._erasures, user, time)

    def erasures(self) -> dict[int, float]:
        return {int(user): float(time) for user, time in self._client.hscan_iter(self._erasures)}

    def purge(self) -> None:
        """The server rewrites its files on its own schedule."""

    def close(self) -> None:
        self._client.close()
