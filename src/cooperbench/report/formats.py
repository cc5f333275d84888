"""A study or a comparison in each format: a file, the terminal, a notebook, figures for a paper."""

import html
import io
import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from rich.console import Console

from cooperbench.analysis.comparison import Comparison
from cooperbench.analysis.study import Study
from cooperbench.core.errors import InputError
from cooperbench.core.files import write_atomically
from cooperbench.report import latex, page, spreadsheets
from cooperbench.report.charts import charts_of
from cooperbench.report.document import document_of
from cooperbench.report.plots import Chart
from cooperbench.report.tables import Document, ReportTable, distinct_slugs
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
_USUAL_WIDTH, NARROWEST, WIDEST = 6.5, 2.5, 12.0  # inches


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
        return _markdown(document)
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


def _markdown(document: Document) -> str:
    def text(value: object) -> str:
        line = " ".join(plain(value).plain.split())
        return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", line)

    def row(cells: Sequence[object]) -> str:
        return f"| {' | '.join(map(text, cells))} |"

    parts = [f"# {document.title}", *map(text, document.lead)]
    parts += [f"> **Warning:** {text(warning)}" for warning in document.warnings]
    for each in document.tables:
        lines = [row(each.headings), "|---" * len(each.headings) + "|", *map(row, each.rows)]
        parts += filter(None, [f"## {text(each.title)}", "\n".join(lines), text(each.note)])
    return "\n\n".join(parts) + "\n"


def notebook_html(found: Study | Comparison) -> str:
    """The tables and figures with no style of their own, so that a notebook's applies."""
    from markdown_it import MarkdownIt

    from cooperbench.report.drawing import render  # matplotlib is slow to load

    parts = [MarkdownIt("js-default").render(_markdown(document_of(found)))]
    for chart in charts_of(found):
        title, caption = (html.escape(plain(each).plain) for each in (chart.title, chart.caption))
        address = page.svg_address(render(chart, _USUAL_WIDTH, ["svg"])["svg"])
        parts.append(f'<h2>{title}</h2><img src="{address}" alt="{title}"><p>{caption}</p>')
    # Or MathJax would take the text between two prices for a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def write_figures(
    folder: Path, document: Document, charts: Iterable[Chart], width: float
) -> list[Path]:
    """Write each chart in every format and as a LaTeX float, and each table as LaTeX."""
    if not NARROWEST <= width <= WIDEST:
        raise InputError(f"A figure is {NARROWEST:g} to {WIDEST:g} inches wide, not {width:g}.")
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Name a folder for the figures.")
    from cooperbench.report.drawing import render  # matplotlib is slow to load

    charts = list(charts)
    files: dict[str, bytes] = {}
    for slug, chart in zip(distinct_slugs(chart.title for chart in charts), charts, strict=True):
        for suffix, data in render(chart, width, ("pdf", "svg", "png")).items():
            files[f"figure-{slug}.{suffix}"] = data
        files[f"figure-{slug}.tex"] = latex.figure(slug, chart.title, chart.caption).encode()
    for slug, text in latex.table_files(document).items():
        files[f"table-{slug}.tex"] = text.encode()
    for name, data in files.items():
        write_atomically(folder / name, data, durable=False)
    return [folder / name for name in files]
