"""A run: many episodes at once, each graded as it ends, and all of it resumable."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from cooperbench.agents.journal import RetriedInPlace
from cooperbench.agents.journal.rewind import conditions_digest
from cooperbench.agents.models.protocol import Model
from cooperbench.core.errors import CooperBenchError, FatalFault, InputError, describe, is_fatal
from cooperbench.core.tasks import cancel_all, for_each, unless_stopped
from cooperbench.grading.collector import Grading
from cooperbench.records.episodes import read_episode
from cooperbench.records.summary import Summary, summarize, write_summaries
from cooperbench.runner.admission import Admission, restore_spend
from cooperbench.runner.assembly import assemble, share_costs
from cooperbench.runner.evaluation import Evaluator, arm_grading, open_executor
from cooperbench.runner.executor import LOSSES, Executor, Slot, WorkerLost
from cooperbench.runner.plan import Job, Plan
from cooperbench.runner.progress import Progress
from cooperbench.runner.recording import write_episode
from cooperbench.runner.runtime import ModelFor, ModelsByArm, RunSetup, Runtime
from cooperbench.runner.stage import attempt

INTERRUPTED = "It was interrupted."
_REJECTED_EPISODES = 3  # before a model that answers no call, or a design's bug, stops the run


@dataclass(frozen=True)
class Ended:
    summary: Summary
    stopped: str | None  # why the run ended early
    remaining: int  # the episodes that the same command would still play

    @property
    def only_errors(self) -> bool:
        """Whether the run has episodes, and each of them is an error."""
        return 0 < self.summary.tally.errors == len(self.summary.rows)


async def run(
    plan: Plan,
    runtime: Runtime,
    progress: Progress,
    *,
    grading: Grading | None,
    model_for: ModelFor | None = None,
    named_models: ModelsByArm | None = None,
    resolvers: Mapping[str, Model] | None = None,  # by arm
    stop: asyncio.Event | None = None,
) -> Ended:
    """Play what is unfinished, and grade it unless `grading` is None. Setting `stop` ends it."""
    stop = stop or asyncio.Event()
    setup = RunSetup(
        runtime, grading, plan.run.name, plan.experiments, model_for, plan.redis_url, named_models
    )
    async with contextlib.AsyncExitStack() as stack:
        at_once = min(plan.concurrency, len(plan.jobs()))
        executor = await stack.enter_async_context(open_executor(setup, progress, stop, at_once))
        stack.enter_context(plan.run.locked())
        await asyncio.to_thread(plan.save)

        progress.account.cap, progress.account.patience = plan.max_cost, runtime.provider_wait
        await asyncio.to_thread(restore_spend, progress.account, plan.run)
        evaluators = {}
        if grader := executor.grader:
            shared = Evaluator(grader, progress, runtime.retries)
            for each in plan.experiments:
                resolver = (resolvers or {}).get(each.arm)
                evaluators[each.arm] = shared.under(arm_grading(grader.grading, each), resolver)
        scheduler = _Scheduler(plan, executor, evaluators, runtime.retries, progress, stop)
        stopped = await scheduler.run()
        return await asyncio.to_thread(_conclude, plan, stopped)


def _conclude(plan: Plan, stopped: str | None) -> Ended:
    try:
        share_costs(plan.run)
        summary = write_summaries(plan.run)
    except OSError as error:
        summary, stopped = summarize(plan.run), stopped or describe(error)
    return Ended(summary, stopped, sum(not job.finished for job in plan.jobs()))


@dataclass
class _Scheduler:
    _plan: Plan
    _executor: Executor
    _evaluators: Mapping[str, Evaluator]  # by arm. Empty if nothing is to be graded
    _retries: int
    _progress: Progress
    _stop: asyncio.Event

    def __post_init__(self) -> None:
        self._gradings: list[asyncio.Task[None]] = []
        self._reason: str | None = None
        self._builds: dict[Path, asyncio.Task[bool]] = {}
        self._admission = Admission(self._progress, self._stop)
        self._faulted: set[Path] = set()  # the folders of the episodes that met a fault
        self._wasted = Counter[str]()  # by arm: episodes that were paid for, and met an InputError

    async def run(self) -> str | None:
        """Returns why the run ended early, if it did."""
        todo, finished, ungraded = await asyncio.to_thread(self._take_stock)
        if finished:
            self._progress.say(
                f"{finished} of {finished + len(todo)} episodes are finished already."
            )
        self._progress.begin(len(todo) + len(ungraded))

        watching = asyncio.create_task(self._progress.watch_providers())
        self._gradings += [asyncio.create_task(self._grade(job)) for job in ungraded]
        try:
            await for_each(todo, self._complete, self._plan.concurrency)
            if self._gradings:
                await unless_stopped(asyncio.wait(self._gradings), self._stop)
        finally:
            await cancel_all(watching, *self._gradings, *self._builds.values())
        return self._reason or (INTERRUPTED if self._stop.is_set() else None)

    def _take_stock(self) -> tuple[list[Job], int, list[Job]]:
        """The jobs to play, the number that are finished, and those of them that need a verdict."""
        todo: list[Job] = []
        finished: list[Job] = []
        for job in self._plan.jobs():
            (finished if job.finished and not self._plan.force else todo).append(job)
        ungraded = [job for job in finished if self._evaluators and not self._is_graded(job)]
        return todo, len(finished), ungraded

    def _is_graded(self, job: Job) -> bool:
        """Only `eval` grades under another rule or time-out, and a resume leaves that alone."""
        evaluator = self._evaluators[job.experiment.arm]
        return evaluator.is_graded(job.folder, job.pair, any_rule=True, any_timeout=True)

    async def _grade(self, job: Job) -> None:
        try:
            await self._evaluators[job.experiment.arm].grade(job.folder, job.pair)
            self._progress.add(await asyncio.to_thread(read_episode, job.folder))
        except Exception as error:
            self._halt(error)

    async def _complete(self, job: Job) -> None:
        if not await (self._assemble(job) if job.folder.is_assembled else self._play(job)):
            return
        if self._evaluators and job.finished:
            self._gradings.append(asyncio.create_task(self._grade(job)))
        else:
            self._progress.add(await asyncio.to_thread(read_episode, job.folder))

    async def _assemble(self, job: Job) -> bool:
        """Make an episode of its features' builds, each of which is played once for all pairs."""
        builds = job.builds()
        for build in builds:
            path = build.folder.path
            if path not in self._builds and (self._plan.force or not build.finished):
                self._builds[path] = asyncio.create_task(self._play(build))
        playing = [self._builds[b.folder.path] for b in builds if b.folder.path in self._builds]
        if not all(await asyncio.shield(asyncio.gather(*playing))):
            return False
        try:
            await asyncio.to_thread(self._write_assembled, job, builds)
        except (InputError, OSError) as error:
            self._halt(error)
            return False
        return True

    def _write_assembled(self, job: Job, builds: list[Job]) -> None:
        if job.finished:
            self._plan.run.set_aside(job.folder)
        if lacking := [build for build in builds if not build.finished]:
            why = read_episode(lacking[0].folder).why
            self._write_unplayed(job, f"Feature {lacking[0].pair.ids[0]} was not built. {why}")
        else:
            parts = [(build.folder, build.folder.seats[0]) for build in builds]
            assemble(job.folder, parts, job.experiment, self._plan.run.name)

    async def _play(self, job: Job) -> bool:
        """Play a job, again after a fault. False if the run stopped or had no room before it."""
        played, retries, losses = False, self._retries, LOSSES
        cost_before = await asyncio.to_thread(job.folder.cost)
        while True:
            try:
                async with self._executor.slot(job) as slot:
                    if slot and slot.built and not played and await self._declines(job):
                        return True
                    if not (slot and await self._admit(job)):
                        break
                    afresh = self._plan.force and not played
                    played, fault = True, await self._attempt(job, slot, afresh=afresh)
            except FatalFault as error:
                self._halt(error)
                break
            if isinstance(fault, InputError) and job.folder.cost() != cost_before:
                self._halt_if_wasteful(job, fault)
            if not fault or isinstance(fault, InputError) or self._stop.is_set():
                break
            self._faulted.add(job.folder.path)
            await self._halt_if_hopeless(fault, slot)
            if isinstance(fault, RetriedInPlace):
                break
            if isinstance(fault, WorkerLost):
                losses -= 1
            else:
                retries -= 1
            # A build has had its own retries.
            if retries < 0 or not losses or not slot.built or self._stop.is_set():
                break
            self._progress.say(f"{job.folder.label} is tried again: {describe(fault)}")
        return played

    async def _attempt(self, job: Job, slot: Slot, *, afresh: bool) -> Exception | None:
        try:
            folder, run, say = job.folder, self._plan.run, self._progress.say
            if afresh:
                run.set_aside(folder)
            conditions = conditions_digest(job.experiment, job.pair)
            return await attempt(folder, conditions, slot.play, lambda: run.set_aside(folder), say)
        except Exception as error:  # its folder cannot be written
            return FatalFault(describe(error))
        finally:
            await self._admission.leave(job)

    async def _admit(self, job: Job) -> bool:
        if await self._admission.enter(job):
            return True
        if (account := self._progress.account).exhausted:
            self._reason = self._reason or f"It has reached --max-cost ${account.cap:g}."
        return False

    async def _declines(self, job: Job) -> bool:
        """Whether a pair is not worth paying for, since no verdict on it could be a fail."""
        if not self._evaluators or job.most_cost == 0:
            return False
        grader = self._evaluators[job.experiment.arm].grader
        checking = await unless_stopped(grader.check_gold(job.pair), self._stop)
        # If the check itself fails, the episode or its grading meets the cause and records it.
        if checking.cancelled() or checking.exception() or not (defect := checking.result()):
            return False
        reason = f"It was not played, and cost nothing. {defect}"
        if job.finished or job.folder.is_paid_for():
            self._progress.say(f"{job.folder.label} stays as it is. {defect}")
        else:
            try:
                await asyncio.to_thread(self._write_unplayed, job, reason)
            except OSError as error:
                raise FatalFault(describe(error)) from error
        return True

    def _write_unplayed(self, job: Job, reason: str) -> None:
        facts = {"run_name": self._plan.run.name, "fault": reason}
        write_episode(job.folder, job.experiment, {}, None, **facts).write(job.folder.result_file)

    async def _halt_if_hopeless(self, fault: Exception, slot: Slot) -> None:
        """One revoked key or dead engine stops the run. It does not fail every episode left."""
        if self._progress.account.exhausted:
            return  # nothing more is admitted, and what is finished is still graded
        if len(self._faulted) >= _REJECTED_EPISODES and self._progress.account.rejects_everything:
            fault = FatalFault(f"The model has rejected every call so far. {describe(fault)}")
        if not is_fatal(fault):
            try:
                await slot.check()
                return
            except (CooperBenchError, OSError) as error:
                fault = error
        self._halt(fault)

    def _halt_if_wasteful(self, job: Job, fault: InputError) -> None:
        """A bug in a design or a plug-in that spoils every episode stops the run after a few."""
        self._wasted[arm := job.folder.arm] += 1
        others = (each for each in self._plan.jobs() if each.folder.arm == arm)
        if self._wasted[arm] == _REJECTED_EPISODES and not any(each.finished for each in others):
            self._halt(FatalFault(f"Every episode of {arm} was paid for and spoilt. {fault}"))

    def _halt(self, error: Exception) -> None:
        self._reason = self._reason or describe(error)
        self._stop.set()
