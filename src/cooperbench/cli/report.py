"""`report` and `compare`."""

from argparse import Namespace

from cooperbench.analysis.arms import arms_of
from cooperbench.analysis.comparison import Comparison
from cooperbench.analysis.contrasts import name_of
from cooperbench.analysis.deficit import Baselines
from cooperbench.analysis.estimates import Difference
from cooperbench.analysis.study import Study
from cooperbench.analysis.table import Scope
from cooperbench.cli.specs import spec_of
from cooperbench.operations import reports
from cooperbench.records.rundir import RunDir
from cooperbench.records.spec.reports import AnalysisOptions, CompareSpec, ReportSpec
from cooperbench.report import console, formats
from cooperbench.report.document import deficit_line, document_of


def report(args: Namespace) -> int:
    spec = spec_of(args, ReportSpec)
    _show(spec, reports.report(spec))
    return 0


def compare(args: Namespace) -> int:
    spec = spec_of(args, CompareSpec)
    _show(spec, reports.compare(spec))
    return 0


def show_deficit(run: RunDir) -> None:
    """A line for each team that has graded solo episodes beside it."""
    if not run.episodes():
        return
    baselines = Baselines.of(arms_of(Scope().read([run])))
    for team, match in baselines.matches.items():
        console.show(deficit_line(team, name_of(match.first), Difference.of(match)), "bold")
    for warning in baselines.warnings:
        console.show(warning, "yellow")


def _show(spec: AnalysisOptions, found: Study | Comparison) -> None:
    form = reports.format_of(spec)
    if form == "terminal" and not spec.output:
        formats.print_document(console.out, document_of(found))
    else:
        for warning in found.warnings:
            console.complain(f"Warning: {warning}")
        if not spec.output:
            console.print_text(formats.text_of(found, form))
    if spec.output and spec.output.is_file():
        console.say(f"Wrote {spec.output}")
    if spec.figures:
        console.say(f"Wrote the figures and tables in {spec.figures}")
