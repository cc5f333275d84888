"""A matplotlib figure that is laid out by hand, in points from its top left corner.

matplotlib's own layout shrinks a plot to make room for a long label. Here text is measured and
wrapped first, and the figure grows downwards, so a label is always whole.
"""

import functools
from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path
from matplotlib.transforms import Affine2D

from cooperbench.report.layout import text_pieces
from cooperbench.report.plots import PAPER
from cooperbench.report.terminal import plain

POINTS_IN_AN_INCH = 72
FONT_SIZE = 8
LINE_HEIGHT = 10.5


class Canvas:
    def __init__(self, width: float) -> None:
        self.width = width
        self.figure = Figure(facecolor=PAPER)
        self._from_the_top = Affine2D()
        self.points = self._from_the_top + self.figure.dpi_scale_trans
        self._boxes: dict[Axes, tuple[float, float, float, float]] = {}

    def write(self, x: float, y: float, lines: Sequence[str], **style: Any) -> float:
        """Put lines of text below `y`, and give their height."""
        for number, line in enumerate(lines):
            baseline = y + number * LINE_HEIGHT + FONT_SIZE
            self.figure.text(x, baseline, line, transform=self.points, **style)
        return len(lines) * LINE_HEIGHT

    def axes(self, left: float, top: float, right: float, bottom: float) -> Axes:
        axes = self.figure.add_axes((0, 0, 1, 1), facecolor="none")
        self._boxes[axes] = left, top, right, bottom
        return axes

    def finish(self, height: float) -> Figure:
        """The figure, now that its height is known."""
        inch = POINTS_IN_AN_INCH
        self.figure.set_size_inches(self.width / inch, height / inch)
        self._from_the_top.scale(1, -1).translate(0, height).scale(1 / inch)
        for axes, (left, top, right, bottom) in self._boxes.items():
            size = (right - left) / self.width, (bottom - top) / height
            axes.set_position((left / self.width, 1 - bottom / height, *size))
        return self.figure


def printable(text: str) -> str:
    """One line, with control characters spelt out."""
    return " ".join(plain(text).plain.split())


def width_of(text: str, *, bold: bool = False) -> float:
    return sum(_advance(character, bold) for character in printable(text))


@functools.cache
def _advance(character: str, bold: bool) -> float:
    """Measuring whole texts would add kerning, which only narrows them, and is far slower."""
    font = FontProperties(size=FONT_SIZE, weight="bold" if bold else "normal")
    between, _, _ = text_to_path.get_text_width_height_descent(f"|{character}|", font, False)
    bars, _, _ = text_to_path.get_text_width_height_descent("||", font, False)
    return between - bars


def words_of(text: str) -> list[str]:
    return text_pieces(printable(text))


def wrapped(text: str, width: float, *, bold: bool = False) -> list[str]:
    """The text in lines of at most `width`. Only a word that is wider than that is split."""
    lines = [""]
    for word in words_of(text):
        for piece in [word] if width_of(word, bold=bold) <= width else word:
            if lines[-1] and width_of(lines[-1] + piece, bold=bold) > width:
                lines.append("")
            lines[-1] += piece
    return [line.strip() for line in lines if line.strip()]
