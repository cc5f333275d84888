"""A report as one HTML file, which holds its charts and has no script."""

import base64
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2

from cooperbench import __version__
from cooperbench.analysis.study import Study
from cooperbench.files import read_text
from cooperbench.report.layout import distinct_slugs, figure_pieces, numeric_columns
from cooperbench.report.plots import GRID, INK, MUTED, PAPER, Chart
from cooperbench.report.tables import Document, ReportTable, between, counted, percent, points
from cooperbench.report.terminal import plain
from cooperbench.report.terms import terms_in

_WIDE, _NARROW = 6.5, 3.2  # inches. A wide chart, shrunk to a phone, could not be read
_LONG_WORD = 20  # letters. A column that holds one may break inside words


@dataclass(frozen=True)
class Headline:
    label: str
    figure: str
    basis: str


@dataclass(frozen=True)
class _DrawnChart:
    title: str
    caption: str
    wide: str
    narrow: str
    file_name: str
    address: str


def headlines(study: Study) -> list[Headline]:
    """The figures at the top of the page. With several teams, none stands for the report."""
    if len(study.deficits) != 1:
        return []
    (deficit,) = study.deficits
    paired, curve = deficit.paired, deficit.curve
    population = f"passed, on {counted(paired.pairs, 'matched pair')}"
    interval = f"95% interval {between(paired.clustered)}" if paired.clustered else "no interval"
    found = [
        Headline(deficit.solo, percent(paired.first_mean), population),
        Headline(deficit.team, percent(paired.second_mean), population),
        Headline("deficit", f"{points(paired.difference)} points", interval),
    ]
    if curve.retention is not None and curve.clustered:
        low, high = curve.clustered
        basis = f"95% interval {low:.2f} to {high:.2f}"
        found.append(Headline("retention", f"{curve.retention:.2f}", basis))
    return found


def html(
    document: Document, headlines: Sequence[Headline] = (), charts: Iterable[Chart] = ()
) -> str:
    charts = list(charts)
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, finalize=_printable
    )
    environment.filters["pieces"] = figure_pieces
    template = environment.from_string(read_text(Path(__file__).with_suffix(".html")))
    return template.render(
        document=document,
        headlines=headlines,
        charts=list(map(_drawn, charts, distinct_slugs(chart.title for chart in charts))),
        tables=[(table, _column_classes(table)) for table in document.tables],
        terms=terms_in(_words(document, charts)),
        colours={"ink": INK, "muted": MUTED, "grid": GRID, "paper": PAPER},
        version=__version__,
    )


def _printable(value: object) -> object:
    """Spell out control characters, which could reorder the text around them."""
    return value if hasattr(value, "__html__") else plain(value).plain


def _drawn(chart: Chart, slug: str) -> _DrawnChart:
    from cooperbench.report.drawing import render  # matplotlib is slow to load

    wide, narrow = (render(chart, inches, ["svg"])["svg"] for inches in (_WIDE, _NARROW))
    return _DrawnChart(
        chart.title,
        chart.caption,
        _inline(wide),
        _inline(narrow),
        f"figure-{slug}.svg",
        f"data:image/svg+xml;base64,{base64.b64encode(wide).decode()}",
    )


def _inline(svg: bytes) -> str:
    """An SVG file without the declarations before its root."""
    return svg[svg.index(b"<svg") :].decode()


def _column_classes(table: ReportTable) -> list[str]:
    classes = []
    for column, numeric in enumerate(numeric_columns(table.headings, table.rows)):
        cells = [table.headings[column], *(str(row[column]) for row in table.rows)]
        if any(len(word) > _LONG_WORD for cell in cells for word in cell.split()):
            classes.append("long")
        else:
            classes.append("number" if numeric else "")
    return classes


def _words(document: Document, charts: Sequence[Chart]) -> str:
    texts = [*document.lead, *document.warnings, *(chart.caption for chart in charts)]
    for table in document.tables:
        texts += [table.title, *table.headings, table.note]
    return " ".join(texts)
