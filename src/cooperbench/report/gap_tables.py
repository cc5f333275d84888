"""What `diagnose` found, summed in tables."""

from collections import Counter
from collections.abc import Iterator, Sequence

from cooperbench.analysis.diagnosis.causes import OVERLAPS, REMEDIES
from cooperbench.analysis.diagnosis.findings import Diagnosis
from cooperbench.analysis.gaps import Gaps
from cooperbench.report.tables import ReportTable, share

CAUSES = {
    "error": "A seat ended in an error",
    "unapplied": "A patch does not apply",
    "empty_patch": "A patch is empty",
    "limit": "A seat reached a limit",
    "fails_alone": "A feature fails alone",
    "conflict": "The patches conflict",
    "fails_together": "They merge, and fail together",
    "unknown": "Not known",
}
_PLACES = ("import", "docstring", "signature", "body", None)


def failure_tables(gaps: Gaps, arm: str | None = None) -> Iterator[ReportTable]:
    """The causes, which are facts, and then the gaps, which are read from the conversation."""
    suffix = f": {arm}" if arm else ""
    if total := sum(gaps.causes.values()):
        rows = [(CAUSES[kind], share(count, total)) for kind, count in gaps.causes.items()]
        note = "Each failure has the first cause that holds."
        yield ReportTable(f"Why teams fail{suffix}", ("Cause", "Failures"), rows, note)
    yield gap_table(gaps, f"Gaps in teamwork{suffix}")


def gap_table(gaps: Gaps, title: str) -> ReportTable:
    total = sum(each.by_detectors + each.by_model for each in gaps.counts)
    note = "No label is a model's: all come from detectors."
    if gaps.models:
        note = f"The labels by a model are those of {', '.join(gaps.models)}."
    note += " None means that no gap was found, not that there was none."
    if gaps.undiagnosed:
        note += f" Not diagnosed yet: {gaps.undiagnosed}. Run `cooperbench diagnose`."
    rows = [
        (c.gap.capitalize(), share(c.by_detectors + c.by_model, total), c.by_detectors, c.by_model)
        for c in gaps.counts
    ]
    return ReportTable(title, ("Gap", "Failures", "By detectors", "By a model"), rows, note)


def conflict_tables(diagnoses: Sequence[Diagnosis]) -> Iterator[ReportTable]:
    """Conflicts by class and place, and the remedies if they were tried."""
    counts = Counter[tuple[str, str | None]](
        (c.overlap, c.place) for each in diagnoses for c in each.conflicts
    )
    if counts:
        rows = [
            (name.capitalize(), *(counts[overlap, place] for place in _PLACES))
            for overlap, name in OVERLAPS.items()
            if any(counts[overlap, place] for place in _PLACES)
        ]
        heads = ("Class", *((place or "unknown").capitalize() for place in _PLACES))
        yield ReportTable(
            "Conflicts", heads, rows, "Each pair of changes that collide counts once."
        )
    remedies = Counter[str](e.retest.remedy for e in diagnoses if e.retest and e.retest.remedy)
    if total := remedies.total():
        names = {**REMEDIES, "none": "none of those tried"}
        cells = [
            (name.capitalize(), share(remedies[key], total))
            for key, name in names.items()
            if remedies[key]
        ]
        note = "Of the teams whose features pass alone, and whose patches conflict."
        yield ReportTable("The weakest remedy that passes", ("Remedy", "Teams"), cells, note)
