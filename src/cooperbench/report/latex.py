"""A report's tables as LaTeX. The output is ASCII, so every engine and font encoding takes it."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence

from cooperbench.report.layout import distinct_slugs, figure_pieces, numeric_columns, text_pieces
from cooperbench.report.tables import Document, ReportTable
from cooperbench.report.terminal import plain

_Row = list[list[str]]  # each cell's lines

_PREAMBLE = r"% Needs \usepackage{booktabs,graphicx}"
_LINES_ON_A_PAGE = 36  # a float cannot break, so a longer table is continued in another
_LETTERS_ON_A_LINE, _LETTERS_BETWEEN = 92, 2  # in 5.5 inches, and between two columns
_CELL_WIDTHS = (80, 48, 36, 26)  # in letters, tried in turn. A cell of figures gets half
_SYMBOLS = {
    **{character: f"\\{character}" for character in "#$%&_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\symbol{34}}",
    "`": r"\`{}",
    # After `\\` or a rule, these would be read as its options.
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "\N{EN DASH}": "--",
    "\N{EM DASH}": "---",
    "\N{HORIZONTAL ELLIPSIS}": r"\dots{}",
    "\N{MINUS SIGN}": "$-$",
    "\N{MULTIPLICATION SIGN}": r"$\times$",
    "\N{DIVISION SIGN}": r"$\div$",
    "\N{PLUS-MINUS SIGN}": r"$\pm$",
    "\N{LESS-THAN OR EQUAL TO}": r"$\le$",
    "\N{GREATER-THAN OR EQUAL TO}": r"$\ge$",
    "\N{RIGHTWARDS ARROW}": r"$\to$",
    "\N{DAGGER}": r"\dag{}",
    "\N{LEFT DOUBLE QUOTATION MARK}": "``",
    "\N{RIGHT DOUBLE QUOTATION MARK}": "''",
    "\N{LEFT SINGLE QUOTATION MARK}": "`",
    "\N{RIGHT SINGLE QUOTATION MARK}": "'",
    "\N{LATIN SMALL LETTER SHARP S}": r"\ss{}",
    "\N{LATIN SMALL LETTER O WITH STROKE}": r"\o{}",
}
_ACCENTS = {
    "\N{COMBINING GRAVE ACCENT}": "`",
    "\N{COMBINING ACUTE ACCENT}": "'",
    "\N{COMBINING CIRCUMFLEX ACCENT}": "^",
    "\N{COMBINING TILDE}": "~",
    "\N{COMBINING DIAERESIS}": '"',
    "\N{COMBINING RING ABOVE}": "r",
    "\N{COMBINING CARON}": "v",
    "\N{COMBINING CEDILLA}": "c",
}


def tables(document: Document) -> str:
    """Every table of a report, for one `\\input`. Its lead and its warnings become comments."""
    remarks = [*document.lead, *(f"Warning: {warning}" for warning in document.warnings)]
    comments = "".join(f"% {escaped(remark)}\n" for remark in remarks)
    floats = [_floats(table, name) for name, table in _named(document.tables)]
    return "\n".join([f"{_PREAMBLE}\n{comments}", *floats])


def table_files(document: Document) -> dict[str, str]:
    """Each table of a report alone, by a name for its file."""
    return {name: f"{_PREAMBLE}\n{_floats(table, name)}" for name, table in _named(document.tables)}


def figure(slug: str, title: str, caption: str) -> str:
    """A float for the file `figure-<slug>.pdf`, which LaTeX finds by its `\\graphicspath`."""
    lines = [
        r"% Needs \usepackage{graphicx}",
        r"\begin{figure}[htbp]",
        r"\centering",
        f"\\includegraphics[width=\\linewidth]{{figure-{slug}.pdf}}",
        f"\\caption{{{escaped(title)}. {escaped(caption)}}}",
        f"\\label{{fig:{slug}}}",
        r"\end{figure}",
    ]
    return "\n".join(lines) + "\n"


def escaped(value: object) -> str:
    """Text that LaTeX prints as it is. A character that it has no glyph for is spelt as U+XXXX."""
    text = unicodedata.normalize("NFC", " ".join(plain(value).plain.split()))
    text = re.sub(r"(?<![\w-])-(?=\$?\d)", "\N{MINUS SIGN}", text)
    text = re.sub(r"-(?=-)", "-\0", text)  # or two hyphens would join into a dash
    return "".join("{}" if character == "\0" else _character(character) for character in text)


def _character(character: str) -> str:
    if character in _SYMBOLS:
        return _SYMBOLS[character]
    if character.isascii():
        return character
    letter, *marks = list(unicodedata.normalize("NFD", character))
    if letter.isascii() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{letter}}}"
    return f"{{[}}U+{ord(character):04X}{{]}}"


def _named(report_tables: Sequence[ReportTable]) -> Iterable[tuple[str, ReportTable]]:
    return zip(distinct_slugs(table.title for table in report_tables), report_tables, strict=True)


def _floats(table: ReportTable, name: str) -> str:
    title, numeric = escaped(table.title), numeric_columns(table.headings, table.rows)
    headings, *rows = _broken_into_lines(table, numeric)
    floats = []
    for number, page in enumerate(_pages(rows)):
        if number:
            caption = [f"\\caption{{{title}, continued.}}"]
        else:
            words = f"{title}. {escaped(table.note)}".strip()
            caption = [f"\\caption{{{words}}}", f"\\label{{tab:{name}}}"]
        lines = [
            r"\begin{table}[htbp]",
            r"\centering\small\setlength{\tabcolsep}{4pt}",
            *caption,
            r"\smallskip",
            # A table that is still wider than the text is shrunk. No other is scaled.
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            *_tabular(headings, page, ["r" if each else "l" for each in numeric]),
            "}",
            r"\end{table}",
        ]
        floats.append("\n".join(lines) + "\n")
    return "\n".join(floats)


def _broken_into_lines(table: ReportTable, numeric: Sequence[bool]) -> list[_Row]:
    """The headings and the rows, with their cells broken no more than it takes to fit a page."""
    for letters in _CELL_WIDTHS:
        rows = [
            [_lines(cell, letters, figures) for cell, figures in zip(row, numeric, strict=True)]
            for row in table.rows
        ]
        widths = [_width(column) for column in zip(*rows, strict=True)]
        room = [max(width, letters // 4) for width in widths]
        headings = [_lines(*each, False) for each in zip(table.headings, room, strict=True)]
        columns = zip(headings, *rows, strict=True)
        if sum(_width(column) + _LETTERS_BETWEEN for column in columns) <= _LETTERS_ON_A_LINE:
            break
    return [headings, *rows]


def _width(column: Sequence[list[str]]) -> int:
    return max(len(line) for cell in column for line in cell)


def _lines(cell: object, letters: int, figures: bool) -> list[str]:
    if figures:
        pieces, letters = [f"{piece} " for piece in figure_pieces(cell)], letters // 2
    else:
        pieces = text_pieces(str(cell))
    lines = [""]
    for piece in pieces:
        if lines[-1] and len((lines[-1] + piece).strip()) > letters:
            lines.append("")
        lines[-1] += piece
    return [line.strip() for line in lines]


def _pages(rows: Sequence[_Row]) -> Iterator[list[_Row]]:
    page: list[_Row] = []
    height = 0
    for row in rows:
        lines = max(map(len, row))
        if page and height + lines > _LINES_ON_A_PAGE:
            yield page
            page, height = [], 0
        page.append(row)
        height += lines
    yield page


def _tabular(headings: _Row, rows: Sequence[_Row], alignments: Sequence[str]) -> list[str]:
    def line(row: _Row, anchor: str, space: str = "") -> str:
        cells = (_cell(*each, anchor) for each in zip(row, alignments, strict=True))
        return " & ".join(cells) + rf" \\{space}"

    tall = any(len(cell) > 1 for row in rows for cell in row)
    return [
        f"\\begin{{tabular}}{{@{{}}{''.join(alignments)}@{{}}}}",
        r"\toprule",
        line(headings, "b"),
        r"\midrule",
        *(line(row, "t", r" \addlinespace[2pt]" if tall else "") for row in rows),
        r"\bottomrule",
        r"\end{tabular}%",
    ]


def _cell(lines: Sequence[str], alignment: str, anchor: str) -> str:
    if len(lines) == 1:
        return escaped(lines[0])
    stacked = r" \\ ".join(map(escaped, lines))
    return f"\\begin{{tabular}}[{anchor}]{{@{{}}{alignment}@{{}}}}{stacked}\\end{{tabular}}"
