"""Where messages wait until they are read: in this process, or in Redis."""

import contextlib
import json
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from typing import Protocol
from urllib.parse import urlsplit

from cooperbench.core.errors import Fault, InputError

_KEEP_SECONDS = 7 * 24 * 3600  # so that a killed run leaves nothing in Redis for ever


@dataclass(frozen=True)
class Message:
    sender: str
    to: str
    text: str
    timestamp: str
    id: int | None = None


class Inboxes(Protocol):
    async def check(self) -> None:
        """Raise an error unless messages can be carried."""

    async def put(self, run_id: str, message: Message) -> None: ...

    async def take(self, run_id: str, seat: str) -> list[Message]:
        """Empty a seat's inbox, oldest first."""


class EmbeddedInboxes:
    def __init__(self) -> None:
        self._waiting: defaultdict[tuple[str, str], list[Message]] = defaultdict(list)

    async def check(self) -> None:
        """There is nothing that could be down."""

    async def put(self, run_id: str, message: Message) -> None:
        self._waiting[run_id, message.to].append(message)

    async def take(self, run_id: str, seat: str) -> list[Message]:
        return self._waiting.pop((run_id, seat), [])


class RedisInboxes:
    """One list for each seat, with the reference tool's key and fields."""

    def __init__(self, url: str) -> None:
        import redis.asyncio as redis

        try:
            pool = redis.BlockingConnectionPool.from_url(
                url, socket_connect_timeout=5, socket_timeout=30, timeout=None
            )
            self._place = urlsplit(url).netloc.rpartition("@")[2] or url  # without the password
        except ValueError as error:
            raise InputError(f"--redis needs a URL like redis://localhost:6379. {error}") from None
        self.url = url
        self._client = redis.Redis.from_pool(pool)
        self._errors = (redis.RedisError, OSError)

    async def close(self) -> None:
        await self._client.aclose()

    async def check(self) -> None:
        with self._reaching():
            await self._client.ping()

    async def put(self, run_id: str, message: Message) -> None:
        key = f"run:{run_id}:{message.to}:inbox"
        entry = {
            "from": message.sender,
            "to": message.to,
            "content": message.text,
            "timestamp": message.timestamp,
            "id": message.id,
        }
        with self._reaching():
            batch = self._client.pipeline()
            batch.rpush(key, json.dumps(entry))
            batch.expire(key, _KEEP_SECONDS)
            await batch.execute()

    async def take(self, run_id: str, seat: str) -> list[Message]:
        key = f"run:{run_id}:{seat}:inbox"
        with self._reaching():
            batch = self._client.pipeline()
            batch.lrange(key, 0, -1)
            batch.delete(key)
            entries, _ = await batch.execute()
        return [
            Message(each["from"], seat, each["content"], each["timestamp"], each.get("id"))
            for each in map(json.loads, entries)
        ]

    @contextlib.contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except self._errors as error:
            raise Fault(
                f"Cannot reach Redis at {self._place}: {str(error).rstrip('.')}. "
                "Start it, or leave out --redis to use the embedded bus."
            ) from error


@contextlib.asynccontextmanager
async def open_inboxes(redis_url: str | None) -> AsyncIterator[Inboxes]:
    if not redis_url:
        yield EmbeddedInboxes()
        return
    inboxes = RedisInboxes(redis_url)
    try:
        await inboxes.check()
        yield inboxes
    finally:
        await inboxes.close()
