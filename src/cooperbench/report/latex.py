"""A report's tables as LaTeX. The output is ASCII, so every engine and font encoding takes it."""

import re
import textwrap
import unicodedata
from collections.abc import Iterable, Sequence

from cooperbench.report.layout import distinct_slugs, numeric_columns
from cooperbench.report.tables import Document, ReportTable
from cooperbench.report.terminal import plain

_PREAMBLE = r"% Needs \usepackage{booktabs,graphicx}"
_ROWS_ON_A_PAGE = 30  # a float cannot break, so a longer table is continued in another
_LETTERS_IN_A_CELL = 34  # longer text is broken into lines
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
    title = escaped(table.title)
    floats = []
    for start in range(0, len(table.rows), _ROWS_ON_A_PAGE):
        if start:
            caption = [f"\\caption{{{title}, continued.}}"]
        else:
            words = f"{title}. {escaped(table.note)}".strip()
            caption = [f"\\caption{{{words}}}", f"\\label{{tab:{name}}}"]
        lines = [
            r"\begin{table}[htbp]",
            r"\centering\small",
            *caption,
            r"\smallskip",
            # A table that is wider than the text is shrunk. No other is scaled.
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            *_tabular(table, table.rows[start : start + _ROWS_ON_A_PAGE]),
            r"\end{table}",
        ]
        floats.append("\n".join(lines) + "\n")
    return "\n".join(floats)


def _tabular(table: ReportTable, rows: Sequence[Sequence[object]]) -> list[str]:
    alignments = [
        "r" if numeric else "l" for numeric in numeric_columns(table.headings, table.rows)
    ]

    def line(cells: Sequence[object]) -> str:
        return " & ".join(map(_cell, cells, alignments)) + r" \\"

    return [
        f"\\begin{{tabular}}{{@{{}}{''.join(alignments)}@{{}}}}",
        r"\toprule",
        line(table.headings),
        r"\midrule",
        *map(line, rows),
        r"\bottomrule",
        r"\end{tabular}}",
    ]


def _cell(value: object, alignment: str) -> str:
    lines = textwrap.wrap(
        str(value), _LETTERS_IN_A_CELL, break_long_words=False, break_on_hyphens=False
    )
    if len(lines) < 2:
        return escaped(value)
    stacked = r" \\ ".join(map(escaped, lines))
    return f"\\begin{{tabular}}[t]{{@{{}}{alignment}@{{}}}}{stacked}\\end{{tabular}}"
