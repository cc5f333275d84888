"""A study or a comparison in each format that `report` and `compare` write."""

import io
import json

from rich.console import Console

from cooperbench.analysis.comparison import Comparison
from cooperbench.analysis.study import Study
from cooperbench.report import charts, latex, page, spreadsheets, tables
from cooperbench.report.comparison_tables import of_comparison
from cooperbench.report.plots import Chart
from cooperbench.report.study_tables import of_study
from cooperbench.report.tables import Document, ReportTable
from cooperbench.report.terminal import plain, table

SUFFIXES = {
    ".json": "json",
    ".csv": "csv",
    ".md": "markdown",
    ".html": "html",
    ".tex": "latex",
    ".txt": "terminal",
}
_TEXT_WIDTH = 160  # columns of a .txt file


def document_of(found: Study | Comparison) -> Document:
    return of_study(found) if isinstance(found, Study) else of_comparison(found)


def charts_of(found: Study | Comparison) -> list[Chart]:
    if isinstance(found, Study):
        return list(charts.charts_of(found))
    return list(charts.comparison_charts(found))


def text_of(found: Study | Comparison, form: str) -> str:
    if form == "json":
        return json.dumps(found.model_dump(), indent=2) + "\n"
    if form == "csv":
        if isinstance(found, Study):
            return spreadsheets.as_csv(list(spreadsheets.study_rows(found)))
        return spreadsheets.as_csv(list(spreadsheets.comparison_rows(found)))
    document = document_of(found)
    if form == "html":
        headlines = page.headlines(found) if isinstance(found, Study) else []
        return page.html(document, headlines, charts_of(found))
    if form == "markdown":
        return tables.markdown(document)
    if form == "latex":
        return latex.tables(document)
    text = io.StringIO()
    print_document(Console(file=text, width=_TEXT_WIDTH, color_system=None), document)
    return text.getvalue()


def print_document(console: Console, document: Document) -> None:
    for number, line in enumerate(document.lead):
        console.print(plain(line, "bold" if number else ""), soft_wrap=True)
    for warning in document.warnings:
        console.print(plain(f"Warning: {warning}", "yellow"), soft_wrap=True)
    for each in document.tables:
        print_table(console, each)


def print_table(console: Console, content: ReportTable) -> None:
    console.print()
    console.print(plain(content.title, "bold"), soft_wrap=True)
    grid = table(content.headings, content.rows)
    grid.show_edge = grid.pad_edge = False
    grid.collapse_padding = True
    console.print(grid)
    if content.note:
        console.print(plain(content.note, "dim"), soft_wrap=True)
