"""`report` and `compare`."""

import json
from argparse import Namespace
from collections.abc import Callable, Iterable

from rich.text import Text

from cooperbench.analysis import comparison
from cooperbench.analysis.arms import against_solo, arms_of
from cooperbench.analysis.estimates import Difference
from cooperbench.analysis.facts import read_runs
from cooperbench.analysis.scope import Scope
from cooperbench.analysis.study import study
from cooperbench.analysis.traits import Traits
from cooperbench.cli import display, reading
from cooperbench.records.base import Record
from cooperbench.records.rundir import RunDir
from cooperbench.report import charts, page, spreadsheets, tables
from cooperbench.report.comparison_tables import of_comparison
from cooperbench.report.estimate_text import deficit_line
from cooperbench.report.study_tables import of_study
from cooperbench.report.tables import Document

_SUFFIXES = {".json": "json", ".csv": "csv", ".md": "markdown", ".html": "html", ".txt": "terminal"}


def report(args: Namespace) -> int:
    form = reading.format_of(args, _SUFFIXES, "terminal")
    found = study(reading.runs(args), reading.traits(args), Scope(complete=args.complete))
    document = of_study(found)

    def html() -> str:
        return page.html(document, page.headlines(found), charts.charts_of(found))

    _write(args, form, found, document, spreadsheets.study_rows(found), html)
    return 0


def compare(args: Namespace) -> int:
    form = reading.format_of(args, _SUFFIXES, "terminal")
    a, b = (RunDir.existing(args.log_dir, name) for name in (args.a, args.b))
    found = comparison.compare(a, b, only_complete=args.complete)
    document, rows = of_comparison(found), spreadsheets.comparison_rows(found)
    _write(args, form, found, document, rows, lambda: page.html(document))
    return 0


def show_deficit(run: RunDir) -> None:
    """A line for each team that has graded solo episodes beside it."""
    if not run.episodes():
        return
    for team, (solo, match) in against_solo(arms_of(read_runs([run], Traits(None)))).items():
        display.show(deficit_line(team, solo, Difference.of(match)), "bold")


def _write(
    args: Namespace,
    form: str,
    record: Record,
    document: Document,
    rows: Iterable[spreadsheets.Row],
    html: Callable[[], str],
) -> None:
    if form == "terminal" and not args.output:
        _show(document)
        return
    makers: dict[str, Callable[[], str]] = {
        "terminal": lambda: _captured(document),
        "json": lambda: json.dumps(record.model_dump(), indent=2) + "\n",
        "csv": lambda: spreadsheets.as_csv(list(rows)),
        "markdown": lambda: tables.markdown(document),
        "html": html,
    }
    for warning in document.warnings:
        display.complain(f"Warning: {warning}")
    reading.deliver(makers[form](), args.output)


def _show(document: Document) -> None:
    for number, line in enumerate(document.lead):
        display.show(line, "bold" if number else "")
    for warning in document.warnings:
        display.show(f"Warning: {warning}", "yellow")
    for table in document.tables:
        reading.show_table(table)


def _captured(document: Document) -> str:
    with display.out.capture() as capture:
        _show(document)
    return Text.from_ansi(capture.get()).plain + "\n"
