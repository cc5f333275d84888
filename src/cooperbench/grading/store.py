"""Evidence on disk, named by the content that produced it. An error is never stored."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, TypeVar

from cooperbench.core.errors import InputError
from cooperbench.records.base import Record

_R = TypeVar("_R", bound=Record)


class Store:
    """Gold patches' runs are kept apart, in `baselines/`: they describe the environment itself."""

    def __init__(self, folder: Path, *, reuse: bool) -> None:
        self._folder = folder
        self._reuse = reuse
        self._written: set[str] = set()
        self._tasks: dict[str, asyncio.Task[Any]] = {}

    async def find(
        self, kind: type[_R], key: str, current: Callable[[_R], bool] = lambda _: True
    ) -> _R | None:
        """The stored record, if there is one that may be used."""

        def stored() -> _R | None:
            for shelf in ("baselines", "evidence"):
                with contextlib.suppress(InputError):  # absent or damaged
                    if current(record := kind.read(self._folder / shelf / f"{key}.json")):
                        return record
            return None

        return await asyncio.to_thread(stored) if self._reuse or key in self._written else None

    async def put(self, key: str, record: Record, *, baseline: bool = False) -> None:
        file = self._folder / ("baselines" if baseline else "evidence") / f"{key}.json"
        await asyncio.to_thread(record.write, file, durable=False)
        self._written.add(key)

    async def get(
        self,
        kind: type[_R],
        key: str,
        gather: Callable[[], Awaitable[_R]],
        *,
        baseline: bool = False,
        lasting: Callable[[_R], bool] = lambda _: True,
        current: Callable[[_R], bool] = lambda _: True,
    ) -> _R:
        """The stored record, or else the one that `gather` makes, once however many ask.

        A record that is not `lasting` is known only until this store is closed. A stored one
        that is not `current` is gathered again.
        """

        async def read_or_gather() -> _R:
            try:
                if (record := await self.find(kind, key, current)) is None:
                    record = await gather()
                    if not lasting(record):
                        return record
                    await self.put(key, record, baseline=baseline)
            except BaseException:
                del self._tasks[key]
                raise
            del self._tasks[key]
            return record

        if key not in self._tasks:
            self._tasks[key] = asyncio.create_task(read_or_gather())
        record: _R = await asyncio.shield(self._tasks[key])
        return record

    async def close(self) -> None:
        for task in (tasks := list(self._tasks.values())):
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
