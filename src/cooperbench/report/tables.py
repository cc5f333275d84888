"""A report as titled tables of text, and how its numbers are written. Every format shows these."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from cooperbench.report.plots import Chart

CRITERIA = {"own_tests": "Own tests", "merge": "Merge", "merged_tests": "Merged tests"}
STAGES = {  # of a deficit's parts
    "own_tests": "Building the features",
    "merge": "Merging",
    "merged_tests": "Working together",
    "errors": "Errors",
}
BY_TASK = "95% by task"
NOT_MEASURED = "not measured"
_BASES = {
    "observed": "",
    "pilot": ", if differences vary as in the pilot",
    "assumed": ", if differences vary as in the published runs",
}
_LONGEST_SLUG = 100
_FIGURE = re.compile(r"[-+<$\N{MINUS SIGN}]*\d")
_NO_FIGURE = ("", "-", "unknown", "not measured", "does not apply", "no deficit")


@dataclass(frozen=True)
class ReportTable:
    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[object]]
    note: str = ""

    @classmethod
    def of(cls, title: str, columns: Mapping[str, Sequence[object]], note: str) -> "ReportTable":
        """From each heading's cells."""
        return cls(title, list(columns), list(zip(*columns.values(), strict=True)), note)


@dataclass(frozen=True)
class Document:
    title: str
    lead: Sequence[str]
    warnings: Sequence[str]
    tables: Sequence[ReportTable]
    charts: Sequence[Chart] = ()
    answer: Sequence[str] = ()  # it comes before all else


_Titled = TypeVar("_Titled", ReportTable, Chart)


def sentences(*parts: str) -> str:
    """The parts that are not empty, as one paragraph."""
    return " ".join(part for part in parts if part)


def percent(value: float | None) -> str:
    return "-" if value is None else f"{points(value)}%"


def share(count: int, total: int) -> str:
    return f"{percent(count / total)} ({count} of {total})" if total else "-"


def dollars(cost: float | None) -> str:
    return "unknown" if cost is None else change(cost, "dollars")


def points(value: float) -> str:
    return f"{round(100 * value, 9):z.1f}"  # so that two sums of the same shares round alike


def amount(value: float, unit: str) -> str:
    """A mean in its metric's unit."""
    return percent(value) if unit == "share" else change(value, unit)


def change(value: float, unit: str) -> str:
    """A difference in its unit. That of two shares is in points."""
    if unit == "share":
        return points(value)
    if unit == "dollars":
        digits = 4 if 0 < abs(value) < 0.1 else 2
        return f"{'-' if value < 0 else ''}${abs(value):,.{digits}f}"
    if unit == "ratio":
        return f"{value:z,.2f}" if abs(value) >= 0.1 or not value else f"{value:.2g}"
    return f"{value:z,.1f} s" if unit == "seconds" else f"{value:z,.1f}"


def between(interval: tuple[float, float] | None, unit: str = "share") -> str:
    return f"{change(interval[0], unit)} to {change(interval[1], unit)}" if interval else "-"


def bracketed(figure: str, interval: tuple[float, float] | None, unit: str = "share") -> str:
    return f"{figure} ({between(interval, unit)})" if interval else figure


def p_value(value: float | None) -> str:
    if value is None:
        return "-"
    return "<0.001" if value < 0.001 else f"{value:.3f}"


def detectable_line(size: float | None, basis: str, least: float | None = None) -> str:
    """`basis` is observed, pilot or assumed. With `least`, the size differs by comparison."""
    if size is None:
        return "One task cannot show a difference between arms, however large."
    condition = _BASES[basis]
    if min(size, least or size) > 1:
        return f"There are too few tasks to show any difference in passes reliably{condition}."
    low, high = detectable_points(least or size), detectable_points(size)
    sizes = f"about {high} points" if low == high else f"{low} to {high} points, by comparison"
    return (
        f"Smallest detectable difference in passes: {sizes}{condition}. A true difference of that "
        "size is found 80% of the time, and a smaller one less often."
    )


def detectable_points(difference: float | None) -> str:
    if difference is None:
        return "-"
    return "over 100" if difference > 1 else f"{100 * difference:.0f}"


def by_slug(parts: Iterable[_Titled]) -> dict[str, _Titled]:
    """Tables or charts, each by a name that is safe for a file, a label or an anchor."""
    found: dict[str, _Titled] = {}
    for part in parts:
        stem = re.sub(r"[^a-z0-9]+", "-", part.title.lower())[:_LONGEST_SLUG].strip("-")
        slug, number = stem or "untitled", 1
        while slug in found:
            number += 1
            slug = f"{stem or 'untitled'}-{number}"
        found[slug] = part
    return found


def numeric_columns(table: ReportTable) -> list[bool]:
    """For each column, whether it holds figures, which align to the right. The first never does."""
    return [
        column > 0 and all(_is_figure(row[column]) for row in table.rows)
        for column in range(len(table.headings))
    ]


def figure_pieces(cell: object) -> list[str]:
    """A cell of figures, split where a line may break: before its bracket, and after a comma."""
    return re.split(r"(?<=[,;]) | (?=\()", str(cell))


def _is_figure(cell: object) -> bool:
    text = str(cell)
    return text.lower() in _NO_FIGURE or bool(_FIGURE.match(text))
