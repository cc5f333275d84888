"""A folder of figures and tables, ready for a paper."""

from collections.abc import Iterable
from pathlib import Path

from cooperbench.errors import InputError
from cooperbench.files import write_atomically
from cooperbench.report import latex
from cooperbench.report.layout import distinct_slugs
from cooperbench.report.plots import Chart
from cooperbench.report.tables import Document

FORMATS = ("pdf", "svg", "png")
WIDTH, NARROWEST, WIDEST = 5.5, 2.5, 12.0  # inches


def write(
    folder: Path, document: Document, charts: Iterable[Chart], width: float = WIDTH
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
        for suffix, data in render(chart, width, FORMATS).items():
            files[f"figure-{slug}.{suffix}"] = data
        files[f"figure-{slug}.tex"] = latex.figure(slug, chart.title, chart.caption).encode()
    for slug, text in latex.table_files(document).items():
        files[f"table-{slug}.tex"] = text.encode()
    for name, data in files.items():
        write_atomically(folder / name, data, durable=False)
    return [folder / name for name in files]
