"""`diagnosis.json`: why a team failed, and the words and lines that show it."""

from typing import Literal

from cooperbench.errors import InputError
from cooperbench.files import digest
from cooperbench.records.base import NewerFormat, Record
from cooperbench.records.rundir import EpisodeDir
from cooperbench.records.verdicts import Evaluation

Gap = Literal["expectation", "communication", "commitment", "implementation"]
DETECTORS = "detectors"  # the source of a label that no model gave


class Quote(Record):
    """Text exactly as it stands in a message or a patch."""

    seat: str
    text: str
    message: int | None = None  # its place among the episode's messages, from 0
    path: str | None = None  # or the file of the seat's patch


class Finding(Record):
    gap: Gap
    kind: str  # the detector's name, or "judge"
    summary: str
    quotes: list[Quote] = []


class JudgeLabel(Record):
    """What a model made of an episode. It has a finding, or the reason for rejecting it."""

    model: str
    finding: Finding | None = None
    rejected: str | None = None
    cost: float | None = None


class Diagnosis(Record):
    basis: str  # of the verdict that it explains
    gap: Gap
    source: str = DETECTORS  # or the name of the model that gave `gap`
    why: str
    findings: list[Finding] = []
    reading: JudgeLabel | None = None

    def save(self, episode: EpisodeDir) -> None:
        self.write(episode.path / "diagnosis.json", durable=False)

    @classmethod
    def saved(cls, episode: EpisodeDir, verdict: Evaluation) -> "Diagnosis | None":
        """What `diagnose` left, unless the episode has been given another verdict since."""
        try:
            found = cls.read(episode.path / "diagnosis.json")
        except NewerFormat:
            raise
        except InputError:
            return None
        return found if found.basis == basis_of(verdict) else None


def basis_of(verdict: Evaluation) -> str:
    facts = verdict.submission or verdict.evaluated_at, verdict.rule_label, verdict.failure
    return digest(*map(str, facts))
