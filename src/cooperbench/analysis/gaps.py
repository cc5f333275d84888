"""How many of an arm's failures have each label of `diagnose`."""

from collections import Counter
from collections.abc import Iterable
from typing import get_args

from cooperbench.analysis.diagnosis.findings import DETECTORS, Gap
from cooperbench.records.base import Record


class GapCount(Record):
    gap: Gap
    by_detectors: int
    by_model: int


class Gaps(Record):
    counts: list[GapCount]
    models: list[str]  # that gave a label
    undiagnosed: int

    @classmethod
    def of(cls, labels: Iterable[tuple[Gap | None, str | None]]) -> "Gaps":
        """From each failed episode's gap and the source of that label."""
        labels = list(labels)
        found = Counter((gap, source == DETECTORS) for gap, source in labels)
        return cls(
            counts=[
                GapCount(gap=gap, by_detectors=found[gap, True], by_model=found[gap, False])
                for gap in get_args(Gap)
            ],
            models=sorted({source for _, source in labels if source} - {DETECTORS}),
            undiagnosed=found[None, False],
        )
