"""How many of an arm's failures have each cause and each label of `diagnose`."""

from collections import Counter
from collections.abc import Iterable
from typing import get_args

from cooperbench.analysis.diagnosis.findings import DETECTORS, CauseKind, Gap
from cooperbench.records.base import Record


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
