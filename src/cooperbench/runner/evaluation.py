"""The one driver of grading, for `run`, `eval`, `eval --check`, `grade` and training."""

import asyncio
import contextlib
import copy
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from cooperbench.agents.helpers import ModelResolver
from cooperbench.agents.models.meter import Meter
from cooperbench.agents.models.protocol import Model
from cooperbench.core.errors import InputError, describe, is_fatal
from cooperbench.core.files import write_atomically
from cooperbench.core.tasks import for_each
from cooperbench.dataset.catalog import Dataset, Selection
from cooperbench.dataset.tasks import Pair
from cooperbench.grading.collector import Grading
from cooperbench.grading.grader import VERSION, Grader
from cooperbench.grading.merging import Resolver
from cooperbench.grading.submissions import Submission, fingerprint, read_submissions
from cooperbench.records.config import Experiment
from cooperbench.records.episodes import read_episode
from cooperbench.records.events import EventLog
from cooperbench.records.locate import selector
from cooperbench.records.results import EpisodeResult
from cooperbench.records.rundir import EpisodeDir, RunDir, logged_cost
from cooperbench.records.spec.settings import SOLO
from cooperbench.records.summary import Summary, summarize, write_summaries
from cooperbench.records.verdicts import Dropped, Evaluation
from cooperbench.runner.executor import Executor, InProcess
from cooperbench.runner.progress import Progress
from cooperbench.runner.runtime import RunSetup, Runtime


@dataclass(frozen=True)
class ArmGrading:
    """How `evaluate` grades one arm, and which of its verdicts may stay as they are."""

    grading: Grading
    resolver_model: Model | None = None
    any_rule: bool = False
    any_timeout: bool = False


def arm_grading(grading: Grading, experiment: Experiment) -> Grading:
    """`grading`, under the conditions that an arm has."""
    rule = experiment.rule or grading.rule
    return replace(grading, rule=rule, exact=experiment.exact, timeout=experiment.test_timeout)


class Evaluator:
    """Gives verdicts, in the order in which they are asked for, a few at a time."""

    def __init__(
        self, grader: Grader, progress: Progress, retries: int, resolver_model: Model | None = None
    ) -> None:
        self.grader = grader
        self.resolver_model = resolver_model
        self.at_once = 16 * grader.grading.workers  # so that the longest suites can start first
        self._progress = progress
        self.retries = retries
        self._room = asyncio.Semaphore(self.at_once)

    def under(self, grading: Grading, resolver_model: Model | None) -> Self:
        """This evaluator with another rule and resolver. The two take turns as one."""
        other = copy.copy(self)
        other.grader, other.resolver_model = self.grader.under(grading), resolver_model
        return other

    def resolver(self, log: EventLog) -> Resolver | None:
        if not self.resolver_model:
            return None
        return ModelResolver(Meter.unlimited(self.resolver_model, log, self._progress.account))

    async def verdict(
        self, pair: Pair, submissions: Sequence[Submission], log: EventLog
    ) -> Evaluation:
        """A fault that outlasts the retries becomes the outcome "error"."""
        for _ in range(self.retries + 1):
            self._progress.grading += 1
            try:
                verdict = await self.grader.grade(pair, submissions, self.resolver(log))
                return verdict.model_copy(update={"resolver_cost": logged_cost(log.path)})
            except Exception as error:
                if is_fatal(error):
                    raise
                reason = describe(error)
            finally:
                self._progress.grading -= 1
        return self.grader.blank(pair.task.repo, pair.task.id, pair.ids, reason)

    async def verdict_on(self, episode: EpisodeDir, pair: Pair, log: EventLog) -> Evaluation:
        """The verdict on a finished episode. Only the resolver's `log` is written."""
        async with self._room:
            result = await asyncio.to_thread(EpisodeResult.read, episode.result_file)
            try:
                submissions = await asyncio.to_thread(read_submissions, episode, result)
            except InputError as error:
                verdict = self.grader.blank(episode.repo, episode.task_id, pair.ids, str(error))
            else:
                verdict = _excused(await self.verdict(pair, submissions, log), result)
        # A team that submits one tree has no patch that is one feature's own.
        is_team = episode.shape.is_team
        delegated = is_team and (verdict.delegated or verdict.setting == SOLO)
        recorded = {"setting": "coop" if is_team else SOLO, "delegated": delegated}
        return _naming_left_out(verdict.model_copy(update=recorded), result)

    async def grade(self, episode: EpisodeDir, pair: Pair) -> None:
        """Write the episode's `eval.json`, if it has ended without a fault."""
        if await asyncio.to_thread(episode.is_finished):
            verdict = await self.verdict_on(episode, pair, EventLog(episode.resolver_file))
            await asyncio.to_thread(_save, episode, verdict)

    def is_graded(
        self, episode: EpisodeDir, pair: Pair, *, any_rule: bool = False, any_timeout: bool = False
    ) -> bool:
        """Whether the episode has a verdict on these patches and this task, graded in this way."""
        if (old := episode.evaluation()) is None or old.error or not (result := episode.result()):
            return False
        if old.format and old.grader < VERSION:
            return False
        if old.provenance:
            try:
                submitted = fingerprint(read_submissions(episode, result))
            except InputError:
                return False
            if (old.provenance.task_checksum, old.submission) != (pair.task.checksum, submitted):
                return False
        grading, model = self.grader.grading, self.resolver_model
        if not any_timeout and old.test_timeout != grading.timeout:
            return False
        if grading.cold and any(result.warm for result in (*old.merged, *old.own)):
            return False
        wanted = grading.rule, grading.exact, model.name if model else None
        return any_rule or (bool(old.format) and (old.rule, old.exact, old.resolver) == wanted)


def open_executor(
    setup: RunSetup, progress: Progress, stop: asyncio.Event, episodes: int = 0
) -> contextlib.AbstractAsyncContextManager[Executor]:
    """Where episodes are played and graded, with room for this many at once: here, or on Ray."""
    if not setup.runtime.cluster:
        return InProcess.open(setup, progress, stop)
    from cooperbench.runner.cluster.driver import OnRay  # Ray is an extra

    return OnRay.open(setup, progress, stop, episodes)


@contextlib.asynccontextmanager
async def open_evaluator(
    runtime: Runtime, grading: Grading, progress: Progress, resolver_model: Model | None = None
) -> AsyncIterator[Evaluator]:
    setup = RunSetup(runtime, grading)
    async with open_executor(setup, Progress(progress.say), asyncio.Event()) as executor:
        assert executor.grader
        yield Evaluator(executor.grader, progress, runtime.retries, resolver_model)


def _save(episode: EpisodeDir, verdict: Evaluation) -> None:
    if (old := episode.evaluation()) and not old.format:
        # The reference tool's verdict may have been published, and cannot be made again.
        write_atomically(episode.path / "eval.reference.json", episode.eval_file.read_bytes())
    verdict.write(episode.eval_file)


def _naming_left_out(verdict: Evaluation, result: EpisodeResult) -> Evaluation:
    """Put what never reached a patch before what grading dropped from it."""
    dropped = dict(verdict.dropped)
    for name, seat in result.seats.items():
        if seat.left_out:
            dropped[name] = [
                Dropped(path=path, reason=f"left out of the patch: {why}")
                for path, why in seat.left_out.items()
            ] + dropped.get(name, [])
    return verdict.model_copy(update={"dropped": dropped})


def _excused(verdict: Evaluation, result: EpisodeResult) -> Evaluation:
    """A fail is an error if a provider refused to answer a seat: it did not get to finish."""
    for name, seat in result.seats.items():
        if seat.ending == "refused" and verdict.outcome == "fail":
            error = f"The provider refused {name}, whose work so far does not pass. {seat.error}"
            return verdict.model_copy(update={"error": error, "failure": None})
    return verdict


def select(run: RunDir, dataset: Dataset, selection: Selection) -> list[tuple[EpisodeDir, Pair]]:
    """The run's finished episodes that the flags select."""
    if selection.subset or selection.repos or selection.task_ids:
        dataset.tasks(selection)  # a misspelt name is an error of its own
    selects = selector(selection, dataset.path)
    chosen = [
        (episode, dataset.task(episode.repo, episode.task_id).pair(episode.features))
        for episode in run.episodes()
        if selects(episode.pair) and episode.is_finished()
    ]
    if not chosen:
        raise InputError(f"The run in {run.path} has no finished episode that matches.")
    return chosen


async def evaluate(
    run: RunDir,
    chosen: Sequence[tuple[EpisodeDir, Pair]],
    arms: Mapping[str, ArmGrading],
    runtime: Runtime,
    progress: Progress,
    *,
    force: bool = False,
) -> Summary:
    """Grade those of the chosen episodes that have no current verdict."""

    def is_stale(episode: EpisodeDir, pair: Pair) -> bool:
        arm = arms[episode.arm]
        return force or not evaluators[episode.arm].is_graded(
            episode, pair, any_rule=arm.any_rule, any_timeout=arm.any_timeout
        )

    async def grade(item: tuple[EpisodeDir, Pair]) -> None:
        episode, pair = item
        await evaluators[episode.arm].grade(episode, pair)
        progress.add(await asyncio.to_thread(read_episode, episode, as_logged=True))

    with run.locked():
        async with open_evaluator(runtime, next(iter(arms.values())).grading, progress) as shared:
            evaluators = {
                n: shared.under(arm.grading, arm.resolver_model) for n, arm in arms.items()
            }
            todo = await asyncio.to_thread(lambda: [each for each in chosen if is_stale(*each)])
            if kept := len(chosen) - len(todo):
                progress.say(
                    f"{kept} of {len(chosen)} episodes keep their verdicts. --force redoes them."
                )
            progress.begin(len(todo))
            try:
                await for_each(todo, grade, shared.at_once)
            finally:
                summary = await asyncio.to_thread(write_summaries if todo else summarize, run)
    return summary
