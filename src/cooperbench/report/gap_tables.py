"""The labels of `diagnose`, summed in a table."""

from cooperbench.analysis.gaps import Gaps
from cooperbench.report.tables import ReportTable, share


def gap_table(gaps: Gaps, title: str) -> ReportTable:
    total = sum(each.by_detectors + each.by_model for each in gaps.counts)
    note = "No label is a model's: all come from detectors."
    if gaps.models:
        note = f"The labels by a model are those of {', '.join(gaps.models)}."
    if gaps.undiagnosed:
        note += f" Not diagnosed yet: {gaps.undiagnosed}. Run `cooperbench diagnose`."
    rows = [
        (c.gap.capitalize(), share(c.by_detectors + c.by_model, total), c.by_detectors, c.by_model)
        for c in gaps.counts
    ]
    return ReportTable(title, ("Gap", "Failures", "By detectors", "By a model"), rows, note)
