"""What the page, the figures and the LaTeX tables share: file names, alignment, line breaks."""

import re
from collections.abc import Iterable, Sequence

_LONGEST_SLUG = 100
_FIGURE = re.compile(r"[-+<$\N{MINUS SIGN}]*\d")
_NO_FIGURE = ("", "-", "unknown", "not measured", "does not apply")


def distinct_slugs(titles: Iterable[str]) -> list[str]:
    """A name for each title that is safe for a file, a label or an anchor. No two are the same."""
    slugs: list[str] = []
    for title in titles:
        stem = re.sub(r"[^a-z0-9]+", "-", title.lower())[:_LONGEST_SLUG].strip("-") or "untitled"
        slug, number = stem, 1
        while slug in slugs:
            number += 1
            slug = f"{stem}-{number}"
        slugs.append(slug)
    return slugs


def numeric_columns(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> list[bool]:
    """For each column, whether it holds figures, which align to the right. The first never does."""
    return [
        column > 0 and all(_is_figure(row[column]) for row in rows)
        for column in range(len(headings))
    ]


def figure_pieces(cell: object) -> list[str]:
    """A cell of figures, split where a line may break: before its bracket, and after a comma."""
    return re.split(r"(?<=[,;]) | (?=\()", str(cell))


def text_pieces(text: str) -> list[str]:
    """Text, split where a line may break: after a space, or after a slash of a model's name."""
    return [piece for piece in re.split(r"(?<=[ /])", text) if piece]


def _is_figure(cell: object) -> bool:
    text = str(cell)
    return text.lower() in _NO_FIGURE or bool(_FIGURE.match(text))
