"""A report as titled tables of text, and how its numbers are written. Every format shows these."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from cooperbench.report.terminal import plain

CRITERIA = {"own_tests": "Own tests", "merge": "Merge", "merged_tests": "Merged tests"}
STAGES = {  # of a deficit's parts
    "own_tests": "Building the features",
    "merge": "Merging",
    "merged_tests": "Working together",
    "errors": "Errors",
}
BY_TASK = "95% by task"
NOT_MEASURED = "not measured"


@dataclass(frozen=True)
class ReportTable:
    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[object]]
    note: str = ""


@dataclass(frozen=True)
class Document:
    title: str
    lead: Sequence[str]
    warnings: Sequence[str]
    tables: Sequence[ReportTable]


def counted(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def sentences(*parts: str) -> str:
    """The parts that are not empty, as one paragraph."""
    return " ".join(part for part in parts if part)


def percent(value: float | None) -> str:
    return "-" if value is None else f"{value:.1%}"


def share(count: int, total: int) -> str:
    return f"{percent(count / total)} ({count} of {total})" if total else "-"


def points(value: float) -> str:
    return f"{100 * value:z.1f}"


def amount(value: float, unit: str) -> str:
    """A mean in its unit, which is one of `endpoints.Unit`."""
    return percent(value) if unit == "share" else change(value, unit)


def change(value: float, unit: str) -> str:
    """A difference in its unit. That of two shares is in points."""
    if unit == "share":
        return points(value)
    if unit == "dollars":
        digits = 4 if 0 < abs(value) < 0.01 else 2
        return f"{'-' if value < 0 else ''}${abs(value):,.{digits}f}"
    return f"{value:z,.1f} s" if unit == "seconds" else f"{value:z,.1f}"


def between(interval: tuple[float, float] | None, unit: str = "share") -> str:
    return f"{change(interval[0], unit)} to {change(interval[1], unit)}" if interval else "-"


def p_value(value: float | None) -> str:
    if value is None:
        return "-"
    return "<0.001" if value < 0.001 else f"{value:.3f}"


def markdown(document: Document) -> str:
    def text(value: object) -> str:
        line = " ".join(plain(value).plain.split())
        return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", line)

    def row(cells: Sequence[object]) -> str:
        return f"| {' | '.join(map(text, cells))} |"

    parts = [f"# {document.title}", *map(text, document.lead)]
    parts += [f"> **Warning:** {text(warning)}" for warning in document.warnings]
    for table in document.tables:
        lines = [row(table.headings), "|---" * len(table.headings) + "|", *map(row, table.rows)]
        parts += filter(None, [f"## {text(table.title)}", "\n".join(lines), text(table.note)])
    return "\n\n".join(parts) + "\n"
