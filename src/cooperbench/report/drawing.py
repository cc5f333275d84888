"""Draw a chart with matplotlib. Import this only to draw: matplotlib is slow to load."""

import io
import warnings
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.axis import Axis as MatplotlibAxis
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle
from matplotlib.ticker import FuncFormatter, MaxNLocator

from cooperbench.analysis.stats import Interval
from cooperbench.files import digest
from cooperbench.report.canvas import (
    FONT_SIZE,
    LINE_HEIGHT,
    POINTS_IN_AN_INCH,
    Canvas,
    width_of,
    words_of,
    wrapped,
)
from cooperbench.report.plots import (
    GRID,
    INK,
    MUTED,
    PAPER,
    Axis,
    Bar,
    Chart,
    LinePlot,
    Point,
    Row,
    RowPlot,
    Series,
)

# All lengths are in points.
_MARGIN, _GAP, _ROW_HEIGHT, _BAR_HEIGHT, _KEY_WIDTH = 3, 9, 17, 11, 17
_NARROWEST_PLOT = 140
_ON_LIGHT, _ON_DARK = "#10141a", "#fefefe"  # on a bar, which is the same in dark mode
_SETTINGS: dict[str, Any] = {
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Helvetica", "Arial"],
    "text.hinting": "no_hinting",  # or a PNG's text is wider than it was measured to be
    "font.size": FONT_SIZE,
    "text.color": INK,
    "text.parse_math": False,  # a name may hold two dollar signs
    "axes.edgecolor": MUTED,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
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


def draw(plot: RowPlot | LinePlot, inches: float) -> Figure:
    canvas = Canvas(inches * POINTS_IN_AN_INCH)
    height = _rows(canvas, plot) if isinstance(plot, RowPlot) else _lines(canvas, plot)
    return canvas.finish(height + _MARGIN)


def _rows(canvas: Canvas, plot: RowPlot) -> float:
    """Labels stand left of their rows where there is room, and above them where there is not."""
    edge = canvas.width - _MARGIN
    note_width = max(width_of(row.note) for row in plot.rows)
    right = edge - note_width - _GAP
    label_width = _label_width(plot.rows, right - _NARROWEST_PLOT - _GAP - _MARGIN)
    left = _MARGIN + (label_width or 0) + _GAP
    if label_width is None:
        right = edge - _GAP

    y = top = _legend(canvas, plot.legend)
    bands: list[Interval] = []
    for row in plot.rows:
        if row.heading:
            lines = wrapped(row.heading, edge - _MARGIN, bold=True)
            y += _GAP if bands else 0
            y += canvas.write(_MARGIN, y, lines, weight="bold") + 2
        if label_width is None:
            y += _label_above(canvas, row, y + 4) + 3
            height: float = _ROW_HEIGHT - 3
        else:
            lines = wrapped(row.label, label_width)
            height = max(len(lines), 1) * LINE_HEIGHT + _ROW_HEIGHT - LINE_HEIGHT
            canvas.write(_MARGIN, y + (height - len(lines) * LINE_HEIGHT) / 2, lines)
            canvas.write(edge, y + (height - LINE_HEIGHT) / 2, [row.note], ha="right")
        bands.append((y, y + height))
        y += height

    axes = canvas.axes(left, top, right, y)
    low, high = plot.axis.limits or _limits(plot.rows)
    axes.set(xlim=(low, high), ylim=(y, top), yticks=[])
    axes.spines["left"].set_visible(False)
    ticks = _ticks(axes.xaxis, plot.axis, (low, high), right - left)
    # The grid is drawn row by row, so that it crosses no label.
    ys = [each for start, end in bands for each in (start, end, float("nan"))]
    for tick in ticks:
        colour = MUTED if tick == 0 else GRID
        axes.plot([tick] * len(ys), ys, color=colour, linewidth=0.6, zorder=0, clip_on=False)
    for row, (start, end) in zip(plot.rows, bands, strict=True):
        _marks(axes, row.marks, (start + end) / 2, (right - left) / (high - low))
    return _axis_label(canvas, plot.axis, left, right, y)


def _label_width(rows: Sequence[Row], room: float) -> float | None:
    """The width of a column that holds each label in two lines at most. None if there is none."""
    widest_word = max((width_of(word) for row in rows for word in words_of(row.label)), default=0)
    if widest_word > room or any(len(wrapped(row.label, room)) > 2 for row in rows):
        return None
    return max((width_of(line) for row in rows for line in wrapped(row.label, room)), default=0)


def _label_above(canvas: Canvas, row: Row, y: float) -> float:
    """The label, with the note at the end of its last line, or below if that is full."""
    room = canvas.width - 2 * _MARGIN
    lines, notes = wrapped(row.label, room) or [""], wrapped(row.note, room)
    height = canvas.write(_MARGIN, y, lines)
    if notes and width_of(lines[-1]) + _GAP + width_of(row.note) <= room:
        height -= LINE_HEIGHT
    return height + canvas.write(canvas.width - _MARGIN, y + height, notes, ha="right")


def _limits(rows: Sequence[Row]) -> Interval:
    values = [0.0]
    for mark in (mark for row in rows for mark in row.marks):
        values += [mark.value] if isinstance(mark, Point) else [mark.start, mark.end]
        values += mark.interval or ()
    low, high = min(values), max(values)
    slack = (high - low) * 0.04 or 0.1
    return low - slack, high + slack


def _ticks(drawn: MatplotlibAxis, axis: Axis, limits: Interval, length: float) -> list[float]:
    locator = MaxNLocator(max(4, int(length // 42)), steps=[1, 2, 2.5, 5, 10])
    ticks = [
        tick
        for value in locator.tick_values(*limits)
        if limits[0] <= (tick := round(float(value), 12) + 0.0) <= limits[1]
    ]
    drawn.set_ticks(ticks)
    drawn.set_tick_params(length=2, width=0.6, pad=2)
    drawn.set_major_formatter(
        FuncFormatter(lambda tick, _: f"{tick * axis.scale:g}".replace("-", "\N{MINUS SIGN}"))
    )
    return ticks


def _axis_label(canvas: Canvas, axis: Axis, left: float, right: float, y: float) -> float:
    """Centred under the plot, as far as the figure's edges allow."""
    lines = wrapped(axis.label, canvas.width - 2 * _MARGIN)
    half = max(map(width_of, lines)) / 2 + _MARGIN
    middle = min(max((left + right) / 2, half), canvas.width - half)
    y += LINE_HEIGHT + 5
    return y + canvas.write(middle, y, lines, ha="center", color=MUTED)


def _marks(axes: Axes, marks: Sequence[Point | Bar], y: float, points_in_a_unit: float) -> None:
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
            _bar(axes, mark, y, points_in_a_unit)
    for number, point in enumerate(points):
        # The earlier of two is larger, so that the later cannot hide it.
        size = 9.5 if number < len(points) - 1 else 6.5
        axes.plot([point.value], [y], markersize=size, clip_on=False, **_marker(point.series))


def _bar(axes: Axes, bar: Bar, y: float, points_in_a_unit: float) -> None:
    length = bar.end - bar.start
    corner = bar.start, y - _BAR_HEIGHT / 2
    axes.add_patch(Rectangle(corner, length, _BAR_HEIGHT, clip_on=False, **_area(bar.series)))
    if bar.text and width_of(bar.text) + 3 < abs(length) * points_in_a_unit:
        backing = {"facecolor": bar.series.colour, "edgecolor": "none", "pad": 0.6}
        axes.annotate(
            bar.text,
            (bar.start + length / 2, y),
            ha="center",
            va="center_baseline",
            fontsize=FONT_SIZE - 1,
            color=_contrasting(bar.series.colour),
            bbox=backing if bar.series.hatch else None,
        )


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


def _legend(canvas: Canvas, entries: Sequence[Series]) -> float:
    """Keys in as many lines as they need. Gives where the plot may begin."""
    x: float = _MARGIN
    y = bottom = float(_MARGIN)
    for series in entries:
        lines = wrapped(series.name, canvas.width - 2 * _MARGIN - _KEY_WIDTH)
        width = _KEY_WIDTH + max(map(width_of, lines), default=0)
        if x > _MARGIN and x + width > canvas.width - _MARGIN:
            x, y = _MARGIN, bottom + 2
        middle = y + LINE_HEIGHT / 2
        look: dict[str, Any] = {"transform": canvas.points}
        if series.marker:
            look |= _marker(series) | {"markersize": 5.5}
            canvas.figure.add_artist(Line2D([x + 7], [middle], **look))
        else:
            look |= _area(series)
            canvas.figure.add_artist(Rectangle((x, middle - 4), 13, 8, **look))
        bottom = max(bottom, y + canvas.write(x + _KEY_WIDTH, y, lines))
        x += width + _GAP
    return bottom + 5 if entries else bottom


def _lines(canvas: Canvas, plot: LinePlot) -> float:
    y = _legend(canvas, [line.series for line in plot.lines])
    y += canvas.write(_MARGIN, y, wrapped(plot.y.label, canvas.width - 2 * _MARGIN), color=MUTED)
    left, right, top = _MARGIN + 22, canvas.width - _MARGIN - _GAP, y + _GAP
    bottom = top + 125
    axes = canvas.axes(left, top, right, bottom)
    x_limits, y_limits = plot.x.limits or (0, 1), plot.y.limits or (0, 1)
    axes.set(xlim=x_limits, ylim=y_limits)
    _ticks(axes.xaxis, plot.x, x_limits, right - left)
    _ticks(axes.yaxis, plot.y, y_limits, bottom - top)
    axes.grid(axis="y", color=GRID, linewidth=0.6)
    for line in plot.lines:
        xs, ys = zip(*line.points, strict=True)
        axes.plot(xs, ys, linewidth=1.2, markersize=5, clip_on=False, **_marker(line.series))
    return _axis_label(canvas, plot.x, left, right, bottom)
