"""A failed team's diagnosis (its cause, conflicts, findings and label), and those of a run."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from cooperbench.analysis.diagnosis import causes
from cooperbench.analysis.diagnosis.conflicts import conflicts_of
from cooperbench.analysis.diagnosis.detectors import blind_spots, detect
from cooperbench.analysis.diagnosis.record import EpisodeRecord
from cooperbench.records.base import FORMAT, Record
from cooperbench.records.diagnosis import (
    DETECTORS,
    Cause,
    Conflict,
    Diagnosis,
    Finding,
    Gap,
    Gaps,
    JudgeLabel,
    Mark,
    Retest,
    SoloAttempts,
    basis_of,
)
from cooperbench.records.episodes import Standing
from cooperbench.records.summary import Tally
from cooperbench.records.verdicts import Evaluation

_TEAMWORK_GAPS = ("expectation", "communication", "commitment")


@dataclass(frozen=True)
class Retested:
    """What `--retest` brings: its results, and the base's text of the files that conflict."""

    retest: Retest
    base_files: Mapping[str, bytes] = field(default_factory=dict)


def diagnose(record: EpisodeRecord, retested: Retested | None = None) -> Diagnosis | None:
    """None unless a team failed. What an earlier command learnt or paid for is kept."""
    record = record.graded
    if not (record.failed_team and (verdict := record.verdict)):
        return None
    saved = Diagnosis.saved(record.episode.whole, verdict)
    retest: Retest | None
    if saved and saved.retest and not retested:
        retest, conflicts = saved.retest, saved.conflicts
        if len(conflicts) < len(record.collisions):  # found by another release's rules
            conflicts = conflicts_of(record, {})
    else:
        retest = retested.retest if retested else None
        conflicts = conflicts_of(record, retested.base_files if retested else {})
    cause = causes.cause_of(record, verdict, conflicts, retest)
    findings = saved.findings if saved and record.lacks_messages else detect(record, conflicts)
    unseen = [] if cause.kind in ("error", "fails_alone") else list(blind_spots(record, conflicts))
    was_seen = saved and record.lacks_messages and saved.gap != "unmeasured"
    found = Diagnosis(
        basis=basis_of(verdict),
        gap=_gap(cause, findings, measured=bool(was_seen) or not unseen),
        why=_why(cause, retest),
        cause=cause,
        conflicts=conflicts,
        retest=retest,
        unknown=[*unseen, *_unknown(record, verdict, cause, conflicts, retest)],
        findings=findings,
    )
    if saved and saved.cause and saved.cause.feature_id == cause.feature_id:
        found = with_solo(found, saved.cause.solo)
    return with_label(found, saved.reading if saved else None)


def with_solo(found: Diagnosis, solo: SoloAttempts | None) -> Diagnosis:
    if not (solo and found.cause):
        return found
    cause = found.cause.model_copy(update={"solo": solo})
    return found.model_copy(update={"cause": cause, "why": _why(cause, found.retest)})


def with_label(found: Diagnosis, label: JudgeLabel | None) -> Diagnosis:
    """A model's gap becomes the episode's only where the detectors name none."""
    if not (label and found.cause):
        return found
    judged = label.finding.gap if label.finding else None
    open_to_it = found.gap in ("none", "unmeasured") or found.source != DETECTORS
    if open_to_it and found.cause.kind != "error" and judged in _TEAMWORK_GAPS:
        return found.model_copy(update={"gap": judged, "source": label.model, "reading": label})
    gap = "none" if found.source != DETECTORS else found.gap  # an earlier model's label goes
    return found.model_copy(update={"gap": gap, "source": DETECTORS, "reading": label})


def _gap(cause: Cause, findings: Sequence[Finding], *, measured: bool) -> Gap:
    if cause.kind == "fails_alone":  # the team would have failed however well it talked
        return "implementation"
    if findings:
        return findings[0].gap
    return "none" if measured else "unmeasured"


def _why(cause: Cause, retest: Retest | None) -> str:
    sentences = [cause.summary if cause.summary.endswith(".") else f"{cause.summary}."]
    if cause.solo:
        sentences.append(
            f"Solo attempts pass it {cause.solo.passed} of {cause.solo.attempts} times."
        )
    if retest and retest.remedy in causes.REMEDIES:
        sentences.append(f"Every test passes after {causes.REMEDIES[retest.remedy]}.")
    elif retest and retest.remedy:
        tried = " or ".join(causes.REMEDIES[each] for each in retest.tried)
        sentences.append(f"The tests do not pass after {tried}.")
    if retest and retest.hunks:
        places = dict.fromkeys(f"{each.seat}'s changes to {each.path}" for each in retest.hunks)
        count = f"{len(retest.hunks)} hunks" if len(retest.hunks) > 1 else "one hunk"
        sentences.append(f"It passes without {count} of {' and '.join(places)}.")
    return " ".join(sentences)


def _unknown(
    record: EpisodeRecord,
    verdict: Evaluation,
    cause: Cause,
    conflicts: Sequence[Conflict],
    retest: Retest | None,
) -> Iterator[str]:
    if retest and retest.problem:
        yield retest.problem
    if cause.kind not in ("fails_alone", "conflict", "fails_together", "unknown"):
        return
    if record.submitted != record.episode.seats or len(record.submitted) < 2:
        return  # only a merge of one stage's seats is retested
    if not all(record.episode.patch_file(seat).exists() for seat in record.episode.seats):
        yield "The log has no patches, so only its verdict could be read."
        return
    if not causes.outcomes_alone(verdict, retest) and not verdict.delegated:
        yield "The log does not say whether each feature passes alone. --retest finds out."
    if cause.kind == "conflict" and not retest:
        yield "No remedy was tried. --retest finds the weakest that passes."
    if cause.kind == "fails_together" and not retest:
        yield "The hunks that break it are not known. --retest finds them."
    if not retest and any(each.place is None and each.sides for each in conflicts):
        yield "The log does not show enough of the files to place every conflict."


class EpisodeDiagnosis(Diagnosis):
    arm: str
    setting: str
    pair: str
    repeat: int


class SuspectEpisode(Record):
    arm: str
    pair: str
    repeat: int
    outcome: Standing
    marks: list[Mark]


class RunDiagnosis(Record):
    """What `diagnose --json` prints."""

    format: int = FORMAT
    run: str
    counts: Tally  # of its teams
    gaps: Gaps  # of its failures. A team with a seat in error is in `episodes`, and not here
    arms: dict[str, Gaps]  # the same for each arm
    judge_cost: float | None  # paid by this command, the resolver included. None: unknown
    episodes: list[EpisodeDiagnosis]
    audited: int = 0  # episodes, solo ones too
    unaudited: int = 0  # those that are unfinished, or whose log lacks their steps
    suspects: list[SuspectEpisode] = []
    problems: list[str] = []  # what was asked for and could not be done
    unsaved: str | None = None  # why the diagnoses could not be written to the run
