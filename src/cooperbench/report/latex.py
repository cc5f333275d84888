"""A report's tables as LaTeX. The output is ASCII, so every engine and font encoding takes it."""

import math
import operator
import re
import unicodedata
from collections.abc import Sequence
from string import Template

from cooperbench.core.text import one_line
from cooperbench.report.tables import Document, ReportTable, by_slug, numeric_columns

_PREAMBLE = r"% Needs \usepackage{booktabs,graphicx,longtable}"
_LINES_ON_A_PAGE = 36  # a float cannot break, so a table of more lines is a longtable
_LETTERS_ON_A_LINE, _LETTERS_BETWEEN = 92, 2  # in 5.5 inches, and between two columns
# A float that is still wider than the text is shrunk. No other is scaled.
_FLOAT = Template(r"""\begin{table}[htbp]
\centering\small\setlength{\tabcolsep}{4pt}
$caption
\smallskip
\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%
\begin{tabular}$columns
$head
$rows
\bottomrule
\end{tabular}}
\end{table}
""")
# A longtable cannot stand in one of two columns, so there it has pages of its own.
_LONGTABLE = Template(r"""\let\aftertable\relax
\csname if@twocolumn\endcsname\onecolumn\def\aftertable{\twocolumn}\fi
{\footnotesize\setlength{\tabcolsep}{4pt}
\begin{longtable}$columns
$caption \\
$head \endfirsthead
$head \endhead
\bottomrule \endfoot
$rows
\end{longtable}}\aftertable
""")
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
    """Every table of a report, for one `\\input`. Its opening and its warnings become comments."""
    remarks = [*document.answer, *document.lead, *(f"Warning: {w}" for w in document.warnings)]
    comments = "".join(f"% {escaped(remark)}\n" for remark in remarks)
    floats = [_table(table, name) for name, table in by_slug(document.tables).items()]
    return "\n".join([f"{_PREAMBLE}\n{comments}", *floats])


def table_files(document: Document) -> dict[str, str]:
    """Each table of a report alone, by a name for its file."""
    return {
        name: f"{_PREAMBLE}\n{_table(table, name)}"
        for name, table in by_slug(document.tables).items()
    }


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
    text = unicodedata.normalize("NFC", one_line(value))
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


def _table(table: ReportTable, name: str) -> str:
    """A float, or else a longtable. LaTeX breaks the cells of a narrowed column into lines."""
    cells = [[str(cell) for cell in row] for row in (table.headings, *table.rows)]
    longest = [max(map(len, column)) for column in zip(*cells, strict=True)]
    widths, numeric = _widths(cells, longest), numeric_columns(table)
    columns, ragged = "", []
    for letters, most, figures in zip(widths, longest, numeric, strict=True):
        narrowed = letters < most
        columns += f"p{{{letters / 2:g}em}}" if narrowed else "r" if figures else "l"
        ragged.append((r"\raggedleft " if figures else r"\raggedright ") if narrowed else "")

    def line(row: Sequence[str]) -> str:
        texts = (escaped(cell).replace("/", r"/\allowbreak{}") for cell in row)
        return " & ".join(map(operator.add, ragged, texts)) + r" \tabularnewline"

    words = f"{escaped(table.title)}. {escaped(table.note)}".strip()
    caption, columns = f"\\caption{{{words}}}\\label{{tab:{name}}}", f"{{@{{}}{columns}@{{}}}}"
    head, rows = f"\\toprule\n{line(cells[0])}\n\\midrule", "\n".join(map(line, cells[1:]))
    heights = (
        max(math.ceil(len(c) / w) for c, w in zip(row, widths, strict=True)) for row in cells
    )
    form = _FLOAT if sum(heights) <= _LINES_ON_A_PAGE else _LONGTABLE
    return form.substitute(caption=caption, columns=columns, head=head, rows=rows)


def _widths(cells: Sequence[Sequence[str]], longest: Sequence[int]) -> list[int]:
    """Each column's width in letters. The widest give way first, down to their longest word."""
    least = [
        max(map(len, re.split(r"[\s/]", " ".join(each)))) + 1 for each in zip(*cells, strict=True)
    ]
    for limit in range(_LETTERS_ON_A_LINE, 0, -1):
        widths = [
            min(most, max(word, limit)) or 1 for most, word in zip(longest, least, strict=True)
        ]
        if sum(widths) + _LETTERS_BETWEEN * len(widths) <= _LETTERS_ON_A_LINE:
            break
    return widths
