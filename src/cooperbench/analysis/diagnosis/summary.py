"""Diagnoses summed up: how many failures of an arm or a run have each cause and each gap."""

from collections import Counter
from collections.abc import Iterable
from typing import get_args

from cooperbench.records.base import FORMAT, Record
from cooperbench.records.diagnosis import DETECTORS, CauseKind, Diagnosis, Gap
from cooperbench.records.summary import Tally


class GapCount(Record):
    gap: Gap
    by_detectors: int
    by_model: int


class Gaps(Record):
    counts: list[GapCount]
    models: list[str]  # that gave a label
    undiagnosed: int
    causes: dict[CauseKind, int] = {}  # those that occur, in the order in which they are tried

    @classmethod
    def of(
        cls,
        labels: Iterable[tuple[Gap | None, str | None]],
        causes: Iterable[CauseKind | None] = (),
    ) -> "Gaps":
        """From each failed episode's gap and the source of that label, and each one's cause."""
        labels, kinds = list(labels), Counter(causes)
        found = Counter((gap, source == DETECTORS) for gap, source in labels)
        return cls(
            counts=[
                GapCount(gap=gap, by_detectors=found[gap, True], by_model=found[gap, False])
                for gap in get_args(Gap)
            ],
            models=sorted({source for _, source in labels if source} - {DETECTORS}),
            undiagnosed=found[None, False],
            causes={kind: kinds[kind] for kind in get_args(CauseKind) if kinds[kind]},
        )


class EpisodeDiagnosis(Diagnosis):
    arm: str
    setting: str
    pair: str
    repeat: int


class RunDiagnosis(Record):
    """What `diagnose --json` prints."""

    format: int = FORMAT
    run: str
    counts: Tally  # of its teams
    gaps: Gaps  # of its failures. A team with a seat in error is in `episodes`, and not here
    arms: dict[str, Gaps]  # the same for each arm
    judge_cost: float | None  # paid by this command, the resolver included. None: unknown
    episodes: list[EpisodeDiagnosis]
    problems: list[str] = []  # what was asked for and could not be done
    unsaved: str | None = None  # why the diagnoses could not be written to the run
