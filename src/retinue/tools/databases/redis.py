"""A Redis or Valkey server."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from retinue import ToolError, tool
from retinue.tools.support.output import MAX_CHARACTERS, MAX_ROWS, cell, listing
from retinue.tools.support.toolkit import require, setting, withhold
from retinue.tools.support.types import Offset, Position

_MAX_SCANS = 200


class Redis:
    """Reads keys of any type. It sends only commands that read, unless `write` is set."""

    def __init__(self, url: str | None = None, *, write: bool = False) -> None:
        require("databases", "redis")
        self._url = setting(url, "REDIS_URL", "url")
        if not write:
            withhold(self, "redis_set", "redis_delete")

    @tool(effect="read", untrusted=True)
    def redis_keys(self, pattern: str = "*", cursor: Offset = 0) -> str:
        """Find keys by a pattern, such as `user:*`.

        Args:
            cursor: Where to go on from, as the last result said.
        """
        keys: list[str] = []
        with self._client() as client:
            for _ in range(_MAX_SCANS):
                cursor, found = client.scan(cursor, match=pattern, count=100)
                keys += found
                if not cursor or len(keys) >= MAX_ROWS // 2:
                    break
        return _page(sorted(map(cell, keys)), cursor) or "No key matches."

    @tool(effect="read", untrusted=True)
    def redis_get(self, key: str, cursor: Offset = 0) -> str:
        """Show a key's type, time to live and value: a string, list, set, hash, zset or stream.

        Args:
            cursor: Where to go on from, as the last result said.
        """
        with self._client() as client:
            kind, ttl = client.type(key), client.ttl(key)
            if kind == "none":
                return "There is no such key."
            lines, cursor = _value(client, kind, key, cursor)
        return _page([f"{kind}, expires in {ttl} s" if ttl >= 0 else kind, *lines], cursor)

    @tool(approval=lambda overwrite: overwrite)
    def redis_set(
        self, key: str, value: str, seconds: Position | None = None, overwrite: bool = False
    ) -> str:
        """Store a string under a key.

        Args:
            seconds: How long until it expires.
            overwrite: Replace the key if it exists.
        """
        with self._client() as client:
            if not client.set(key, value, ex=seconds, nx=not overwrite):
                raise ToolError("That key exists already. Set overwrite to replace it.")
        return "Stored."

    @tool(effect="destructive")
    def redis_delete(self, keys: list[str]) -> str:
        """Delete keys, named exactly."""
        with self._client() as client:
            return f"Deleted {client.unlink(*keys)} of {len(keys)} keys."

    async def close(self) -> None:
        """Close the connections."""
        if pool := vars(self).pop("_pool", None):
            pool.close()

    @cached_property
    def _pool(self) -> Any:
        import redis
        from redis.backoff import NoBackoff
        from redis.retry import Retry

        return redis.Redis.from_url(
            self._url,
            decode_responses=True,
            encoding_errors="replace",
            socket_timeout=10,
            retry=Retry(NoBackoff(), 0),
        )

    @contextmanager
    def _client(self) -> Iterator[Any]:
        import redis

        try:
            yield self._pool
        except (redis.ResponseError, redis.AuthenticationError) as error:
            raise ToolError(f"Redis says: {error}") from None


def _value(client: Any, kind: str, key: str, start: int) -> tuple[list[str], int]:
    """A part of a value, and the cursor of the next."""
    count = MAX_ROWS // 5
    if kind == "string":
        end = start + MAX_CHARACTERS // 2
        return [client.getrange(key, start, end - 1)], end if client.strlen(key) > end else 0
    if kind == "hash":
        cursor, fields = client.hscan(key, start, count=count)
        return [f"{cell(name)}: {cell(value)}" for name, value in fields.items()], cursor
    if kind == "set":
        cursor, members = client.sscan(key, start, count=count)
        return sorted(map(cell, members)), cursor
    if kind == "stream":
        entries = client.xrevrange(key, count=start + count + 1)[start:]
        lines = [f"{id}: {cell(fields)}" for id, fields in entries]
    elif kind == "list":
        lines = list(map(cell, client.lrange(key, start, start + count)))
    elif kind == "zset":
        scored = client.zrange(key, start, start + count, withscores=True)
        lines = [f"{cell(member)}: {cell(score)}" for member, score in scored]
    else:
        raise ToolError(f"A value of the type {kind} cannot be shown.")
    return lines[:count], start + count if len(lines) > count else 0


def _page(lines: list[str], cursor: int) -> str:
    text = listing(lines, empty="", limit=1_000, more="")
    return f"{text}\n[Go on with cursor={cursor}.]".lstrip() if cursor else text
