"""Wait for a coroutine from ordinary code, even in a thread that already runs a loop."""

import asyncio
import concurrent.futures
import contextlib
import functools
import os
import threading
from collections.abc import Callable, Coroutine
from typing import Any, ParamSpec, TypeVar

from cooperbench.core.errors import InputError

_THREAD = "cooperbench-api"
_STARTING = threading.Lock()
_P = ParamSpec("_P")
_T = TypeVar("_T")


@functools.cache
def _loop(process: int) -> asyncio.AbstractEventLoop:
    """One for each process, for life: a sandbox dies with the thread that started it."""
    loop = asyncio.new_event_loop()

    def serve() -> None:
        while True:
            with contextlib.suppress(SystemExit):  # a plug-in's, which its task still holds
                loop.run_forever()

    threading.Thread(target=serve, name=_THREAD, daemon=True).start()
    return loop


def wait_for(work: Coroutine[Any, Any, _T]) -> _T:
    """Ctrl-C cancels `work`, and waits for it to clean up. A second one waits no longer."""
    if threading.current_thread().name == _THREAD:
        work.close()
        raise InputError("Inside an agent or a protocol, await the async twin of this call.")
    with _STARTING:
        loop = _loop(os.getpid())
    ended = concurrent.futures.Future[asyncio.Task[_T]]()
    tasks = []

    def start() -> None:
        tasks.append(loop.create_task(work))
        tasks[0].add_done_callback(ended.set_result)

    loop.call_soon_threadsafe(start)
    try:
        task = ended.result()
    except KeyboardInterrupt:
        loop.call_soon_threadsafe(lambda: tasks[0].cancel())
        ended.result()
        raise
    return task.result()


def blocking(twin: Callable[_P, Coroutine[Any, Any, _T]]) -> Callable[_P, _T]:
    """The ordinary function for the async one whose name has an `a` in front."""

    @functools.wraps(twin)
    def call(*args: _P.args, **kwargs: _P.kwargs) -> _T:
        return wait_for(twin(*args, **kwargs))

    call.__name__ = call.__qualname__ = twin.__name__.removeprefix("a")
    return call
