"""One worker process. It plays and grades in a scratch folder, and keeps nothing but its cache.

The driver asks for `update` all the time, so it holds each event, and each dollar, soon after it.
"""

import asyncio
import contextlib
import dataclasses
import itertools
import os
import pickle
import signal
import socket
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from cooperbench.agents.journal import CannotResume, RetriedInPlace
from cooperbench.agents.journal.rewind import Past
from cooperbench.agents.models.queue import QueueState
from cooperbench.core.errors import FatalFault, Fault, InputError, describe, is_fatal
from cooperbench.core.files import cache_dir, code_digest
from cooperbench.dataset.catalog import SAMPLE
from cooperbench.dataset.tasks import Task
from cooperbench.grading.collector import Grading
from cooperbench.grading.submissions import Submission
from cooperbench.records.rundir import EpisodeDir
from cooperbench.records.verdicts import Evaluation
from cooperbench.runner.cluster.transfer import FolderArchive, Growth, Replication
from cooperbench.runner.executor import InProcess
from cooperbench.runner.plan import Job
from cooperbench.runner.progress import Progress
from cooperbench.runner.runtime import RunSetup
from cooperbench.sandbox.processes import scratch_folder

_GLANCE_SECONDS = 0.1
_QUIET_SECONDS = 1.0
_DRIVER = "driver"


@dataclass(frozen=True)
class PortableTask:
    repo: str
    id: int
    revision: str | None
    official: bool
    archive: FolderArchive | None  # None: a task of the sample, which every installation has

    @classmethod
    def of(cls, task: Task) -> "PortableTask":
        bundled = task.path.is_relative_to(SAMPLE.resolve())
        archive = None if bundled else FolderArchive.of(task.path)
        return cls(task.repo, task.id, task.revision, task.official, archive)


@dataclass(frozen=True)
class RunState:
    """The state of the whole run, as one worker must know it."""

    cap: float | None
    spent_elsewhere: float
    dearest_call: float
    patience: float
    queues: dict[str, QueueState]  # of the driver and the other workers, by model
    stop: bool


@dataclass(frozen=True)
class Spend:
    """A worker's totals since it began, so that hearing one twice changes nothing."""

    dollars: float = 0.0
    unpriced_calls: int = 0
    dearest_call: float = 0.0


@dataclass(frozen=True)
class WorkerUpdate:
    spend: Spend
    queues: dict[str, QueueState]
    said: list[str]
    logs: dict[int, Growth]  # how each episode's files have changed, by ticket
    conflicts: list[tuple[int, int, tuple[str, ...]]]  # ticket, number, and what to resolve


@dataclass(frozen=True)
class Played:
    spend: Spend
    folder: FolderArchive
    fault: Exception | None


@dataclass(frozen=True)
class _DriversResolver:
    """The resolver stays on the driver, with its log and its bill."""

    name: str
    ticket: int
    worker: "Worker"

    async def resolve(self, path: str, before: str, block: str, after: str) -> str | None:
        return await self.worker._ask_driver(self.ticket, path, before, block, after)


class Worker:
    def __init__(self) -> None:
        self._stack = contextlib.AsyncExitStack()
        self._stop = asyncio.Event()
        self._said: list[str] = []
        self._progress = Progress(self._said.append)
        self._elsewhere = 0.0
        self._tasks: dict[tuple[str, int], Task] = {}
        self._replication = Replication()
        self._numbers = itertools.count()
        self._conflicts: list[tuple[int, int, tuple[str, ...]]] = []
        self._answers: dict[int, asyncio.Future[str | Exception | None]] = {}

    async def call(self, method: str, *args: Any) -> Any:
        """Every call comes through here. An error is returned, as a type that can travel."""
        try:
            return await getattr(self, method)(*args)
        except Exception as error:
            return portable(error)

    async def host(self) -> str:
        return socket.gethostname()

    async def start(self, code: str, pickled: bytes, variables: dict[str, str], own: bool) -> None:
        """`own`: this machine has a cache of its own, and the driver's path means nothing here."""
        if code != code_digest():
            raise InputError(
                "Its cooperbench-harness is not the driver's. Install the same one on every node."
            )
        os.environ.update(variables)
        # Ray blocks SIGINT, and every sandbox would inherit that, and fail tests that use it.
        # A process group of its own keeps the terminal's Ctrl-C from this worker instead.
        if os.getpgrp() != os.getpid():
            os.setpgrp()
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        setup: RunSetup = pickle.loads(pickled)
        if own:
            runtime = dataclasses.replace(setup.runtime, cache=cache_dir())
            setup = dataclasses.replace(setup, runtime=runtime)
        opening = InProcess.open(setup, self._progress, self._stop)
        self._executor = await self._stack.enter_async_context(opening)
        scratch = scratch_folder(setup.runtime.cache, self._executor.environments.backend.name)
        self._folder = await self._stack.enter_async_context(scratch)

    async def close(self) -> None:
        await self._stack.aclose()

    async def check(self) -> None:
        await self._executor.check()

    async def build(self, task: PortableTask) -> bool:
        """A failure is remembered, and an episode of the task then records it."""
        with contextlib.suppress(Exception):
            return bool(await self._executor.environments.get(self._task(task)))
        return False

    async def play(
        self,
        ticket: int,
        task: PortableTask,
        theirs: EpisodeDir,
        files: FolderArchive,
        past: Past,
        state: RunState,
    ) -> Played:
        self._adopt(state)
        experiment = self._executor.contexts[theirs.arm].experiment
        environments = self._executor.environments
        async with scratch_folder(environments.cache, environments.backend.name) as scratch:
            folder = dataclasses.replace(theirs, path=scratch / theirs.path.name)
            await asyncio.to_thread(files.unpack, folder.path, durable=False)
            job = Job(experiment, self._task(task).pair(folder.features), folder)
            with self._replication.following(ticket, folder):
                fault = await self._executor.play(job, past, self._replication.wait)
                if result := folder.result():
                    moved = result.model_copy(update={"log_dir": str(theirs.path)})
                    moved.write(folder.result_file, durable=False)
                archive = await asyncio.to_thread(FolderArchive.of, folder.path)
        return Played(self._spend(), archive, portable(fault) if fault else None)

    async def grade(
        self,
        ticket: int,
        task: PortableTask,
        features: Sequence[int],
        grading: Grading,
        submissions: Sequence[Submission],
        resolver: str | None,
    ) -> Evaluation:
        assert self._executor.grader
        proxy = _DriversResolver(resolver, ticket, self) if resolver else None
        pair = self._task(task).pair(features)
        return await self._executor.grader.under(grading).grade(pair, submissions, proxy)

    async def check_gold(
        self, ticket: int, task: PortableTask, features: Sequence[int], grading: Grading
    ) -> str | None:
        assert self._executor.grader
        pair = self._task(task).pair(features)
        return await self._executor.grader.under(grading).check_gold(pair)

    async def update(self, state: RunState) -> WorkerUpdate:
        """Answers as soon as there is something to tell, and after a second in any case."""
        self._adopt(state)
        account, deadline = self._progress.account, time.monotonic() + _QUIET_SECONDS
        self._replication.confirm()
        while True:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._replication.wanted.wait(), _GLANCE_SECONDS)
            wanted, logs = self._replication.wanted.is_set(), self._replication.take()
            if wanted or logs or self._said or self._conflicts or time.monotonic() > deadline:
                break
        queues = account.states(without=_DRIVER)
        update = WorkerUpdate(
            self._spend(), queues, self._said.copy(), logs, self._conflicts.copy()
        )
        self._said.clear()
        self._conflicts.clear()
        return update

    async def answer(self, number: int, answer: str | Exception | None) -> None:
        self._answers[number].set_result(answer)

    async def _ask_driver(self, ticket: int, *conflict: str) -> str | None:
        number = next(self._numbers)
        self._answers[number] = asyncio.get_running_loop().create_future()
        self._conflicts.append((ticket, number, conflict))
        try:
            answer = await self._answers[number]
        finally:
            del self._answers[number]
        if isinstance(answer, Exception):
            raise answer
        return answer

    def _adopt(self, state: RunState) -> None:
        account = self._progress.account
        gained = max(0.0, state.spent_elsewhere - self._elsewhere)  # a state may come late
        self._elsewhere += gained
        account.cap, account.spent = state.cap, account.spent + gained
        account.dearest_call = max(account.dearest_call, state.dearest_call)
        account.patience = state.patience
        account.hear(_DRIVER, state.queues)
        if state.stop:
            self._stop.set()

    def _spend(self) -> Spend:
        account = self._progress.account
        return Spend(account.spent - self._elsewhere, account.unpriced_calls, account.dearest_call)

    def _task(self, task: PortableTask) -> Task:
        if (key := (task.repo, task.id)) not in self._tasks:
            path = (
                (self._folder if task.archive else SAMPLE.resolve()) / task.repo / f"task{task.id}"
            )
            if task.archive:
                task.archive.unpack(path, durable=False)
            copy = Task.load(path, task.revision)
            self._tasks[key] = dataclasses.replace(copy, official=task.official)
        return self._tasks[key]


def portable(error: Exception) -> Exception:
    """An error that says the same, has the same consequence, and survives pickling."""
    if isinstance(error, CannotResume | RetriedInPlace):
        return type(error)(str(error))
    if is_fatal(error):
        return FatalFault(describe(error))
    return (InputError if isinstance(error, InputError) else Fault)(describe(error))
