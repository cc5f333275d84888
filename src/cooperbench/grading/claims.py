"""Set a logged verdict against one that was recomputed, and say where they differ."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from cooperbench.dataset.tasks import Pair
from cooperbench.records.rundir import EpisodeDir
from cooperbench.records.verdicts import Evaluation, FeatureResult

Status = Literal["agrees", "differs", "unchecked", "unclaimed"]
_CRITERIA = {"own_tests": "own tests", "merge": "merge criterion", "merged_tests": "merged tests"}
_WORDS = {True: "pass", False: "fail", None: "not measured"}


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


def compared(claim: Claim, recomputed: Evaluation) -> CheckedEpisode:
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


def disputes(claimed: Evaluation, recomputed: Evaluation) -> list[str]:
    """A phrase for each claim that does not hold. Whatever a report counts is a claim."""
    found = [
        f"{fact}: claimed {theirs}, recomputed {ours}"
        for fact, theirs, ours in _claims(claimed, recomputed)
        if theirs != ours
    ]
    if claimed.submission and claimed.submission != recomputed.submission:
        found.append("the patches are not those that the verdict was given on")
    return found


def _claims(claimed: Evaluation, recomputed: Evaluation) -> Iterator[tuple[str, object, object]]:
    """Each fact that the logged verdict states, beside the recomputed one."""
    yield "outcome", claimed.outcome, recomputed.outcome
    if claimed.outcome != recomputed.outcome or claimed.error:
        return  # all else follows from that
    if claimed.failure and recomputed.failure:
        yield "first criterion missed", claimed.failure.criterion, recomputed.failure.criterion
    if recomputed.merge:
        yield "merge", claimed.merge.status if claimed.merge else "none", recomputed.merge.status
        if claimed.merge and claimed.both_passed:
            yield "merge strategy", claimed.merge.strategy, recomputed.merge.strategy
    for name, met in claimed.criteria:
        if met is not None:
            yield _CRITERIA[name], _WORDS[met], _WORDS[getattr(recomputed.criteria, name)]
    yield from _suites("alone", claimed.own, recomputed.own, recomputed.features)
    if not recomputed.merge or recomputed.merge.status in ("clean", "identical"):
        yield from _suites("at the end", claimed.merged, recomputed.merged, recomputed.features)


def _suites(
    where: str,
    claimed: Sequence[FeatureResult],
    recomputed: Sequence[FeatureResult],
    features: Sequence[int],
) -> Iterator[tuple[str, str, str]]:
    for feature, theirs, ours in zip(features, claimed, recomputed, strict=False):
        fact = f"feature {ours.feature_id or feature} {where}"
        yield fact, _WORDS[theirs.passed], _WORDS[ours.passed]
