"""The terminal: progress on standard error, and results on standard output.

Text from agents, tests and users is shown, never obeyed.
"""

import contextlib
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from cooperbench.core.text import listed, one_line, printable
from cooperbench.records.episodes import Episode
from cooperbench.records.summary import Summary, Tally
from cooperbench.report.tables import dollars

if TYPE_CHECKING:
    from cooperbench.runner.progress import Progress

_STYLES = {"pass": "green", "fail": "red", "error": "yellow", "ungraded": "dim"}


def plain(text: object, style: str = "") -> Text:
    """Text with no markup read into it, and with control characters spelt out."""
    return Text(printable(text), style)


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
    return Text.assemble(
        plain(f"{standing:<5} ", _STYLES[standing]),
        plain(label),
        plain(f"  {one_line(why, 240)}" if why else "", "dim"),
        plain(f"\n      suspect: {one_line(suspect)}" if suspect else "", "yellow"),
    )


def episode_line(row: Episode) -> Text:
    repeat = f" (repeat {row.repeat})" if row.repeat > 1 else ""
    label = f"{row.arm} {row.label}{repeat}"
    line = outcome_line(row.outcome, label, row.why or row.how_passed, row.why_suspect)
    if row.left_out:
        names = one_line(listed(row.left_out, 5)) + " in result.json" * (len(row.left_out) > 5)
        line += plain(f"\n      left out of the patch: {names}", "yellow")
    return line


class _Commentary(Console):
    """Its reader may go, as `tee` does on Ctrl-C. The run must still save its patches."""

    def print(self, *objects: Any, **options: Any) -> None:
        try:
            super().print(*objects, **options)
        except OSError:
            self.on_broken_pipe()

    def on_broken_pipe(self) -> None:
        self.quiet = True
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())


class _Results(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # rich would exit, even from inside a task


def _console(*, stderr: bool) -> Console:
    console = (_Commentary if stderr else _Results)(stderr=stderr, highlight=False)
    if not console.is_terminal and "COLUMNS" not in os.environ:
        console.width = 160
    return console


out, err = _console(stderr=False), _console(stderr=True)


def show(text: object, style: str = "") -> None:
    out.print(plain(text, style), soft_wrap=True)


def say(text: str) -> None:
    err.print(plain(text, "dim"), soft_wrap=True)


def sayer(quiet: bool) -> Callable[[str], None]:
    return (lambda _: None) if quiet else say


def complain(text: str) -> None:
    err.print(plain(text, "red"), soft_wrap=True)


def show_summary(summary: Summary) -> None:
    rows = [(arm, rule or "-", each, each.failed) for (arm, rule), each in summary.groups().items()]
    out.print(table(("Arm", "Rule", "Passed", "Failed"), rows, summary.run.name))
    errors = [row for row in summary.rows if row.outcome == "error"]
    for row in errors[:5]:
        out.print(episode_line(row), soft_wrap=True)
    if errors[5:]:
        show(f"… and {len(errors) - 5} more errors.")
    if suspect := sum(row.outcome == "pass" and bool(row.suspect) for row in summary.rows):
        show(f"Suspect passes: {suspect} (why_suspect in `export`).", "yellow")
    if incomplete := sum(1 for row in summary.rows if row.left_out):
        show(f"Episodes whose patches lack changed files: {incomplete} (left_out in result.json).")
    show(f"Cost: {dollars(summary.cost)}. Logs: {summary.run.path}")


@contextlib.contextmanager
def watching(quiet: bool = False) -> Iterator["Progress"]:
    """A line for each episode that ends and, on a terminal, a live bar beneath them."""
    from rich.live import Live

    from cooperbench.runner.progress import Progress

    def on_row(row: Episode) -> None:
        count = plain(f"[{len(progress.standings)}/{progress.total}] ", "dim")
        err.print(count + episode_line(row), soft_wrap=True)

    progress = Progress() if quiet else Progress(say, on_row)
    if quiet or not err.is_terminal:
        yield progress
        return
    with Live(console=err, get_renderable=lambda: _status(progress), transient=True):
        yield progress


def _status(progress: "Progress") -> RenderableType:
    from rich.progress_bar import ProgressBar

    tally, account, left = Tally.of(progress.standings), progress.account, progress.seconds_left
    unpriced = f" and {account.unpriced_calls} unpriced calls" if account.unpriced_calls else ""
    facts = [
        f"{len(progress.standings)}/{progress.total} done",
        f"{progress.running} running",
        f"{progress.grading} grading",
        f"pass {tally.passed}, fail {tally.failed}, error {tally.errors}",
        f"{dollars(account.spent)}{unpriced}",
        "time left unknown" if left is None else f"{timedelta(seconds=round(left))} left",
    ]
    grid = Table.grid()
    grid.add_row(ProgressBar(max(progress.total, 1), len(progress.standings)))
    grid.add_row(plain(" · ".join(facts)))
    for wait in progress.waits:
        grid.add_row(plain(wait, "yellow"))
    return grid


def print_text(text: str) -> None:
    """Write a file's content to standard output, as UTF-8 whatever the terminal's encoding."""
    sys.stdout.flush()
    sys.stdout.buffer.write(text.encode(errors="backslashreplace"))
