"""Grade copies of episodes again, and set each new verdict against the one that was logged.

Only the patches, the seats' commits and the rule's name are taken from the episode. The tasks,
the environment, the time-out and any resolver are the checker's own, and no evidence is reused.
"""

import asyncio
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from cooperbench.agents.models.protocol import Model
from cooperbench.dataset.tasks import Pair
from cooperbench.grading.claims import disputes
from cooperbench.grading.collector import Grading
from cooperbench.records.episodes import read_episode
from cooperbench.records.rundir import EpisodeDir
from cooperbench.records.verdicts import Evaluation
from cooperbench.runner.dispatch import open_grader
from cooperbench.runner.evaluation import Evaluator
from cooperbench.runner.progress import Progress
from cooperbench.runner.runtime import Runtime, for_each

Status = Literal["agrees", "differs", "unchecked", "unclaimed"]


@dataclass(frozen=True)
class Claim:
    run: str
    episode: EpisodeDir
    pair: Pair
    rule: str  # under which to grade it
    verdict: Evaluation | None  # as logged


@dataclass(frozen=True)
class CheckedEpisode:
    run: str
    arm: str
    pair: str
    repeat: int
    rule: str
    status: Status
    claimed: Evaluation | None
    recomputed: Evaluation
    reasons: list[str]  # why it differs, or could not be checked


async def check(
    claims: Sequence[Claim],
    runtime: Runtime,
    grading: Grading,
    progress: Progress,
    resolver_model: Model | None = None,
) -> list[CheckedEpisode]:
    grading = replace(grading, reuse=False)
    checked: dict[int, CheckedEpisode] = {}
    progress.begin(len(claims))
    async with open_grader(runtime, grading, progress.say) as grader:

        async def regraded(claim: Claim, rule: str, model: Model | None = None) -> Evaluation:
            under_rule = grader.under(replace(grading, rule=rule))
            evaluator = Evaluator(under_rule, progress.account, runtime.retries, model)
            return await _verdict_on_a_copy(claim, evaluator)

        async def check_one(number: int) -> None:
            claim = claims[number]
            had_resolver = claim.verdict and claim.verdict.resolver
            progress.grading += 1
            verdict = await regraded(claim, claim.rule, resolver_model if had_resolver else None)
            # Some of the reference tool's logs hold own-test results, which its rule does not run.
            if claim.verdict and claim.verdict.own and not _has_own_tests(verdict):
                strict = await regraded(claim, "strict")
                verdict = verdict.model_copy(update={"own": strict.own, "error": strict.error})
            progress.grading -= 1
            checked[number] = _compared(claim, verdict)
            progress.add(read_episode(claim.episode, as_logged=True, verdict=verdict))

        await for_each(range(len(claims)), check_one, grader.grading.workers * 3)
    return [checked[number] for number in range(len(claims))]


def _has_own_tests(verdict: Evaluation) -> bool:
    return bool(verdict.error or verdict.own) or verdict.criteria.own_tests is not None


async def _verdict_on_a_copy(claim: Claim, evaluator: Evaluator) -> Evaluation:
    with tempfile.TemporaryDirectory(prefix="cooperbench-check-") as folder:
        copy = replace(claim.episode, path=Path(folder))
        await asyncio.to_thread(_copy_submissions, claim.episode, copy)
        await evaluator.grade(copy, claim.pair)
        verdict = await asyncio.to_thread(copy.evaluation)
    assert verdict
    error = verdict.error and verdict.error.replace(f"{folder}/", "")
    return verdict.model_copy(update={"error": error})


def _copy_submissions(episode: EpisodeDir, copy: EpisodeDir) -> None:
    files = [episode.result_file]
    for seat in episode.seats:
        files += [episode.patch_file(seat), episode.history_file(seat)]
    for file in files:
        if file.exists():
            shutil.copyfile(file, copy.path / file.name)


def _compared(claim: Claim, recomputed: Evaluation) -> CheckedEpisode:
    status, reasons = _judged(claim.verdict, recomputed)
    episode = claim.episode
    place = claim.run, episode.arm, episode.label, episode.repeat, recomputed.rule_label
    return CheckedEpisode(*place, status, claim.verdict, recomputed, reasons)


def _judged(claimed: Evaluation | None, recomputed: Evaluation) -> tuple[Status, list[str]]:
    if claimed is None:
        return "unclaimed", []
    if recomputed.error:
        return ("agrees", []) if claimed.error else ("unchecked", [recomputed.error])
    if not (reasons := disputes(claimed, recomputed)):
        return "agrees", []
    by_resolver = claimed.merge and claimed.merge.strategy == "resolver"
    lost_at = recomputed.failure.criterion if recomputed.failure else None
    if claimed.both_passed and by_resolver and lost_at == "merge" and not recomputed.resolver:
        return "unchecked", ["Its conflicts were settled by a model. Name one with --resolver."]
    if recomputed.failure and claimed.both_passed:
        reasons.append(recomputed.failure.why)
    return "differs", reasons
