"""A report in each format: a file, the terminal, a notebook, figures for a paper.

The HTML page is one file, which holds its charts, explains its terms and has no script.
"""

import base64
import io
import json
import re
from collections.abc import Sequence
from html import escape
from pathlib import Path

import jinja2
from rich.console import Console

from cooperbench import __version__
from cooperbench.analysis.study import Comparison, Study
from cooperbench.core.errors import InputError
from cooperbench.core.files import read_text, write_atomically
from cooperbench.core.text import one_line, printable
from cooperbench.report import latex, spreadsheets
from cooperbench.report.console import plain, table
from cooperbench.report.document import document_of
from cooperbench.report.plots import GRID, INK, MUTED, PAPER, Chart
from cooperbench.report.tables import Document, ReportTable, by_slug, figure_pieces, numeric_columns

SUFFIXES = {
    ".json": "json",
    ".csv": "csv",
    ".md": "markdown",
    ".html": "html",
    ".tex": "latex",
    ".txt": "terminal",
}
_TEXT_WIDTH = 160  # columns of a .txt file
_USUAL_WIDTH, NARROWEST, WIDEST = 5.5, 2.5, 12.0  # inches
_LONG_WORD = 20  # letters. A column that holds one may break inside words
_PHONE_WIDTH = 3.25  # a wide chart, shrunk to a phone, could not be read


def text_of(found: Study | Comparison, form: str, figure_width: float = _USUAL_WIDTH) -> str:
    if form == "json":
        return json.dumps(found.model_dump(), indent=2) + "\n"
    if form == "csv":
        if isinstance(found, Study):
            return spreadsheets.as_csv(list(spreadsheets.study_rows(found)))
        return spreadsheets.as_csv(list(spreadsheets.comparison_rows(found)))
    document = document_of(found)
    if form == "html":
        return _page(document, figure_width)
    if form == "markdown":
        return _markdown(document)
    if form == "latex":
        return latex.tables(document)
    text = io.StringIO()
    print_document(Console(file=text, width=_TEXT_WIDTH, color_system=None), document)
    return text.getvalue()


def print_document(console: Console, document: Document) -> None:
    for line in document.answer:
        console.print(plain(line, "bold"), soft_wrap=True)
    console.print()
    for line in document.lead:
        console.print(plain(line), soft_wrap=True)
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
        line = one_line(value)
        return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", line)

    def row(cells: Sequence[object]) -> str:
        return f"| {' | '.join(map(text, cells))} |"

    parts = [f"# {document.title}", *map(text, [*document.answer, *document.lead])]
    parts += [f"> **Warning:** {text(warning)}" for warning in document.warnings]
    for each in document.tables:
        lines = [row(each.headings), "|---" * len(each.headings) + "|", *map(row, each.rows)]
        parts += filter(None, [f"## {text(each.title)}", "\n".join(lines), text(each.note)])
    return "\n\n".join(parts) + "\n"


def notebook_html(found: Study | Comparison) -> str:
    """The tables and figures with no style of their own, so that a notebook's applies."""
    from markdown_it import MarkdownIt

    from cooperbench.report.drawing import render  # matplotlib is slow to load

    document = document_of(found)
    parts = [MarkdownIt("js-default").render(_markdown(document))]
    for chart in document.charts:
        title, caption = (escape(printable(each)) for each in (chart.title, chart.caption))
        address = _address(render(chart, _USUAL_WIDTH, ["svg"])["svg"])
        parts.append(f'<h2>{title}</h2><img src="{address}" alt="{title}"><p>{caption}</p>')
    # Or MathJax would take the text between two prices for a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def write_figures(folder: Path, document: Document, width: float) -> list[Path]:
    """Write each chart in every format and as a LaTeX float, and each table as LaTeX."""
    _check_width(width)
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Name a folder for the figures.")
    from cooperbench.report.drawing import render  # matplotlib is slow to load

    files: dict[str, bytes] = {}
    for slug, chart in by_slug(document.charts).items():
        for suffix, data in render(chart, width, ("pdf", "svg", "png")).items():
            files[f"figure-{slug}.{suffix}"] = data
        files[f"figure-{slug}.tex"] = latex.figure(slug, chart.title, chart.caption).encode()
    for slug, text in latex.table_files(document).items():
        files[f"table-{slug}.tex"] = text.encode()
    for name, data in files.items():
        write_atomically(folder / name, data, durable=False)
    return [folder / name for name in files]


def _check_width(width: float) -> None:
    if not NARROWEST <= width <= WIDEST:
        raise InputError(f"A figure is {NARROWEST:g} to {WIDEST:g} inches wide, not {width:g}.")


def _page(document: Document, figure_width: float) -> str:
    _check_width(figure_width)
    prose = _prose_of(document)
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: value if hasattr(value, "__html__") else printable(value),
    )
    environment.filters["pieces"] = figure_pieces
    template = environment.from_string(read_text(Path(__file__).with_name("page.html")))
    return template.render(
        document=document,
        figure_width=f"{figure_width:g}",
        charts=[
            _drawn(chart, slug, figure_width) for slug, chart in by_slug(document.charts).items()
        ],
        tables=[(table, _column_classes(table)) for table in document.tables],
        uses=lambda term: re.search(rf"\b{term}", prose, re.IGNORECASE),
        colours={"ink": INK, "muted": MUTED, "grid": GRID, "paper": PAPER},
        version=__version__,
    )


def _drawn(chart: Chart, slug: str, width: float) -> dict[str, str]:
    """The page shows a chart at widths of its own, and saves it at the one that was asked for."""
    from cooperbench.report.drawing import render  # matplotlib is slow to load

    saved = render(chart, width, ["svg", "pdf"])
    wide, narrow = (
        (saved if inches == width else render(chart, inches, ["svg"]))["svg"]
        for inches in (_USUAL_WIDTH, _PHONE_WIDTH)
    )
    return {
        "title": chart.title,
        "caption": chart.caption,
        "wide": wide[wide.index(b"<svg") :].decode(),  # without the declarations before its root
        "narrow": narrow[narrow.index(b"<svg") :].decode(),
        "file_name": f"figure-{slug}",
        "svg": _address(saved["svg"]),
        "pdf": _address(saved["pdf"], "application/pdf"),
    }


def _address(data: bytes, media_type: str = "image/svg+xml") -> str:
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"


def _column_classes(table: ReportTable) -> list[str]:
    classes = []
    for column, numeric in enumerate(numeric_columns(table)):
        cells = [table.headings[column], *(str(row[column]) for row in table.rows)]
        if any(len(word) > _LONG_WORD for cell in cells for word in cell.split()):
            classes.append("long")
        else:
            classes.append("number" if numeric else "")
    return classes


def _prose_of(document: Document) -> str:
    """The text whose terms the page explains."""
    texts = [*document.answer, *document.lead, *document.warnings]
    texts += [chart.caption for chart in document.charts]
    for each in document.tables:
        texts += [each.title, *each.headings, each.note]
    return " ".join(texts)
