"""Draw a chart with matplotlib. Import this only to draw: matplotlib is slow to load.

Its constrained layout places everything around the plot. It cannot wrap a label or make a figure
taller, so that is done here, and no label is ever shortened.
"""

import functools
import io
import re
import warnings
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.axis import Axis as MatplotlibAxis
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.textpath import text_to_path
from matplotlib.ticker import FuncFormatter, MaxNLocator

from cooperbench.core.files import digest
from cooperbench.core.text import one_line
from cooperbench.report.plots import (
    GRID,
    INK,
    MUTED,
    PAPER,
    Axis,
    Bar,
    Chart,
    Plot,
    Point,
    RowPlot,
    ScatterPlot,
    Series,
)

# All lengths are in points.
_INCH, _FONT_SIZE, _LINE_HEIGHT = 72, 8, 10
_MARGIN, _GAP, _ROW_HEIGHT, _BAR_HEIGHT, _KEY_WIDTH = 3, 9, 17, 11, 30
_NARROWEST_PLOT, _SCATTER_HEIGHT = 140, 150
_ON_LIGHT, _ON_DARK = "#10141a", "#fefefe"  # on a bar, which is the same in dark mode
_SETTINGS: dict[str, Any] = {
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Helvetica", "Arial"],
    "text.hinting": "no_hinting",  # or a PNG's text is wider than it was measured to be
    "font.size": _FONT_SIZE,
    "text.color": INK,
    "text.parse_math": False,  # a name may hold two dollar signs
    "axes.edgecolor": MUTED,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.labelcolor": MUTED,
    "grid.color": GRID,
    "grid.linewidth": 0.6,
    "legend.frameon": False,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "hatch.linewidth": 0.4,
    "pdf.fonttype": 42,  # TrueType. Many venues refuse the Type 3 fonts of the default
    "svg.fonttype": "none",  # text stays text
    "savefig.dpi": 300,
}
# Without dates, the same data gives the same bytes.
_METADATA: dict[str, dict[str, None]] = {
    "pdf": {"CreationDate": None},
    "svg": dict.fromkeys(("Date", "Creator", "Format", "Type")),
    "png": {},
}


def render(chart: Chart, inches: float, formats: Sequence[str]) -> dict[str, bytes]:
    """The chart at this width, in each format."""
    salt = digest(chart.title, str(inches))  # of the SVG's ids, which share a page with others
    with style(salt), warnings.catch_warnings():
        if list(formats) == ["svg"]:  # the reader's browser finds a font that has the glyph
            warnings.filterwarnings("ignore", "Glyph .* missing")
        figure, files = draw(chart.plot, inches), {}
        for each in formats:
            figure.savefig(file := io.BytesIO(), format=each, metadata=_METADATA[each])
            files[each] = file.getvalue()
    return files


def style(salt: str = "") -> AbstractContextManager[None]:
    """Our settings on top of matplotlib's defaults. The user's own have no say."""
    return matplotlib.style.context(["default", _SETTINGS | {"svg.hashsalt": salt}])


def draw(plot: Plot, inches: float) -> Figure:
    figure, width = Figure(facecolor=PAPER), inches * _INCH - 2 * _MARGIN
    axes = figure.add_subplot(facecolor="none")
    if isinstance(plot, RowPlot):
        height, legend, axis = _rows(axes, plot, width), list(plot.legend), plot.axis
    else:
        height, axis = _dots(axes, plot), plot.x
        named = (replace(d.series, name=d.series.name + "*" * d.ringed) for d in plot.dots)
        legend = list(dict.fromkeys(named))
        legend += [Series(f"* {plot.ring}", INK, "o", hollow=True)] if plot.ring else []
    _scale(axes.xaxis, axis)
    label = "\n\n".join(wrapped(text, width) for text in (axis.label, plot.footnote) if text)
    figure.supxlabel(label, color=MUTED, fontsize=_FONT_SIZE)
    if names := [wrapped(series.name, width - _KEY_WIDTH) for series in legend]:
        keys = [
            Line2D([], [], ls="", **_marker(s)) if s.marker else Patch(**_area(s)) for s in legend
        ]
        columns = max(1, int(width // (max(map(width_of, names)) + _KEY_WIDTH)))
        figure.legend(
            keys,
            names,
            loc="outside upper left",
            ncols=columns,
            borderaxespad=0,
            columnspacing=1,
            handlelength=1.6,
            handletextpad=0.5,
        )
    # Lay it out with room to spare, and again once the plot is just as tall as it needs to be.
    layout = ConstrainedLayoutEngine(h_pad=_MARGIN / _INCH, w_pad=_MARGIN / _INCH)
    figure.set_size_inches(inches, height / _INCH + 10)
    layout.execute(figure)
    figure.set_figheight(height / _INCH + figure.get_figheight() * (1 - axes.get_position().height))
    layout.execute(figure)
    return figure


def _rows(axes: Axes, plot: RowPlot, width: float) -> float:
    """Labels stand left of their rows where there is room, and above them where there is not.

    It gives the plot's height. The vertical scale is in points, from the top.
    """

    def above(text: str, y: float, weight: str = "normal") -> float:
        lines = wrapped(text, width, weight)
        place, backing = (_MARGIN / (width + 2 * _MARGIN), y), {"color": PAPER, "pad": 1}
        axes.annotate(
            lines,
            place,
            xycoords=("figure fraction", "data"),
            va="top",
            weight=weight,
            bbox=backing,
            in_layout=False,
        )
        return len(lines.splitlines()) * _LINE_HEIGHT

    def beside(text: str, y: float, side: str) -> None:
        edge, offset, align = (0, -_GAP, "right") if side == "left" else (1, _GAP, "left")
        axes.annotate(
            text,
            (edge, y),
            (offset, 0),
            ("axes fraction", "data"),
            "offset points",
            ha=align,
            va="center",
        )

    room = width - max(width_of(row.note) for row in plot.rows) - _NARROWEST_PLOT - 2 * _GAP
    labels = [wrapped(row.label, room) for row in plot.rows]
    words = (word for row in plot.rows for word in _words(row.label))
    fit = all(width_of(word) <= room for word in words) and all(e.count("\n") < 2 for e in labels)
    plot_width = _NARROWEST_PLOT + room - max(map(width_of, labels)) if fit else width - 2 * _GAP
    y = 0.0
    for row, label in zip(plot.rows, labels, strict=True):
        if row.heading:
            y += _GAP if y else 0
            y += above(row.heading, y, "bold") + 2
        if fit:
            height = _ROW_HEIGHT + label.count("\n") * _LINE_HEIGHT
            beside(label, y + height / 2, "left")
            beside(row.note, y + height / 2, "right")
        else:
            y += above(f"{row.label}: {row.note}", y + 3) + 2
            height = _ROW_HEIGHT
        _marks(axes, row.marks, y + height / 2, plot_width)
        y += height
    axes.axvline(0, color=MUTED, linewidth=0.6, zorder=1)
    axes.use_sticky_edges = False
    axes.set(xlim=plot.axis.limits, ylim=(y, 0), yticks=[])
    axes.spines["left"].set_visible(False)
    axes.grid(axis="x")
    return y


def _marks(axes: Axes, marks: Sequence[Point | Bar], y: float, plot_width: float) -> None:
    points = [mark for mark in marks if isinstance(mark, Point)]
    if len(points) > 1:
        axes.plot([point.value for point in points], [y] * len(points), color=MUTED, linewidth=1)
    for mark in marks:
        if mark.interval:
            if isinstance(mark, Bar):  # an edge, which keeps the line visible on a dark bar
                axes.plot(mark.interval, [y, y], color=PAPER, linewidth=1.8)
            cap: dict[str, Any] = {"marker": "|", "markersize": 4, "markeredgewidth": 0.8}
            axes.plot(mark.interval, [y, y], color=INK, linewidth=0.8, clip_on=False, **cap)
        if isinstance(mark, Bar):
            _bar(axes, mark, y, plot_width)
    for number, point in enumerate(points):
        # The earlier of two is larger, so that the later cannot hide it.
        size = 9.5 if number < len(points) - 1 else 6.5
        axes.plot([point.value], [y], markersize=size, clip_on=False, **_marker(point.series))


def _bar(axes: Axes, bar: Bar, y: float, plot_width: float) -> None:
    """A bar that has a text is a share of the plot's width."""
    length, series = bar.end - bar.start, bar.series
    axes.barh(y, length, _BAR_HEIGHT, bar.start, clip_on=False, **_area(series))
    if bar.text and width_of(bar.text) + 3 < length * plot_width:
        axes.annotate(
            bar.text,
            (bar.start + length / 2, y),
            ha="center",
            va="center_baseline",
            fontsize=_FONT_SIZE - 1,
            color=_contrasting(series.colour),
            bbox={"color": series.colour, "pad": 0.6} if series.hatch else None,
        )


def _dots(axes: Axes, plot: ScatterPlot) -> float:
    """It gives the plot's height."""
    for dot in plot.dots:
        faint: dict[str, Any] = {"color": dot.series.colour, "linewidth": 0.7, "alpha": 0.6}
        if dot.x_interval:
            axes.plot(dot.x_interval, [dot.y] * 2, **faint)
        if dot.y_interval:
            axes.plot([dot.x] * 2, dot.y_interval, **faint)
    for series in dict.fromkeys(dot.series for dot in plot.dots):
        xs, ys = zip(*((dot.x, dot.y) for dot in plot.dots if dot.series == series), strict=True)
        axes.plot(xs, ys, linewidth=1.2, markersize=5.5, clip_on=False, **_marker(series))
    if ringed := sorted((dot.x, dot.y) for dot in plot.dots if dot.ringed):
        xs, ys = zip(*ringed, strict=True)
        ring: dict[str, Any] = {"markerfacecolor": "none", "markeredgewidth": 0.9, "clip_on": False}
        axes.plot(xs, ys, "o", color=INK, markersize=11, zorder=4, **ring)
        axes.step(xs, ys, where="post", color=MUTED, linewidth=0.7, linestyle=":")
    # An interval from few tasks can be very wide. It runs off the edge, to leave the dots room.
    limits = plot.x.limits or (0, min(axes.get_xlim()[1], 2 * max(dot.x for dot in plot.dots)))
    axes.set(xlim=limits, ylim=plot.y.limits, ylabel=wrapped(plot.y.label, _SCATTER_HEIGHT))
    _scale(axes.yaxis, plot.y)
    axes.grid()
    return _SCATTER_HEIGHT


def _scale(drawn: MatplotlibAxis, axis: Axis) -> None:
    def number(tick: float, _: int) -> str:
        return f"{round(tick * axis.scale, 9):zg}".replace("-", "\N{MINUS SIGN}")

    drawn.set_major_locator(MaxNLocator("auto", steps=[1, 2, 2.5, 5, 10]))
    drawn.set_major_formatter(FuncFormatter(number))
    drawn.set_tick_params(length=2, width=0.6, pad=2)


def _contrasting(colour: str) -> str:
    red, green, blue = to_rgb(colour)
    return _ON_LIGHT if 0.3 * red + 0.59 * green + 0.11 * blue > 0.55 else _ON_DARK


def _area(series: Series) -> dict[str, Any]:
    if series.hollow:
        return {"facecolor": (series.colour, 0.2), "edgecolor": series.colour, "linewidth": 1}
    return {"facecolor": series.colour, "edgecolor": MUTED, "linewidth": 0.5, "hatch": series.hatch}


def _marker(series: Series) -> dict[str, Any]:
    return {
        "marker": series.marker,
        "markerfacecolor": PAPER if series.hollow else series.colour,
        "markeredgecolor": series.colour if series.hollow else INK,
        "markeredgewidth": 0.9 if series.hollow else 0.5,
        "color": series.colour,
        "zorder": 3,
    }


def wrapped(text: str, width: float, weight: str = "normal") -> str:
    """The text in lines of at most `width`. Only a word that is wider than that is split."""
    lines = [""]
    for word in _words(text):
        for piece in [word] if width_of(word, weight) <= width else word:
            if lines[-1] and width_of(lines[-1] + piece, weight) > width:
                lines.append("")
            lines[-1] += piece
    return "\n".join(line.strip() for line in lines if line.strip())


def _words(text: str) -> list[str]:
    """Split where a line may break, as after a slash of a model's name. Controls are spelt out."""
    return re.split(r"(?<=[ /])", one_line(text))


def width_of(text: str, weight: str = "normal") -> float:
    """Of its widest line."""
    return max(sum(_advance(each, weight) for each in line.strip()) for line in text.split("\n"))


@functools.cache
def _advance(character: str, weight: str) -> float:
    """Measuring whole texts would add kerning, which only narrows them, and is far slower."""
    font = FontProperties(size=_FONT_SIZE, weight=weight)
    between, _, _ = text_to_path.get_text_width_height_descent(f"|{character}|", font, False)
    bars, _, _ = text_to_path.get_text_width_height_descent("||", font, False)
    return between - bars
