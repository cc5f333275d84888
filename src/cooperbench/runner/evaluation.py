"""Grade episodes where they lie, ours or the reference tool's, and write `eval.json`."""

import errno
from collections.abc import Sequence
from dataclasses import dataclass

from cooperbench.agents.resolver import ModelResolver
from cooperbench.dataset.catalog import Dataset, Selection
from cooperbench.dataset.tasks import Pair
from cooperbench.errors import FatalFault, InputError, describe
from cooperbench.files import write_atomically
from cooperbench.grading.collector import Grading, SeatHistory
from cooperbench.grading.grader import Grader, Submission, fingerprint
from cooperbench.grading.merging import Resolver
from cooperbench.grading.patches import read_patch
from cooperbench.models.meter import Account, Budget, Meter
from cooperbench.models.protocol import Model
from cooperbench.records.config import Limits
from cooperbench.records.events import EventLog
from cooperbench.records.results import EpisodeResult
from cooperbench.records.rundir import EpisodeDir, RunDir, logged_cost
from cooperbench.records.summary import Summary, row_of, summarize, write_summaries
from cooperbench.records.verdicts import Evaluation
from cooperbench.runner.progress import Progress
from cooperbench.runner.runtime import Runtime, for_each


def is_fatal(error: BaseException) -> bool:
    """Whether every other episode would meet this too."""
    disk_full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
    return disk_full or isinstance(error, FatalFault)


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
        if (result := episode.result()) is None or result.fault:
            return
        if lost := [
            s for s in episode.seats if result.format and not episode.patch_file(s).exists()
        ]:
            why = f"{episode.patch_file(lost[0])} is missing."
            verdict = self.grader.blank(
                episode.repo, episode.task_id, pair.ids, episode.setting, why
            )
        else:
            log = EventLog(episode.resolver_file)
            verdict = await self.verdict(pair, _submissions(episode, result), log)
            verdict = _excused(verdict, result)
        if (old := episode.evaluation()) and not old.format:
            # The reference tool's verdict may have been published, and cannot be made again.
            write_atomically(episode.path / "eval.reference.json", episode.eval_file.read_bytes())
        verdict.write(episode.eval_file)

    def is_graded(self, episode: EpisodeDir, pair: Pair, *, any_rule: bool) -> bool:
        """Whether the episode has a verdict on these patches and this task, under this rule."""
        if (old := episode.evaluation()) is None or old.error or not (result := episode.result()):
            return False
        if old.provenance and (
            old.provenance.task_checksum != pair.task.checksum
            or old.submission != fingerprint(_submissions(episode, result))
        ):
            return False
        grading, model = self.grader.grading, self.resolver_model
        wanted = grading.rule, grading.exact, model.name if model else None
        return any_rule or (bool(old.format) and (old.rule, old.exact, old.resolver) == wanted)


def _excused(verdict: Evaluation, result: EpisodeResult) -> Evaluation:
    """A fail is an error if a provider refused to answer a seat: it did not get to finish."""
    for name, seat in result.seats.items():
        if seat.ending == "refused" and verdict.outcome == "fail":
            error = f"The provider refused {name}, whose work so far does not pass. {seat.error}"
            return verdict.model_copy(update={"error": error, "failure": None})
    return verdict


def _submissions(episode: EpisodeDir, result: EpisodeResult) -> list[Submission]:
    submissions = []
    for seat in episode.seats:
        patch, pack = episode.patch_file(seat), episode.history_file(seat)
        parents = result.seats[seat].parents if seat in result.seats else []
        history = SeatHistory(parents, pack.read_bytes() if pack.exists() else b"")
        submissions.append(Submission(read_patch(patch) if patch.exists() else b"", history))
    return submissions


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
    if not (
        chosen := [(episode, pair) for episode, pair in chosen if subset is None or pair in subset]
    ):
        raise InputError(f"The run in {run.path} has no finished episode that matches.")
    return chosen


async def evaluate(
    run: RunDir,
    selection: Selection,
    runtime: Runtime,
    grading: Grading,
    progress: Progress,
    *,
    resolver_model: Model | None = None,
    force: bool = False,
    any_rule: bool = False,
) -> Summary:
    """Grade what has no current verdict. With `any_rule`, one under another rule will do."""
    chosen = select(run, Dataset(runtime.dataset_dir), selection)
    with run.locked():
        async with runtime.grader(grading, progress.say) as grader:
            evaluator = Evaluator(grader, progress.account, runtime.retries, resolver_model)
            todo = [
                each
                for each in chosen
                if force or not evaluator.is_graded(*each, any_rule=any_rule)
            ]
            if kept := len(chosen) - len(todo):
                progress.say(
                    f"{kept} of {len(chosen)} episodes keep their verdicts. --force redoes them."
                )
            progress.begin(len(todo))

            async def grade(item: tuple[EpisodeDir, Pair]) -> None:
                progress.grading += 1
                await evaluator.grade(*item)
                progress.grading -= 1
                progress.add(row_of(item[0]))

            try:
                await for_each(todo, grade, grading.workers * 3)
            finally:
                summary = write_summaries(run) if todo else summarize(run)
    return summary
