"""Grade episodes where they lie, ours or the reference tool's, and write `eval.json`."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from cooperbench.agents.models.meter import Account, Budget, Meter
from cooperbench.agents.models.protocol import Model
from cooperbench.agents.resolver import ModelResolver
from cooperbench.core.errors import InputError, describe, is_fatal
from cooperbench.core.files import write_atomically
from cooperbench.dataset.catalog import Dataset, Selection
from cooperbench.dataset.tasks import Pair
from cooperbench.grading.collector import Grading
from cooperbench.grading.grader import VERSION, Grader, Submission, fingerprint
from cooperbench.grading.merging import Resolver
from cooperbench.records.config import Experiment, Limits
from cooperbench.records.episodes import read_episode
from cooperbench.records.events import EventLog
from cooperbench.records.results import EpisodeResult
from cooperbench.records.rundir import EpisodeDir, RunDir, logged_cost
from cooperbench.records.summary import Summary, summarize, write_summaries
from cooperbench.records.verdicts import Dropped, Evaluation
from cooperbench.runner.dispatch import open_grader
from cooperbench.runner.progress import Progress
from cooperbench.runner.runtime import Runtime, for_each
from cooperbench.runner.submissions import read_submissions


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


@dataclass(frozen=True)
class Evaluator:
    grader: Grader
    account: Account
    retries: int
    resolver_model: Model | None = None

    def resolver(self, log: EventLog) -> Resolver | None:
        if not self.resolver_model:
            return None
        unlimited = Budget(Limits(steps=0, cost=0))
        return ModelResolver(Meter(self.resolver_model, None, log, unlimited, self.account))

    async def verdict(
        self, pair: Pair, submissions: Sequence[Submission], log: EventLog
    ) -> Evaluation:
        """A fault that outlasts the retries becomes the outcome "error"."""
        for _ in range(self.retries + 1):
            try:
                verdict = await self.grader.grade(pair, submissions, self.resolver(log))
                return verdict.model_copy(update={"resolver_cost": logged_cost(log.path)})
            except Exception as error:
                if is_fatal(error):
                    raise
                reason = describe(error)
        setting = "solo" if len(submissions) == 1 else "coop"
        return self.grader.blank(pair.task.repo, pair.task.id, pair.ids, setting, reason)

    async def grade(self, episode: EpisodeDir, pair: Pair) -> None:
        if (result := await asyncio.to_thread(episode.result)) is None or result.fault:
            return
        try:
            submissions = await asyncio.to_thread(read_submissions, episode, result)
        except InputError as error:
            place = episode.repo, episode.task_id, pair.ids, episode.setting
            verdict = self.grader.blank(*place, str(error))
        else:
            verdict = await self.verdict(pair, submissions, EventLog(episode.resolver_file))
            verdict = _excused(verdict, result)
        verdict = _naming_left_out(verdict, result)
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
    subset = None
    if selection.subset or selection.repo or selection.task is not None:
        tasks = {(task.repo, task.id) for task in dataset.tasks(selection)}
        if selection.subset and not selection.features:
            subset = set(dataset.pairs(selection))
    else:
        tasks = {(episode.repo, episode.task_id) for episode in run.episodes()}
    features = tuple(sorted(selection.features or ()))
    chosen = [
        (episode, dataset.task(episode.repo, episode.task_id).pair(episode.features))
        for episode in run.episodes()
        if (episode.repo, episode.task_id) in tasks
        and features in ((), episode.features)
        and (result := episode.result())
        and not result.fault
    ]
    chosen = [(episode, pair) for episode, pair in chosen if subset is None or pair in subset]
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
    shared = next(iter(arms.values())).grading
    with run.locked():
        async with open_grader(runtime, shared, progress.say) as grader:
            evaluators = {
                name: Evaluator(
                    grader.under(arm.grading), progress.account, runtime.retries, arm.resolver_model
                )
                for name, arm in arms.items()
            }

            def is_stale(episode: EpisodeDir, pair: Pair) -> bool:
                arm = arms[episode.arm]
                return force or not evaluators[episode.arm].is_graded(
                    episode, pair, any_rule=arm.any_rule, any_timeout=arm.any_timeout
                )

            todo = await asyncio.to_thread(lambda: [each for each in chosen if is_stale(*each)])
            if kept := len(chosen) - len(todo):
                progress.say(
                    f"{kept} of {len(chosen)} episodes keep their verdicts. --force redoes them."
                )
            progress.begin(len(todo))

            async def grade(item: tuple[EpisodeDir, Pair]) -> None:
                episode, pair = item
                progress.grading += 1
                await evaluators[episode.arm].grade(episode, pair)
                progress.grading -= 1
                progress.add(await asyncio.to_thread(read_episode, episode, as_logged=True))

            try:
                await for_each(todo, grade, grader.grading.workers * 3)
            finally:
                summary = await asyncio.to_thread(write_summaries if todo else summarize, run)
    return summary
