"""From an episode's findings to its one label."""

from cooperbench.analysis.diagnosis.detectors import detect
from cooperbench.analysis.diagnosis.findings import Diagnosis, JudgeLabel, basis_of
from cooperbench.analysis.diagnosis.record import EpisodeRecord
from cooperbench.analysis.facts import lost_at, why_failed

# What can make a patch fail its own tests, with no teammate's code beside it.
_EXPLAIN_OWN_TESTS = ("missing_dependency", "false_claim")


def diagnose(record: EpisodeRecord, reading: JudgeLabel | None = None) -> Diagnosis | None:
    """None unless a team failed. Without a new `reading`, one that was paid for earlier is kept."""
    if not (record.failed_team and (verdict := record.verdict)):
        return None
    if reading is None and (saved := Diagnosis.saved(record.episode, verdict)):
        reading = saved.reading
    findings, why = detect(record), why_failed(verdict)
    causes = findings
    if lost_at(verdict) == "own_tests":
        causes = [each for each in findings if each.kind in _EXPLAIN_OWN_TESTS]
    if record.seats_in_error:
        why = f"{' and '.join(sorted(record.seats_in_error))} ended in an error. {why}"
    found = Diagnosis(
        basis=basis_of(verdict), gap="implementation", why=why, findings=findings, reading=reading
    )
    if causes:
        return found.model_copy(update={"gap": causes[0].gap})
    if reading and reading.finding and reading.finding.gap != "implementation":
        return found.model_copy(update={"gap": reading.finding.gap, "source": reading.model})
    return found
