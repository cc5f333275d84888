"""The terminal: progress on standard error, and results on standard output."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from rich.console import Console, RenderableType

from cooperbench.records.episodes import Episode
from cooperbench.records.summary import Summary, Tally
from cooperbench.report.terminal import closing_table, dollars, episode_line, plain

if TYPE_CHECKING:
    from cooperbench.runner.progress import Progress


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
    out.print(closing_table(summary))
    errors = [row for row in summary.rows if row.outcome == "error"]
    for row in errors[:5]:
        out.print(episode_line(row), soft_wrap=True)
    if errors[5:]:
        show(f"… and {len(errors) - 5} more errors.")
    if suspect := sum(row.outcome == "pass" and bool(row.suspect) for row in summary.rows):
        show(f"Suspect passes: {suspect} (suspect in eval.json).", "yellow")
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
    from rich.table import Table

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
