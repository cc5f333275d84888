"""An episode's rewards: the team's, and each seat's own."""

import asyncio
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from cooperbench.core.errors import Fault, InputError, is_fatal, unknown
from cooperbench.dataset.tasks import Pair
from cooperbench.grading import rules
from cooperbench.grading.collector import EvidenceCollector
from cooperbench.grading.evidence import Evidence, Missing, Ungradable
from cooperbench.grading.submissions import SeatHistory, read_submissions
from cooperbench.records.events import EventLog
from cooperbench.records.results import EpisodeResult
from cooperbench.records.rundir import EpisodeDir
from cooperbench.records.spec.settings import Shape
from cooperbench.records.verdicts import Criteria, Evaluation, FeatureResult
from cooperbench.runner.evaluation import Evaluator

RewardKind = Literal["team", "own"]


@dataclass(frozen=True)
class Rewards:
    """Each is 1, 0, or None if it was not graded."""

    kind: RewardKind
    team: float | None = None
    own: dict[str, float] = field(default_factory=dict)  # the seat's features, on its patch alone
    evaluation: Evaluation | None = None  # None: grading stopped early

    def of(self, seat: str) -> float | None:
        """A seat without a feature has no reward of its own, and gets the team's."""
        return self.own.get(seat, self.team) if self.kind == "own" else self.team

    @property
    def criteria(self) -> Criteria:
        return self.evaluation.criteria if self.evaluation else Criteria()

    def lacking(self, folder: EpisodeDir, seats: Iterable[str]) -> list[str]:
        """The seats whose own tests are still to be run."""
        wanted = filter(folder.features_of, seats) if self.kind == "own" else ()
        return [seat for seat in wanted if seat not in self.own]

    def is_complete(self, folder: EpisodeDir, seats: Iterable[str]) -> bool:
        """Whether the verdict alone gives each of `seats` its reward."""
        verdict = self.evaluation
        return bool(verdict and not (verdict.suspect or self.lacking(folder, seats)))


@dataclass(frozen=True)
class Rewarding:
    """Which reward the seats get, and how much is graded for it."""

    kind: RewardKind = "team"
    stop_early: bool = False

    def __post_init__(self) -> None:
        if self.kind not in ("team", "own"):
            raise unknown("reward", str(self.kind), ("team", "own"))

    def check(self, design: str, shape: Shape) -> None:
        if not shape.is_plain and (self.kind == "own" or self.stop_early):
            raise InputError(
                f"In the design {design} a patch need not be one seat's own work. Use the team's "
                "reward, without stop_early."
            )

    def known(self, folder: EpisodeDir) -> Rewards:
        """All that the episode's verdict tells, if it has one. Few rules test each patch alone."""
        if not (verdict := folder.evaluation()) or verdict.error:
            return Rewards(self.kind, evaluation=verdict)
        team, own = float(verdict.both_passed), {}
        if seat := folder.shape.lone_seat:
            own[seat] = team
        elif verdict.own and not folder.shape.staged:
            for seat in filter(folder.features_of, folder.seats):
                own[seat] = float(bool(verdict.passed_alone(folder.features_of(seat))))
        return Rewards(self.kind, team, own, verdict)

    async def rewards(
        self, evaluator: Evaluator, folder: EpisodeDir, pair: Pair, seats: Sequence[str]
    ) -> Rewards:
        """With a reward for each of `seats`. An episode that has no true one raises a Fault."""
        if not (self.stop_early or folder.evaluation()):
            await evaluator.grade(folder, pair)
        known = self.known(folder)
        if known.evaluation and known.evaluation.error:
            raise Fault(f"{pair.label} has no verdict. {known.evaluation.error}")
        if known.is_complete(folder, seats):
            return known
        retries = evaluator.retries
        while True:
            try:
                return await self._completed(known, evaluator, folder, pair, seats)
            except (Ungradable, InputError) as error:
                raise Fault(f"{pair.label} has no reward. {error}") from error
            except Fault as fault:
                if is_fatal(fault) or not retries:
                    raise
                retries -= 1

    async def _completed(
        self,
        known: Rewards,
        evaluator: Evaluator,
        folder: EpisodeDir,
        pair: Pair,
        seats: Sequence[str],
    ) -> Rewards:
        result = EpisodeResult.read(folder.result_file)
        submissions = read_submissions(folder, result)
        collector = await evaluator.grader.collector(pair.task)
        applied = await asyncio.gather(*(collector.apply(each.patch) for each in submissions))
        evidence = _HopefulEvidence(
            pair.ids,
            {each.seat or "": patch for each, patch in zip(submissions, applied, strict=True)},
            has_resolver=evaluator.resolver_model is not None,
        )
        team, own = known.team, dict(known.own)
        for seat in known.lacking(folder, seats):
            own[seat] = float(await _passes_alone(collector, evidence, folder, seat))
        if team is None and (self.kind == "team" or any(seat not in own for seat in seats)):
            histories = [each.history for each in submissions]
            team = float(await _team_passes(evaluator, collector, evidence, folder, histories))
        rewards = Rewards(self.kind, team, own, known.evaluation)
        for seat, played in result.seats.items():
            if played.ending == "refused" and not all(map(rewards.of, seats)):
                raise Ungradable(f"The provider refused {seat}. {played.error}")
        suspect = [each for patch in applied for each in patch.suspect]
        if suspect and any(map(rewards.of, seats)):
            first = suspect[0]
            raise Ungradable(f"Its pass is suspect: {first.path}:{first.line} has {first.why}.")
        return rewards


@dataclass
class _HopefulEvidence(Evidence):
    """Takes each suite that has not run for a pass. A team that fails even so cannot pass."""

    assumed: list[tuple[str, int]] = field(default_factory=list)

    def results(self, wanted: Iterable[tuple[str, int]]) -> list[FeatureResult]:
        keys = list(wanted)
        self.assumed += [key for key in keys if key not in self.suites]
        return [self.suites.get(key) or FeatureResult(passed=True) for key in keys]


async def _passes_alone(
    collector: EvidenceCollector, evidence: Evidence, folder: EpisodeDir, seat: str
) -> bool:
    if (patch := evidence.applied[seat]).status == "failed":
        return False
    for number in folder.features_of(seat):
        feature = collector.environment.task.features[number]
        if not (await collector.test(patch.tree, feature)).passed:
            return False
    return True


async def _team_passes(
    evaluator: Evaluator,
    collector: EvidenceCollector,
    evidence: _HopefulEvidence,
    folder: EpisodeDir,
    histories: Sequence[SeatHistory],
) -> bool:
    """Ask the rule after each suite, until its answer rests on none that has not run."""
    rule = rules.RULES[evaluator.grader.grading.rule]
    owner_of = {feature: seat for seat in folder.seats for feature in folder.features_of(seat)}
    is_delegated = not owner_of.keys() >= set(evidence.features)
    owners = None if is_delegated else [owner_of[each] for each in evidence.features]
    while True:
        evidence.assumed.clear()
        try:
            one_tree = len(evidence.applied) == 1
            verdict = rules.solo(evidence) if one_tree else rule.verdict(evidence, owners)
            if verdict.failure or not evidence.assumed:
                return not verdict.failure
        except Missing as missing:
            assert missing.merge
            # A suite may yet fail, and spare the resolver's price.
            if not (missing.merge == "resolver" and evidence.assumed):
                evidence.merges[missing.merge] = await collector.merge(
                    [patch.tree for patch in evidence.applied.values()],
                    missing.merge,
                    histories if rule.merges_history else (),
                    evaluator.resolver(EventLog(folder.resolver_file)),
                )
                continue
        tree, number = evidence.assumed[0]
        feature = collector.environment.task.features[number]
        evidence.suites[tree, number] = await collector.test(tree, feature)
