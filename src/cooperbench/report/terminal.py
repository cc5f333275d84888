"""Tables and lines for the terminal. Text from agents, tests and users is shown, never obeyed."""

import re
from collections.abc import Iterable, Sequence

from rich import box
from rich.table import Table
from rich.text import Text

from cooperbench.records.episodes import Episode
from cooperbench.records.summary import Summary

_STYLES = {"pass": "green", "fail": "red", "error": "yellow", "ungraded": "dim"}
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def plain(text: object, style: str = "") -> Text:
    """Text with no markup read into it, and with control characters spelt out."""
    return Text(_CONTROLS.sub(lambda found: ascii(found[0])[1:-1], str(text)), style)


def dollars(cost: float | None) -> str:
    if cost is None:
        return "unknown"
    return f"${cost:.4f}" if 0 < cost < 0.1 else f"${cost:,.2f}"


def table(headings: Sequence[str], rows: Iterable[Sequence[object]], title: str = "") -> Table:
    grid = Table(
        box=box.SIMPLE_HEAD, title=plain(title, "bold") if title else None, title_justify="left"
    )
    for heading in headings:
        grid.add_column(plain(heading), overflow="fold")
    for row in rows:
        grid.add_row(*(cell if isinstance(cell, Text) else plain(cell) for cell in row))
    return grid


def outcome_line(standing: str, label: str, why: str | None, suspect: str | None = None) -> Text:
    reason = " ".join((why or "").split())
    return Text.assemble(
        plain(f"{standing:<5} ", _STYLES[standing]),
        plain(label),
        plain(f"  {reason[:240]}{'…' if reason[240:] else ''}" if reason else "", "dim"),
        plain(f"\n      suspect: {' '.join(suspect.split())}" if suspect else "", "yellow"),
    )


def episode_line(row: Episode) -> Text:
    repeat = f" (repeat {row.repeat})" if row.repeat > 1 else ""
    line = outcome_line(row.outcome, f"{row.arm} {row.label}{repeat}", row.why, row.why_suspect)
    if row.left_out:
        more = f", and {len(row.left_out) - 5} more in result.json" if row.left_out[5:] else ""
        names = " ".join(", ".join(row.left_out[:5]).split())
        line += plain(f"\n      left out of the patch: {names}{more}", "yellow")
    return line


def closing_table(summary: Summary) -> Table:
    rows = [
        (arm, rule or "-", tally, tally.failed) for (arm, rule), tally in summary.groups().items()
    ]
    return table(("Arm", "Rule", "Passed", "Failed"), rows, summary.run.name)
