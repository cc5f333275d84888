"""Where a run's episodes are played: the seam, and the executor that is this process."""

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Protocol

from cooperbench.agents.journal.rewind import Past
from cooperbench.agents.journal.writer import Replicate
from cooperbench.agents.registry import agent_class
from cooperbench.collab.inboxes import Inboxes, open_inboxes
from cooperbench.core.errors import Fault
from cooperbench.core.tasks import unless_stopped
from cooperbench.grading.grader import Grader
from cooperbench.runner.designs import play_episode
from cooperbench.runner.plan import Job
from cooperbench.runner.progress import Progress
from cooperbench.runner.runtime import RunSetup
from cooperbench.runner.stage import EpisodeContext
from cooperbench.sandbox.environments.environment import Environments

LOSSES = 5  # of the worker under one piece of work, before that work is taken for the cause


class WorkerLost(Fault):
    """The process that held some work is gone. The work is not to blame, and runs again."""


@dataclass(frozen=True)
class Slot:
    """Room for one attempt at an episode."""

    built: bool  # whether the task's environment is there
    # Carries on from a past that the job's folder holds, and writes the folder. Returns the fault.
    play: Callable[[Past], Awaitable[Exception | None]]
    check: Callable[[], Awaitable[None]]  # raises if no episode could be played here


class Executor(Protocol):
    @property
    def grader(self) -> Grader | None: ...

    def slot(self, job: Job) -> contextlib.AbstractAsyncContextManager[Slot | None]:
        """Wait for room and for the environment. None if the run was stopped first."""


@dataclass(frozen=True)
class InProcess:
    environments: Environments
    inboxes: Inboxes
    contexts: dict[str, EpisodeContext]  # by arm
    grader: Grader | None

    @classmethod
    @contextlib.asynccontextmanager
    async def open(
        cls, setup: RunSetup, progress: Progress, stop: asyncio.Event
    ) -> AsyncIterator["InProcess"]:
        agents = {e.arm: agent_class(e.agent)(e.agent_options) for e in setup.experiments}
        async with contextlib.AsyncExitStack() as stack:
            inboxes = await stack.enter_async_context(open_inboxes(setup.redis_url))
            environments = await stack.enter_async_context(setup.runtime.environments(progress.say))
            grader = None
            if setup.grading:
                grader = Grader(environments, setup.grading)
                stack.push_async_callback(grader.aclose)
            shared = environments, inboxes, progress, stop
            contexts = {
                e.arm: EpisodeContext(setup, e, agents[e.arm], *shared) for e in setup.experiments
            }
            yield cls(environments, inboxes, contexts, grader)

    @contextlib.asynccontextmanager
    async def slot(self, job: Job) -> AsyncIterator[Slot | None]:
        stop = self.contexts[job.experiment.arm].stop
        building = await unless_stopped(self.environments.get(job.pair.task), stop)
        if building.cancelled():
            yield None
        else:
            yield Slot(not building.exception(), functools.partial(self.play, job), self.check)

    async def play(
        self, job: Job, past: Past | None = None, replicate: Replicate | None = None
    ) -> Exception | None:
        context = replace(self.contexts[job.experiment.arm], replicate=replicate)
        return await play_episode(context, job.pair, job.folder, past)

    async def check(self) -> None:
        await self.inboxes.check()
        await self.environments.backend.check()
