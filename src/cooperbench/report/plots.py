"""What a chart shows, as plain data. `drawing` turns it into a file."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from cooperbench.analysis.stats import Interval

# The page knows these four, and swaps them in dark mode.
INK, MUTED, GRID, PAPER = "#1c2430", "#5d6877", "#e3e7ec", "#ffffff"
# Okabe and Ito's colours for readers with colour blindness, with two in place of their black and
# yellow. For grey print, neighbours differ in lightness, and each has a marker of its own.
_COLOURS = ("#0072b2", "#e69f00", "#a02c66", "#009e73", "#88ccee", "#6a5acd", "#cc79a7", "#d55e00")
_MARKERS = ("o", "s", "^", "D", "v", "P", "X", "<", ">")
# For the parts of a bar: greys and patterns, since a colour always means an arm.
_SHADES = (
    ("#39424f", ""),
    ("#737e8e", "////"),
    ("#dde1e7", ""),
    ("#a3acb9", ""),
    ("#dde1e7", "...."),
    ("#fdfdfd", "xxxx"),
    ("#737e8e", ""),
    ("#fdfdfd", "\\\\\\\\"),
)


@dataclass(frozen=True)
class Series:
    """How an arm, or a part of a bar, looks wherever it is drawn."""

    name: str
    colour: str
    marker: str | None = None  # None: it is drawn as an area
    hatch: str = ""
    hollow: bool = False


def arm_series(names: Iterable[str]) -> dict[str, Series]:
    """A colour and a marker for each arm. No two of the first 72 share both."""
    return {
        name: Series(name, _COLOURS[number % len(_COLOURS)], _MARKERS[number % len(_MARKERS)])
        for number, name in enumerate(dict.fromkeys(names))
    }


def part_series(names: Iterable[str]) -> list[Series]:
    """A shade and a pattern for each part of a stacked bar."""
    return [
        Series(name, colour, hatch=hatch)
        for name, (colour, hatch) in zip(names, itertools.cycle(_SHADES))
    ]


@dataclass(frozen=True)
class Point:
    series: Series
    value: float
    interval: Interval | None = None


@dataclass(frozen=True)
class Bar:
    series: Series
    start: float
    end: float
    interval: Interval | None = None
    text: str = ""  # written on the bar, where it fits


@dataclass(frozen=True)
class ChartRow:
    label: str
    marks: Sequence[Point | Bar] = ()
    note: str = ""  # the row's figures, at its right
    heading: str = ""  # begins a group of rows


@dataclass(frozen=True)
class Axis:
    label: str
    limits: Interval | None = None  # None: wide enough for zero and every mark
    scale: float = 100  # of the ticks. Shares are shown as percentages or points


@dataclass(frozen=True)
class RowPlot:
    """Labelled rows against one horizontal scale."""

    rows: Sequence[ChartRow]
    axis: Axis
    legend: Sequence[Series] = ()
    footnote: str = ""  # drawn under the axis, so that it stays with the image


@dataclass(frozen=True)
class Dot:
    series: Series
    x: float
    y: float
    x_interval: Interval | None = None
    y_interval: Interval | None = None
    ringed: bool = False


@dataclass(frozen=True)
class ScatterPlot:
    """A line joins the dots of one series, and a line of steps those that are ringed."""

    dots: Sequence[Dot]
    x: Axis
    y: Axis
    ring: str = ""  # what a ring means
    footnote: str = ""


Plot = RowPlot | ScatterPlot


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str  # what is shown, and of which episodes
    plot: Plot
