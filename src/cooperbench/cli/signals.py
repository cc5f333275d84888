"""What Ctrl-C and a closed terminal do to a command."""

import asyncio
import os
import select
import signal
from collections.abc import Coroutine
from typing import Any, TypeVar

from cooperbench.report.console import err, say

_T = TypeVar("_T")


def silence_closed_outputs() -> bool:
    """Discard what goes to a terminal or a pipe that has closed. Returns whether one has."""
    outputs = select.poll()
    for descriptor in (1, 2):
        outputs.register(descriptor, select.POLLHUP)
    closed = [each for each, state in outputs.poll(0) if state & (select.POLLHUP | select.POLLERR)]
    for descriptor in closed:
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
    return bool(closed)


def drive(work: Coroutine[Any, Any, _T], stop: asyncio.Event | None = None) -> _T:
    """Run `work`. The first Ctrl-C sets `stop`, or else cancels it. The second ends the process."""

    async def supervise() -> _T:
        task, loop = asyncio.create_task(work), asyncio.get_running_loop()

        def at_once(*_: object) -> None:
            err.show_cursor()
            os._exit(130)  # every sandbox ends with this process

        def cleanly() -> None:
            silence_closed_outputs()
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, at_once)
            if stop:
                stop.set()
                say("Stopping, and saving patches. Press Ctrl-C again to stop at once.")
            else:
                task.cancel()

        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
                loop.add_signal_handler(number, cleanly)
        try:
            return await task
        except asyncio.CancelledError:
            raise KeyboardInterrupt from None
        finally:
            silence_closed_outputs()  # `tee` may have gone after the signal

    return asyncio.run(supervise())
