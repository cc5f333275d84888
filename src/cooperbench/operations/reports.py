"""`report` and `compare`: the figures of runs, and the files that the options ask for."""

from dataclasses import replace

from cooperbench.analysis import comparison
from cooperbench.analysis.comparison import Comparison
from cooperbench.analysis.study import Study, study
from cooperbench.operations import reading
from cooperbench.report import formats, paper
from cooperbench.spec.reports import AnalysisOptions, CompareSpec, ReportSpec


def report(spec: ReportSpec) -> Study:
    form = format_of(spec)
    runs, scope = reading.runs_and_scope(spec)
    found = study(
        runs,
        None,
        replace(scope, complete=spec.complete),
        against=spec.against,
        endpoints=list(dict.fromkeys(spec.endpoint)),
    )
    _write_files(spec, form, found)
    return found


def compare(spec: CompareSpec) -> Comparison:
    form = format_of(spec)
    a, b = (reading.runs_named(side, spec.log_dir) for side in (spec.a, spec.b))
    found = comparison.compare(
        a,
        b,
        replace(reading.scope_of(spec, [*a, *b]), complete=spec.complete),
        endpoints=list(dict.fromkeys(spec.endpoint)),
    )
    _write_files(spec, form, found)
    return found


def format_of(spec: AnalysisOptions) -> str:
    return reading.format_of(spec.format, spec.output, formats.SUFFIXES, "terminal")


def _write_files(spec: AnalysisOptions, form: str, found: Study | Comparison) -> None:
    if spec.figures:
        document, charts = formats.document_of(found), formats.charts_of(found)
        paper.write(spec.figures, document, charts, spec.figure_width)
    if spec.output:
        reading.write_text(spec.output, formats.text_of(found, form))
