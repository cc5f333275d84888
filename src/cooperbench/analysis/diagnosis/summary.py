"""The diagnoses of a whole run, as `diagnose --json` prints them."""

from cooperbench.analysis.diagnosis.findings import Diagnosis
from cooperbench.analysis.gaps import Gaps
from cooperbench.records.base import FORMAT, Record
from cooperbench.records.summary import Tally


class EpisodeDiagnosis(Diagnosis):
    arm: str
    setting: str
    pair: str
    repeat: int


class RunDiagnosis(Record):
    format: int = FORMAT
    run: str
    counts: Tally  # of its teams
    gaps: Gaps  # of its failures. A team with a seat in error is in `episodes`, and not here
    arms: dict[str, Gaps]  # the same for each arm
    judge_cost: float | None  # paid by this command, the resolver included. None: unknown
    episodes: list[EpisodeDiagnosis]
    problems: list[str] = []  # what was asked for and could not be done
    unsaved: str | None = None  # why the diagnoses could not be written to the run
