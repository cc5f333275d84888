import os
import subprocess

import pytest

from cooperbench.analysis.study import study
from cooperbench.report import formats, latex
from cooperbench.report.document import document_of
from cooperbench.report.tables import Document, ReportTable
from tests.support.studies import model_study

AWKWARD = r"\input{x} 50% a_b & #1 $2 ~^ <|> [3] *'`\" --exact é ü 模 ≥"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("go_chi_task 44.2% & $3 #1", r"go\_chi\_task 44.2\% \& \$3 \#1"),
        (r"\input{/x}", r"\textbackslash{}input\{/x\}"),
        ("reference --exact", "reference -{}-exact"),
        ("-6.2 to -$0.50; gpt-5; -", r"$-$6.2 to $-$\$0.50; gpt-5; -"),
        ("<0.001", r"\textless{}0.001"),
        ("caf\u0065\u0301 模", r"caf\'{e} {[}U+6A21{]}"),
        ("one\n\ntwo\x1b", r"one two\textbackslash{}x1b"),
    ],
)
def test_text_is_escaped(text, expected):
    assert latex.escaped(text) == expected


def pairs(count, name="pair"):
    return ReportTable("By pair", ("Pair", "n"), [(f"{name}{n}", n) for n in range(count)], "Note.")


def test_only_a_table_that_is_longer_than_a_page_is_a_longtable():
    text = latex.tables(Document("T", ["Lead\nline"], ["Careful."], [pairs(75), pairs(5)]))
    assert text.count(r"\begin{longtable}") == text.count(r"\begin{table}") == 1
    assert all(f"pair{n} & {n} \\tabularnewline" in text for n in range(75))
    assert r"\label{tab:by-pair}" in text and r"\label{tab:by-pair-2}" in text
    assert "% Lead line\n% Warning: Careful.\n" in text and "{@{}lr@{}}" in text


@pytest.mark.skipif(
    not os.environ.get("COOPERBENCH_PDFLATEX"), reason="set COOPERBENCH_PDFLATEX to a pdflatex"
)
@pytest.mark.parametrize("options", ["onecolumn", "twocolumn"])
def test_every_table_and_figure_compiles_and_fits(tmp_path, hostile, options):
    found = study(model_study(tmp_path / "logs"), endpoints=["pass", "cost"])
    document = document_of(found)
    awkward = ReportTable(AWKWARD, (AWKWARD, "b"), [("[x]", hostile), ("*", AWKWARD)], AWKWARD)
    tables = [*document.tables, awkward, pairs(75, "a b/" * 30)]
    document = Document("T", [AWKWARD], [], tables, document.charts[:1])
    files = formats.write_figures(tmp_path / "out", document, 5.5)
    (tmp_path / "all.tex").write_text(latex.tables(document))
    inputs = [f"\\input{{out/{file.name}}}\\clearpage" for file in files if file.suffix == ".tex"]
    (tmp_path / "paper.tex").write_text(
        f"\\documentclass[{options}]{{article}}\\usepackage{{booktabs,graphicx,longtable}}"
        f"\\graphicspath{{{{out/}}}}\\begin{{document}}{''.join(inputs)}"
        "\\input{all.tex}\\end{document}"
    )
    command = [os.environ["COOPERBENCH_PDFLATEX"], "-halt-on-error", "-no-shell-escape", "paper"]
    ran = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout[-2000:]
    assert "Float too large" not in ran.stdout and "in alignment" not in ran.stdout
