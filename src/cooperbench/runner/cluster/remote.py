"""An executor and a grader that hand their work to a pool. The run's folder stays here."""

import asyncio
import contextlib
import dataclasses
import functools
import math
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass

from cooperbench.agents.journal.rewind import Past
from cooperbench.core.errors import CooperBenchError, FatalFault
from cooperbench.dataset.tasks import Pair
from cooperbench.grading.collector import Grading
from cooperbench.grading.grader import Grader
from cooperbench.grading.merging import Resolver
from cooperbench.grading.submissions import Submission
from cooperbench.records.verdicts import Evaluation
from cooperbench.runner.cluster.pool import WorkerHandle, WorkerPool
from cooperbench.runner.cluster.worker import Played
from cooperbench.runner.executor import LOSSES, RunSetup, Slot, WorkerLost, unless_stopped
from cooperbench.runner.plan import Job
from cooperbench.runner.progress import Progress


class RemoteGrader(Grader):
    """It sends its work away. It has no environments here, and so no collectors."""

    def __init__(self, pool: WorkerPool, grading: Grading) -> None:
        self.grading = grading
        self._pool = pool
        self._collectors = {}

    async def grade(
        self, pair: Pair, submissions: Sequence[Submission], resolver: Resolver | None = None
    ) -> Evaluation:
        for _ in range(LOSSES - 1):
            with contextlib.suppress(WorkerLost):
                return await self._send(pair, submissions, resolver)
        return await self._send(pair, submissions, resolver)

    async def check_gold(self, pair: Pair) -> str | None:
        task = self._pool.portable_task(pair.task)
        worker = await self._pool.take(self._pool.grading)
        try:
            defect: str | None = await worker.call("check_gold", task, pair.ids, self.grading)
            return defect
        finally:
            self._pool.grading.put_nowait(worker)

    async def _send(
        self, pair: Pair, submissions: Sequence[Submission], resolver: Resolver | None
    ) -> Evaluation:
        task, name = self._pool.portable_task(pair.task), resolver.name if resolver else None
        worker = await self._pool.take(self._pool.grading)
        try:
            with worker.ticket(resolver) as ticket:
                verdict: Evaluation = await worker.call(
                    "grade", ticket, task, pair.ids, submissions, name, self.grading
                )
                return verdict
        finally:
            self._pool.grading.put_nowait(worker)


@dataclass(frozen=True)
class OnRay:
    pool: WorkerPool
    grader: Grader | None
    stop: asyncio.Event

    @classmethod
    @contextlib.asynccontextmanager
    async def open(
        cls, setup: RunSetup, progress: Progress, stop: asyncio.Event, episodes: int = 0
    ) -> AsyncIterator["OnRay"]:
        """With workers enough for `episodes` at once, and for the suites that grading asks for."""
        cluster, grading = setup.runtime.cluster, setup.grading
        assert cluster
        workers = max(
            math.ceil(episodes / cluster.episodes_per_cpu), grading.workers if grading else 1
        )
        pool = WorkerPool(cluster, setup, progress, stop)
        grader = None
        if grading:
            grader = RemoteGrader(pool, dataclasses.replace(grading, workers=workers))
        async with pool.running(workers):
            yield cls(pool, grader, stop)

    @contextlib.asynccontextmanager
    async def slot(self, job: Job) -> AsyncIterator[Slot | None]:
        finding = asyncio.create_task(self._find(job))
        await unless_stopped(finding, self.stop)
        if finding.cancelled():
            yield None
            return
        worker, built = finding.result()
        try:
            play = functools.partial(self._play, worker, job)
            yield Slot(built, play, functools.partial(_check, worker))
        finally:
            self.pool.playing.put_nowait(worker)

    async def _find(self, job: Job) -> tuple[WorkerHandle, bool]:
        """A slot on a worker that has built the task's environment, or has tried to."""
        while True:
            worker = await self.pool.take(self.pool.playing)
            with contextlib.suppress(WorkerLost):
                return worker, await worker.call("build", self.pool.portable_task(job.pair.task))

    async def _play(self, worker: WorkerHandle, job: Job, past: Past) -> Exception | None:
        folder, task = job.folder, self.pool.portable_task(job.pair.task)
        folder.path.mkdir(parents=True, exist_ok=True)
        try:
            # If the worker is lost, the episode resumes from the journal that has arrived.
            with worker.ticket(folder.path) as ticket:
                played: Played = await worker.call(
                    "play", ticket, task, folder, past, worker.state()
                )
        except WorkerLost as lost:
            return lost
        worker.bill(played.spend)
        await asyncio.to_thread(played.folder.unpack, folder.path, last=folder.result_file.name)
        return played.fault


async def _check(worker: WorkerHandle) -> None:
    try:
        await worker.call("check")
    except WorkerLost:
        return  # the other workers are none the worse
    except CooperBenchError as error:
        raise FatalFault(f"On {worker.host}: {error}") from error
