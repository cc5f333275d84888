"""The rules: pure functions from evidence to a verdict.

Every rule needs all features' tests to pass on one tree. They differ in which tree that may be,
and in whether each patch must also pass its own tests alone.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from cooperbench.core.errors import InputError, unknown
from cooperbench.grading.evidence import Evidence, Strategy
from cooperbench.records.spec.options import OptionError
from cooperbench.records.verdicts import Criteria, Criterion, Failure, FeatureResult, MergeResult


@dataclass(frozen=True)
class Verdict:
    failure: Failure | None  # None: a pass
    criteria: Criteria
    merged: Sequence[FeatureResult]
    merge: MergeResult | None = None
    own: Sequence[FeatureResult] = field(default=())
    order_dependent: bool = False


def solo(evidence: Evidence) -> Verdict:
    """One patch, under any rule."""
    if failure := _unapplied(evidence, "merged_tests"):
        return Verdict(failure, Criteria(merged_tests=False), _untested(evidence, failure.why))
    (patch,) = evidence.applied.values()
    results = evidence.all_tests_on(patch.tree)
    failure = _first_failure(results, "merged_tests")
    return Verdict(failure, Criteria(merged_tests=not failure), results)


@dataclass(frozen=True)
class Rule:
    """How a team's patches are judged."""

    name: str
    own_tests: bool = False  # each patch must pass its own features' tests alone
    remedies: tuple[Strategy, ...] = ()  # tried in turn on a conflict
    merges_history: bool = False  # the agents' own commits are merged, and not bare patches
    as_reference: bool = False  # the reference tool's filter, and its fall-back to agent1's patch

    def verdict(self, evidence: Evidence, owners: Sequence[str] | None) -> Verdict:
        """`owners` has the seat that was to build each feature. None: the work was delegated."""
        if self.own_tests and owners:
            return _with_own_tests(evidence, self.remedies, owners)
        verdict = _together(evidence, self.remedies)
        return _or_first_patch(evidence, verdict) if self.as_reference else verdict

    def check_resolver(self, resolver: str | None) -> None:
        if resolver and "resolver" not in self.remedies:
            raise InputError(f"--rule {self.name} never uses a resolver. Use standard or paper.")


RULES = {
    rule.name: rule
    for rule in (
        Rule("standard", own_tests=True, remedies=("union", "resolver"), merges_history=True),
        Rule("strict", own_tests=True, merges_history=True),
        # These two date from before shared git.
        Rule("paper", remedies=("union", "resolver")),
        Rule("reference", as_reference=True),
    )
}


def rule_named(name: str) -> Rule:
    if name not in RULES:
        raise OptionError(str(unknown("rule", name, RULES)), "rule")
    return RULES[name]


def _or_first_patch(evidence: Evidence, verdict: Verdict) -> Verdict:
    """Where the merge fails, agent1's patch alone is tested."""
    (seat, first), *_ = evidence.applied.items()
    assert verdict.merge
    if verdict.merge.status in ("clean", "identical"):
        return verdict
    verdict = replace(verdict, order_dependent=True)
    if first.status != "applied":
        return verdict
    results = evidence.all_tests_on(first.tree)
    assert verdict.merge and verdict.failure
    if alone := _first_failure(results, "merge"):
        why = f"{verdict.failure.why} Tested alone, {seat}'s patch fails: {alone.why}"
        seats = {"seat": verdict.failure.seat}
        return replace(verdict, failure=alone.model_copy(update={"why": why, **seats}))
    merge = verdict.merge.model_copy(update={"strategy": "solo-agent1"})
    return Verdict(None, Criteria(merge=False, merged_tests=True), results, merge, (), True)


def _with_own_tests(
    evidence: Evidence, remedies: Sequence[Strategy], owners: Sequence[str]
) -> Verdict:
    if failure := _unapplied(evidence, "own_tests"):
        verdict = _together(evidence, ())
        return replace(verdict, failure=failure, criteria=Criteria(own_tests=False, merge=False))
    trees = [evidence.applied[seat].tree for seat in owners]
    own = evidence.results(zip(trees, evidence.features, strict=True))
    failure = _first_failure(own, "own_tests", owners)
    # The criteria are recorded apart, so the merge is tried even now. But no model is paid for it.
    verdict = _together(evidence, [each for each in remedies if not failure or each != "resolver"])
    return replace(
        verdict,
        own=own,
        failure=failure or verdict.failure,
        criteria=verdict.criteria.model_copy(update={"own_tests": not failure}),
        order_dependent=verdict.order_dependent and not failure,
    )


def _together(evidence: Evidence, remedies: Sequence[Strategy]) -> Verdict:
    if failure := _unapplied(evidence, "merge"):
        merge = MergeResult(status="missing_input", strategy="naive")
        return Verdict(failure, Criteria(merge=False), _untested(evidence, failure.why), merge)

    plain = evidence.merge("naive")
    if plain.tree:  # a clean merge is final
        patches = evidence.applied.values()
        same = len({p.text for p in patches}) == 1 and all(p.status == "applied" for p in patches)
        status, strategy = ("identical", "skip-merge-identical") if same else ("clean", "naive")
        results = evidence.all_tests_on(plain.tree)
        failure = _first_failure(results, "merged_tests")
        merge = MergeResult(status=status, strategy=strategy, diff=plain.diff)
        return Verdict(failure, Criteria(merge=True, merged_tests=not failure), results, merge)

    why = f"The patches conflict in {', '.join(plain.conflicts[:5])}."
    merge = MergeResult(status="conflicts", strategy="naive", conflicts=plain.conflicts)
    failure = Failure(criterion="merge", why=why)
    verdict = Verdict(failure, Criteria(merge=False), _untested(evidence, why), merge)
    for remedy in remedies:
        if remedy == "resolver" and not evidence.has_resolver:
            continue
        if not (attempt := evidence.merge(remedy)).tree:
            continue
        results = evidence.all_tests_on(attempt.tree)
        if failure := _first_failure(results, "merge"):
            after = "a union merge" if remedy == "union" else "the resolver"
            failure = failure.model_copy(update={"why": f"{why} After {after}: {failure.why}"})
        criteria = Criteria(merge=not failure, merged_tests=not failure)
        merge = merge.model_copy(update={"strategy": remedy, "diff": attempt.diff})
        # A union puts one seat's lines before the other's, and a model sees them in that order.
        verdict = Verdict(failure, criteria, results, merge, order_dependent=True)
        if not failure:
            break
    return verdict


def _unapplied(evidence: Evidence, criterion: Criterion) -> Failure | None:
    for seat, patch in evidence.applied.items():
        if patch.status == "failed":
            why = f"{seat}'s patch does not apply: {patch.problem}"
            return Failure(criterion=criterion, seat=seat, why=why)
    return None


def _untested(evidence: Evidence, why: str) -> list[FeatureResult]:
    return [FeatureResult(feature_id=feature, reason=why) for feature in evidence.features]


def _first_failure(
    results: Sequence[FeatureResult], criterion: Criterion, seats: Sequence[str] = ()
) -> Failure | None:
    for position, result in enumerate(results):
        if not result.passed:
            seat = seats[position] if seats else None
            whose = f" on {seat}'s patch alone" if seat else ""
            return Failure(
                criterion=criterion,
                seat=seat,
                feature_id=result.feature_id,
                test=result.test,
                why=f"Feature {result.feature_id}{whose}: {result.reason}",
            )
    return None
