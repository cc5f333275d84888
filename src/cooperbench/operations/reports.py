"""`report` and `compare`: the figures of runs, and the files that the options ask for."""

from dataclasses import replace

from cooperbench.analysis import comparison
from cooperbench.analysis.comparison import Comparison
from cooperbench.analysis.metrics import METRICS
from cooperbench.analysis.study import Study, study
from cooperbench.core.errors import unknown
from cooperbench.operations import reading
from cooperbench.records.spec.reports import AnalysisOptions, CompareSpec, ReportSpec
from cooperbench.report import formats
from cooperbench.report.charts import charts_of
from cooperbench.report.document import document_of


def report(spec: ReportSpec) -> Study:
    form = format_of(spec)
    runs, scope = reading.runs_and_scope(spec)
    found = study(
        runs,
        replace(scope, complete=spec.complete),
        against=spec.against,
        endpoints=_endpoints(spec),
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
        endpoints=_endpoints(spec),
    )
    _write_files(spec, form, found)
    return found


def format_of(spec: AnalysisOptions) -> str:
    return reading.format_of(spec.format, spec.output, formats.SUFFIXES, "terminal")


def _write_files(spec: AnalysisOptions, form: str, found: Study | Comparison) -> None:
    if spec.figures:
        formats.write_figures(spec.figures, document_of(found), charts_of(found), spec.figure_width)
    if spec.output:
        reading.write_text(spec.output, formats.text_of(found, form))


def _endpoints(spec: AnalysisOptions) -> list[str]:
    for name in spec.endpoint:
        if name not in METRICS:
            raise unknown("endpoint", name, METRICS)
    return list(dict.fromkeys(spec.endpoint))
