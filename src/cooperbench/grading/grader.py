"""From patches to a verdict: ask the rule, gather what it lacks, and ask again."""

import asyncio
import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Self

from cooperbench.core.errors import InputError
from cooperbench.dataset.tasks import Pair, Task
from cooperbench.grading import rules
from cooperbench.grading.collector import EvidenceCollector, Grading, cores
from cooperbench.grading.evidence import Evidence, Missing, Ungradable
from cooperbench.grading.judging import judge
from cooperbench.grading.merging import Resolver
from cooperbench.grading.submissions import SeatHistory, Submission, fingerprint
from cooperbench.grading.suites import SuiteQueue
from cooperbench.records.base import FORMAT, now
from cooperbench.records.spec.settings import SOLO, Shape
from cooperbench.records.verdicts import Evaluation
from cooperbench.sandbox.environments.environment import Environments

VERSION = 2  # `Evaluation.grader`. Raise it when a mended fault may have decided earlier verdicts


class Grader:
    def __init__(self, environments: Environments, grading: Grading) -> None:
        self.grading = grading
        self._environments = environments
        self._queue = SuiteQueue(grading.workers, fills_idle_cores=grading.workers == cores())
        self._collectors: dict[tuple[Task, Grading], EvidenceCollector] = {}

    def under(self, grading: Grading) -> Self:
        """This grader with another rule. The two share their cores, and are closed as one."""
        other = copy.copy(self)
        other.grading = replace(grading, workers=self.grading.workers)
        return other

    async def collector(self, task: Task) -> EvidenceCollector:
        environment, key = await self._environments.get(task), (task, self.grading)
        if key not in self._collectors:
            self._collectors[key] = EvidenceCollector(environment, self.grading, self._queue)
        return self._collectors[key]

    async def aclose(self) -> None:
        for collector in self._collectors.values():
            await collector.close()

    def blank(
        self, repo: str, task_id: int, features: Sequence[int], error: str | None
    ) -> Evaluation:
        """An evaluation that has no verdict."""
        return Evaluation(
            format=FORMAT,
            repo=repo,
            task_id=task_id,
            features=list(features),
            rule=self.grading.rule,
            grader=VERSION,
            exact=self.grading.exact,
            test_timeout=math.ceil(self.grading.timeout),
            error=error,
            evaluated_at=now(),
        )

    async def check_gold(self, pair: Pair) -> str | None:
        """Why a pair could not be graded here, if one of its gold patches does not pass."""
        if not self.grading.guarded:  # the replay of an old score never looks at them
            return None
        collector = await self.collector(pair.task)
        runs = await asyncio.gather(*(collector.baseline(pair.task.features[n]) for n in pair.ids))
        for number, run in zip(pair.ids, runs, strict=True):
            if defect := judge(number, run, None).reason:
                return f"The gold patch of feature {number} does not pass here. {defect}"
        return None

    async def grade(
        self, pair: Pair, submissions: Sequence[Submission], resolver: Resolver | None = None
    ) -> Evaluation:
        """Grade one patch for all features, or one for each. A fault is raised, not recorded."""
        assigned = any(each.features is not None for each in submissions)
        if not assigned and len(submissions) not in (1, len(pair.ids)):
            raise InputError(
                f"{pair.label} takes one patch or {len(pair.ids)}, not {len(submissions)}."
            )
        one_tree = len(submissions) == 1
        usual = [SOLO] if one_tree else Shape().seats(len(submissions))
        names = [each.seat or name for each, name in zip(submissions, usual, strict=True)]
        collector = await self.collector(pair.task)
        applied = await asyncio.gather(*(collector.apply(each.patch) for each in submissions))
        seats = dict(zip(names, applied, strict=True))
        evidence = Evidence(pair.ids, seats, has_resolver=resolver is not None)
        rule = rules.RULES[self.grading.rule]
        histories = [e.history if rule.merges_history else SeatHistory() for e in submissions]
        owners = _owners(pair, dict(zip(seats, submissions, strict=True))) if assigned else [*seats]

        verdict, error = None, None
        while not (verdict or error):
            try:
                verdict = rules.solo(evidence) if one_tree else rule.verdict(evidence, owners)
            except Missing as missing:
                try:
                    await _gather(missing, evidence, collector, histories, resolver)
                except Ungradable as reason:
                    error = str(reason)

        dropped = {seat: patch.dropped for seat, patch in seats.items()}
        dropped["merge"] = [each for merge in evidence.merges.values() for each in merge.dropped]
        facts: dict[str, object] = {
            "setting": SOLO if one_tree else "coop",  # an episode's shape replaces this
            "apply_status": None if one_tree else {s: p.status for s, p in seats.items()},
            "dropped": {whose: files for whose, files in dropped.items() if files},
            "suspect": [
                each.model_copy(update={"seat": seat})
                for seat, patch in seats.items()
                for each in patch.suspect
            ],
            "resolver": resolver.name if resolver else None,
            "delegated": owners is None,
            "provenance": collector.environment.provenance,
            "submission": fingerprint(submissions),
        }
        if verdict:
            used_history = {"history": any(history.parents for history in histories)}
            facts |= {
                **vars(verdict),
                "merge": verdict.merge and verdict.merge.model_copy(update=used_history),
                "merged": list(verdict.merged),
                "own": list(verdict.own),
                "both_passed": verdict.failure is None,
            }
        return self.blank(pair.task.repo, pair.task.id, pair.ids, error).model_copy(update=facts)


def _owners(pair: Pair, submissions: Mapping[str, Submission]) -> list[str] | None:
    """The seat that was to build each feature. None if one of them was no seat's."""
    seats = {feature: seat for seat, each in submissions.items() for feature in each.features or ()}
    return [seats[feature] for feature in pair.ids] if seats.keys() >= set(pair.ids) else None


async def _gather(
    missing: Missing,
    evidence: Evidence,
    collector: EvidenceCollector,
    histories: Sequence[SeatHistory],
    resolver: Resolver | None,
) -> None:
    if missing.merge:
        trees = [patch.tree for patch in evidence.applied.values()]
        merge = await collector.merge(trees, missing.merge, histories, resolver)
        evidence.merges[missing.merge] = merge
    features = collector.environment.task.features
    results = await asyncio.gather(
        *(collector.test(tree, features[n]) for tree, n in missing.suites)
    )
    evidence.suites.update(zip(missing.suites, results, strict=True))
