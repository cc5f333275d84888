"""The driver hands episodes and grading to Ray actors of one CPU each, and replaces lost ones.

The run's folder stays with the driver.
"""

import asyncio
import contextlib
import dataclasses
import functools
import itertools
import logging
import math
import os
import re
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from cooperbench.agents.journal.rewind import Past
from cooperbench.core.errors import CooperBenchError, FatalFault, InputError, describe
from cooperbench.core.files import code_digest
from cooperbench.core.tasks import cancel_all, unless_stopped
from cooperbench.dataset.tasks import Pair, Task
from cooperbench.grading.collector import Grading
from cooperbench.grading.grader import Grader
from cooperbench.grading.merging import Resolver
from cooperbench.grading.submissions import Submission
from cooperbench.records.spec.groups import ClusterOptions
from cooperbench.records.verdicts import Evaluation
from cooperbench.runner.cluster.transfer import FolderArchive, append_growth
from cooperbench.runner.cluster.worker import (
    Played,
    PortableTask,
    RunState,
    Spend,
    Worker,
    WorkerUpdate,
    portable,
)
from cooperbench.runner.executor import LOSSES, Slot, WorkerLost
from cooperbench.runner.plan import Job, further_models
from cooperbench.runner.progress import Progress
from cooperbench.runner.runtime import RunSetup

os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
# Under `uv run`, Ray would upload the working folder, with its keys and its logs.
os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")
try:
    import ray
    from ray import cloudpickle
    from ray.exceptions import RayError
except ImportError:
    raise InputError("--executor ray needs Ray: pip install 'cooperbench-harness[ray]'") from None

PAIRS_AT_ONCE = 3  # that one worker grades: merging goes on while a suite runs
_FAILED_STARTS = 3
_PATIENCE_SECONDS = 20
_PROVIDERS = re.compile(
    "(OPENAI|ANTHROPIC|GEMINI|VERTEXAI|AZURE_API|OPENROUTER|DEEPSEEK|MISTRAL|XAI|HOSTED_VLLM)_"
)


class WorkerHandle:
    """The driver's end of one worker."""

    def __init__(self, actor: Any, progress: Progress, stop: asyncio.Event) -> None:
        self._actor = actor
        self._account = progress.account
        self._stop = stop
        self._spend = Spend()
        self._lost = asyncio.Event()
        self._tickets = itertools.count()
        self._open: dict[int, Path | Resolver | None] = {}
        self.host = "a node"

    @property
    def alive(self) -> bool:
        return not self._lost.is_set()

    async def call(self, method: str, *args: object) -> Any:
        async def send() -> Any:
            return await self._actor.call.remote(method, *args)

        sending = await unless_stopped(send(), self._lost)
        if sending.cancelled() or isinstance(sending.exception(), RayError):
            # One that only cannot be reached must not go on spending beside its replacement.
            self.kill()
            cause = None if sending.cancelled() else sending.exception()
            raise WorkerLost(f"A worker on {self.host} was lost.") from cause
        if isinstance(answer := sending.result(), Exception):
            raise answer
        return answer

    def kill(self) -> None:
        if self.alive:
            self._lost.set()
            self._account.forget(self)
            ray.kill(self._actor)

    @contextlib.contextmanager
    def ticket(self, recipient: Path | Resolver | None) -> Iterator[int]:
        """Names a piece of work. Its logs go to a folder, or its conflicts to a resolver."""
        self._open[number := next(self._tickets)] = recipient
        try:
            yield number
        finally:
            del self._open[number]

    def state(self) -> RunState:
        account = self._account
        own = self._spend.dollars + self._spend.unpriced_calls * account.dearest_call
        return RunState(
            cap=account.cap,
            spent_elsewhere=account.charged - own,
            dearest_call=account.dearest_call,
            patience=account.patience,
            queues=account.states(without=self),
            stop=self._stop.is_set(),
        )

    def bill(self, spend: Spend) -> None:
        was = self._spend
        self._spend = now = Spend(
            max(was.dollars, spend.dollars), max(was.unpriced_calls, spend.unpriced_calls)
        )
        self._account.spent += now.dollars - was.dollars
        self._account.unpriced_calls += now.unpriced_calls - was.unpriced_calls
        self._account.dearest_call = max(self._account.dearest_call, spend.dearest_call)

    async def listen(self, said: Callable[[str], None]) -> None:
        """Take in the worker's update until it is lost."""
        async with asyncio.TaskGroup() as group:
            with contextlib.suppress(WorkerLost):
                while True:
                    update: WorkerUpdate = await self.call("update", self.state())
                    self._record(update)
                    for line in update.said:
                        said(f"{self.host}: {line}")
                    for ticket, number, conflict in update.conflicts:
                        group.create_task(self._resolve(ticket, number, conflict))

    def _record(self, update: WorkerUpdate) -> None:
        self.bill(update.spend)
        if self.alive:
            self._account.hear(self, update.queues)
        for ticket, growth in update.logs.items():
            if isinstance(folder := self._open.get(ticket), Path):
                append_growth(folder, growth)

    async def _resolve(self, ticket: int, number: int, conflict: tuple[str, ...]) -> None:
        resolver = self._open.get(ticket)
        if resolver is None or isinstance(resolver, Path):
            return
        answer: str | Exception | None
        try:
            answer = await resolver.resolve(*conflict)
        except Exception as error:
            answer = portable(error)
        with contextlib.suppress(CooperBenchError):
            await self.call("answer", number, answer)


Slots = asyncio.Queue[WorkerHandle | None]  # a worker stands in it once for each free slot


class WorkerPool:
    def __init__(
        self, cluster: ClusterOptions, setup: RunSetup, progress: Progress, stop: asyncio.Event
    ) -> None:
        self._cluster = cluster
        self._setup = setup
        self._progress = progress
        self._stop = stop
        self._say_once = functools.cache(progress.say)  # a node's workers say much the same
        self._workers: set[WorkerHandle] = set()
        self._tasks: dict[Task, Any] = {}
        self._failure: Exception | None = None
        self.playing = Slots()
        self.grading = Slots()

    @contextlib.asynccontextmanager
    async def running(self, workers: int) -> AsyncIterator[None]:
        """Ask for `workers`. Those without a free CPU wait, where an autoscaler sees them."""
        variables = self._variables()
        async with _connected(self._cluster.ray_address) as started_here:
            cpus = int(ray.cluster_resources().get("CPU", 0))
            self._progress.say(
                f"Ray has {cpus} CPUs. This asks for {workers}, "
                f"each with room for {self._cluster.episodes_per_cpu} episodes."
            )
            runtime = self._setup.runtime
            runtime = dataclasses.replace(
                runtime,
                cluster=None,
                dataset_dir=runtime.dataset_dir.resolve(),
                log_dir=runtime.log_dir.resolve(),
            )
            grading = self._setup.grading and dataclasses.replace(self._setup.grading, workers=1)
            try:
                setup = dataclasses.replace(self._setup, runtime=runtime, grading=grading)
                pickled = cloudpickle.dumps(setup)  # type: ignore[no-untyped-call]
            except Exception as error:
                raise InputError(f"The model cannot go to a worker: {describe(error)}") from error
            start = code_digest(), pickled, variables, not started_here
            actor = ray.remote(num_cpus=1, scheduling_strategy="SPREAD")(Worker)
            keepers = [asyncio.create_task(self._keep(actor, start)) for _ in range(workers)]
            try:
                first = await unless_stopped(self._first_worker(), self._stop)
                if not first.cancelled():
                    first.result()
                yield
            finally:
                await cancel_all(*keepers)

    async def take(self, slots: Slots) -> WorkerHandle:
        """A worker with a free slot. Put it back afterwards."""
        while not self._failure:
            if (worker := await slots.get()) is None:
                slots.put_nowait(None)  # the next in line must wake too
            elif worker.alive:
                return worker
        raise self._failure

    def portable_task(self, task: Task) -> Any:
        """The task's files, which each node fetches once."""
        if task not in self._tasks:
            self._tasks[task] = ray.put(PortableTask.of(task))
        return self._tasks[task]

    async def _first_worker(self) -> None:
        waiting = "No worker has started yet. Each needs a free CPU in the cluster."
        notice = asyncio.get_running_loop().call_later(_PATIENCE_SECONDS, self._say_once, waiting)
        try:
            self.grading.put_nowait(await self.take(self.grading))
        finally:
            notice.cancel()

    async def _keep(self, actor: Any, start: tuple[object, ...]) -> None:
        """Keep one worker going. A node that cannot play stops the run, as this machine would."""
        failed_starts = 0
        while not self._failure:
            worker = WorkerHandle(actor.remote(), self._progress, self._stop)
            try:
                worker.host = await worker.call("host")
                await worker.call("start", *start)
                failed_starts = 0
                await self._serve(worker)
            except WorkerLost as lost:
                if (failed_starts := failed_starts + 1) == _FAILED_STARTS:
                    cause = str(lost.__cause__).strip()[-600:]
                    self._fail(f"Is cooperbench-harness installed on every node? {cause}")
            except Exception as error:
                self._fail(f"On {worker.host}: {describe(error)}")
            finally:
                worker.kill()

    async def _serve(self, worker: WorkerHandle) -> None:
        for _ in range(self._cluster.episodes_per_cpu):
            self.playing.put_nowait(worker)
        for _ in range(PAIRS_AT_ONCE):
            self.grading.put_nowait(worker)
        self._workers.add(worker)
        try:
            await worker.listen(self._say_once)
        except asyncio.CancelledError:
            with contextlib.suppress(CooperBenchError, TimeoutError):
                await asyncio.wait_for(worker.call("close"), _PATIENCE_SECONDS)
            raise
        finally:
            self._workers.discard(worker)
        self._progress.say(
            f"A worker on {worker.host} was lost, and {len(self._workers)} are left. "
            "Another is asked for."
        )

    def _fail(self, reason: str) -> None:
        self._failure = self._failure or FatalFault(f"A Ray worker cannot start. {reason}")
        self.playing.put_nowait(None)
        self.grading.put_nowait(None)

    def _variables(self) -> dict[str, str]:
        if unset := [name for name in self._cluster.forward_env if name not in os.environ]:
            raise InputError(f"{unset[0]} is not set, so it cannot be sent to the workers.")
        arms = self._setup.experiments
        calls_models = any(each.model or each.seats or further_models(each) for each in arms)
        keys = filter(_PROVIDERS.match, os.environ) if calls_models else ()
        return {name: os.environ[name] for name in (*keys, *self._cluster.forward_env)}


@contextlib.asynccontextmanager
async def _connected(address: str | None) -> AsyncIterator[bool]:
    """Yields whether Ray was started here for this work. A caller's own connection is kept."""
    if ray.is_initialized():
        yield False
        return
    address = address or os.environ.get("RAY_ADDRESS") or "local"
    try:
        # In a thread, where Ray cannot take over the signals that stop a run cleanly.
        await asyncio.to_thread(
            ray.init,
            address,
            include_dashboard=False,
            log_to_driver=False,
            logging_level=logging.ERROR,
        )
    except (ConnectionError, RuntimeError, ValueError, RayError) as error:
        raise InputError(f"Cannot use the Ray cluster at {address}: {error}") from error
    try:
        yield address == "local"
    finally:
        await asyncio.to_thread(ray.shutdown)


class RemoteGrader(Grader):
    """It sends its work away. It has no environments here, and so no collectors."""

    def __init__(self, pool: WorkerPool, grading: Grading) -> None:
        self.grading = grading
        self._pool = pool
        self._collectors = {}

    async def grade(
        self, pair: Pair, submissions: Sequence[Submission], resolver: Resolver | None = None
    ) -> Evaluation:
        name = resolver.name if resolver else None
        return cast(Evaluation, await self._send("grade", pair, resolver, submissions, name))

    async def check_gold(self, pair: Pair) -> str | None:
        return cast(str | None, await self._send("check_gold", pair, None))

    async def _send(self, method: str, pair: Pair, resolver: Resolver | None, *args: object) -> Any:
        """Call a worker's grader, and another's if that worker is lost."""
        task, losses = self._pool.portable_task(pair.task), 0
        while True:
            worker = await self._pool.take(self._pool.grading)
            try:
                with worker.ticket(resolver) as ticket:
                    return await worker.call(method, ticket, task, pair.ids, self.grading, *args)
            except WorkerLost:
                if (losses := losses + 1) == LOSSES:
                    raise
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
        finding = await unless_stopped(self._find(job), self.stop)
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
        for file in (folder.result_file, folder.eval_file):  # of an attempt that met a fault
            file.unlink(missing_ok=True)
        files = await asyncio.to_thread(FolderArchive.of, folder.path)
        try:
            # If the worker is lost, the episode resumes from the journal that has arrived.
            with worker.ticket(folder.path) as ticket:
                played: Played = await worker.call(
                    "play", ticket, task, folder, files, past, worker.state()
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
