"""Async work that goes on side by side, and is never left running."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, TypeVar

_T = TypeVar("_T")


async def for_each(
    items: Iterable[_T], work: Callable[[_T], Awaitable[None]], at_once: int
) -> None:
    """Work through `items` in order, a few at a time. The first exception ends all of it."""
    queue = iter(items)

    async def worker() -> None:
        for item in queue:
            await work(item)

    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(at_once):
                group.create_task(worker())
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None


async def cancel_all(*tasks: asyncio.Future[Any]) -> None:
    """Cancel those that still run, and wait until they have cleaned up."""
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


async def unless_stopped(work: Awaitable[_T], stop: asyncio.Event) -> asyncio.Future[_T]:
    """Wait for `work`, or cancel it once `stop` is set. Gives its task, which holds the outcome."""
    task, stopping = asyncio.ensure_future(work), asyncio.ensure_future(stop.wait())
    try:
        await asyncio.wait([task, stopping], return_when=asyncio.FIRST_COMPLETED)
    finally:
        await cancel_all(task, stopping)
    return task
