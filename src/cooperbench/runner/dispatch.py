"""Choose where work runs: in this process, or on Ray. Ray is an extra, imported only if chosen."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable

from cooperbench.grading.collector import Grading
from cooperbench.grading.grader import Grader
from cooperbench.runner.executor import Executor, InProcess, RunSetup
from cooperbench.runner.progress import Progress
from cooperbench.runner.runtime import Runtime


def open_executor(
    setup: RunSetup, progress: Progress, stop: asyncio.Event, episodes: int = 0
) -> contextlib.AbstractAsyncContextManager[Executor]:
    """An executor with room for this many `episodes` at once."""
    if not setup.runtime.cluster:
        return InProcess.open(setup, progress, stop)
    from cooperbench.runner.cluster.remote import OnRay

    return OnRay.open(setup, progress, stop, episodes)


@contextlib.asynccontextmanager
async def open_grader(
    runtime: Runtime, grading: Grading, say: Callable[[str], None]
) -> AsyncIterator[Grader]:
    setup = RunSetup(runtime, grading)
    async with open_executor(setup, Progress(say), asyncio.Event()) as executor:
        assert executor.grader
        yield executor.grader
