"""The first fact that explains a failed team, and how solo attempts fare with the same feature."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from cooperbench.analysis.diagnosis.record import EpisodeRecord
from cooperbench.core.text import one_line
from cooperbench.records.diagnosis import Cause, Conflict, Retest, SoloAttempts, SuiteOutcome
from cooperbench.records.results import EpisodeResult
from cooperbench.records.rundir import EpisodeDir
from cooperbench.records.verdicts import Evaluation, FeatureResult

OVERLAPS = {
    "same_point": "the same insertion point",
    "adjacent": "adjacent edits",
    "same_lines": "the same lines rewritten",
    "whole_file": "the file as a whole",
}
REMEDIES = {"union": "a union merge", "words": "a word-level merge", "resolver": "the resolver"}
# The reference's verdicts name no test, but hold what pytest or go test printed.
_FAILED_TEST = re.compile(r"^(?:FAILED|ERROR|--- FAIL:) (\S+)|^(\S+::\S+) FAILED", re.MULTILINE)
_LONGEST_ERROR = 200  # characters


def cause_of(
    record: EpisodeRecord, verdict: Evaluation, conflicts: Sequence[Conflict], retest: Retest | None
) -> Cause:
    alone = outcomes_alone(verdict, retest)
    return (
        unfinished_work(record, verdict)
        or _fails_alone(record, alone)
        or _conflict(verdict, conflicts)
        or _fails_merged(record, verdict, known_alone=bool(alone))
    )


def outcomes_alone(verdict: Evaluation, retest: Retest | None) -> list[SuiteOutcome]:
    """Each feature's tests on its own seat's patch. Empty where nobody ran them."""
    return outcomes(verdict.features, verdict.own) or (retest.alone if retest else [])


def outcomes(features: Sequence[int], results: Sequence[FeatureResult]) -> list[SuiteOutcome]:
    return [
        SuiteOutcome(feature_id=feature, passed=result.passed, test=_failed_test(result))
        for feature, result in zip(features, results, strict=False)
    ]


def unfinished_work(record: EpisodeRecord, verdict: Evaluation) -> Cause | None:
    """An error, a patch that is no use, or a limit."""
    seats = record.result.seats if record.result else {}
    for seat in record.seats_in_error:
        error = one_line(seats[seat].error or "", _LONGEST_ERROR)
        detail = f": {error}" if error else "."
        return Cause(kind="error", seat=seat, summary=f"{seat} ended in an error{detail}")
    for seat, status in (verdict.apply_status or {}).items():
        if status == "failed":
            summary = f"{seat}'s patch does not apply."
            if verdict.failure and verdict.failure.seat == seat:
                summary = verdict.failure.why
            return Cause(kind="unapplied", seat=seat, summary=summary)
    limits = {
        name: f"its {seat.ending.replace('_', ' ')}" if seat.ending else "a limit"
        for name, seat in seats.items()
        if seat.status == "LimitsExceeded"
    }
    for seat in record.empty_seats:
        what = "nothing that may be graded" if record.patches[seat].files else "an empty patch"
        after = f", having reached {limits[seat]}" if seat in limits else ""
        return Cause(kind="empty_patch", seat=seat, summary=f"{seat} submitted {what}{after}.")
    for seat, limit in limits.items():
        return Cause(kind="limit", seat=seat, summary=f"{seat} was stopped by {limit}.")
    return None


def describe_conflict(conflict: Conflict) -> str:
    """Such as "shop/cart.py:7, the signature of Cart.total: adjacent edits"."""
    where = f"{conflict.path}:{conflict.line}" if conflict.line else conflict.path
    name = ".".join(conflict.within)
    if conflict.place == "import":
        where += ", an import"
    elif conflict.place:
        where += f", the {conflict.place} of {name or 'the file'}"
    elif name:
        where += f", in {name}"
    return f"{where}: {OVERLAPS[conflict.overlap]}"


def owner_of(record: EpisodeRecord, feature: int) -> str | None:
    return next((s for s in record.episode.seats if feature in record.episode.features_of(s)), None)


def _fails_alone(record: EpisodeRecord, alone: Sequence[SuiteOutcome]) -> Cause | None:
    if not (failed := next((each for each in alone if not each.passed), None)):
        return None
    seat = owner_of(record, failed.feature_id)
    summary = f"Feature {failed.feature_id} fails on {seat}'s patch alone{_naming(failed)}"
    return Cause(
        kind="fails_alone",
        summary=summary,
        seat=seat,
        feature_id=failed.feature_id,
        test=failed.test,
    )


def _conflict(verdict: Evaluation, conflicts: Sequence[Conflict]) -> Cause | None:
    if not (verdict.merge and verdict.merge.status == "conflicts"):
        return None
    if not conflicts:
        return Cause(kind="conflict", summary="The patches conflict.")
    paths = ", ".join(dict.fromkeys(each.path for each in conflicts))
    counts = Counter(OVERLAPS[each.overlap] for each in conflicts).most_common()
    classes = ", ".join(f"{overlap} ({count})" for overlap, count in counts)
    return Cause(kind="conflict", summary=f"The patches conflict in {paths}: {classes}.")


def _fails_merged(record: EpisodeRecord, verdict: Evaluation, *, known_alone: bool) -> Cause:
    merged = outcomes(verdict.features, verdict.merged)
    if not (failed := next((each for each in merged if not each.passed), None)):
        why = verdict.failure.why if verdict.failure else "The verdict does not say what failed."
        return Cause(kind="unknown", summary=why)
    tree = "the merged patches" if verdict.merge else "the tree that was submitted"
    where = "passes alone, and fails" if known_alone else "fails"
    return Cause(
        kind="fails_together" if known_alone else "unknown",
        summary=f"Feature {failed.feature_id} {where} on {tree}{_naming(failed)}",
        seat=owner_of(record, failed.feature_id),
        feature_id=failed.feature_id,
        test=failed.test,
    )


def _naming(failed: SuiteOutcome) -> str:
    return f": {failed.test}" if failed.test else "."


def _failed_test(result: FeatureResult) -> str | None:
    if result.passed or result.test:
        return result.test
    found = _FAILED_TEST.search(result.test_output or "")
    return (found[1] or found[2]) if found else None


class SoloResults:
    def __init__(self, episodes: Iterable[EpisodeDir]) -> None:
        self._records: dict[tuple[str, int, int], list[EpisodeRecord]] = defaultdict(list)
        for episode in episodes:
            record = EpisodeRecord(episode)
            for feature in episode.features if not episode.shape.is_team else ():
                self._records[episode.repo, episode.task_id, feature].append(record)

    def attempts(self, team: EpisodeRecord, cause: Cause) -> SoloAttempts | None:
        """At a feature that fails alone: by the failing seat's model, on the same task files."""
        if not (cause.kind == "fails_alone" and cause.feature_id and team.result):
            return None
        model, passes = _model(team.result, cause.seat), []
        for solo in self._records.get(
            (team.episode.repo, team.episode.task_id, cause.feature_id), []
        ):
            verdict = solo.verdict
            if not (solo.result and verdict) or verdict.error or solo.seats_in_error:
                continue
            records = team.verdict, verdict
            if (
                len({each.provenance.task_checksum for each in records if each and each.provenance})
                > 1
            ):
                continue
            results = dict(zip(verdict.features, verdict.merged, strict=False))
            if _model(solo.result, solo.episode.seats[0]) == model and cause.feature_id in results:
                passes.append(results[cause.feature_id].passed)
        return SoloAttempts(passed=sum(passes), attempts=len(passes)) if passes else None


def _model(result: EpisodeResult, seat: str | None) -> str | None:
    own = result.seats.get(seat or "")
    return (own.model if own else None) or result.model
