"""`report` and `compare`: the figures of runs, and the files that the options ask for."""

import functools
from dataclasses import replace
from pathlib import Path
from typing import Literal, Unpack

from cooperbench.analysis import study
from cooperbench.analysis.metrics import METRICS
from cooperbench.api import keywords, reading
from cooperbench.api.calling import Runs, StrPath, run_names, spec_of, with_keywords
from cooperbench.api.reading import ArmOptions, ReadingOptions
from cooperbench.core.errors import unknown
from cooperbench.records.locate import runs_named
from cooperbench.records.spec.options import Amount, Name, Several, option
from cooperbench.report import formats
from cooperbench.report.document import document_of

Format = Literal["terminal", "json", "csv", "markdown", "html", "latex"]

_output = functools.partial(option, group="output")


class AnalysisOptions(ReadingOptions):
    complete: bool = option(False, "keep only the pairs graded in every run")
    endpoint: Several[Name] = option(
        (),
        "a metric to compare, such as merge, cost or time (default: pass)",
        metavar="METRIC",
        repeatable=True,
    )
    format: Format | None = _output(None, "(default: by -o's suffix, else terminal)")
    output: Path | None = _output(None, "write here, and not to standard output", "-o", "FILE")
    figures: Path | None = _output(
        None, "write each chart as PDF, SVG and PNG, and each table as LaTeX", metavar="DIR"
    )
    figure_width: Amount = _output(
        5.5, "of those charts, and of those that a page saves", metavar="INCHES"
    )

    @property
    def form(self) -> str:
        return reading.format_of(self.format, self.output, formats.SUFFIXES, "terminal")

    @property
    def endpoints(self) -> list[str]:
        for name in self.endpoint:
            if name not in METRICS:
                raise unknown("endpoint", name, METRICS)
        return list(dict.fromkeys(self.endpoint))


class ReportSpec(AnalysisOptions, ArmOptions):
    against: str | None = option(
        None, "give every other arm's paired difference from this one", metavar="ARM"
    )


class CompareSpec(AnalysisOptions):
    a: Several[Name] = option(
        ..., "a run, or several by a glob or with commas between", metavar="A", positional=True
    )
    b: Several[Name] = option(
        ..., "the same; the difference is B minus A", metavar="B", positional=True
    )


class Study(study.Study):
    """What `report --json` prints. A notebook shows it as its tables and figures."""

    def _repr_html_(self) -> str:
        return formats.notebook_html(self)


class Comparison(study.Comparison):
    """What `compare --json` prints. A notebook shows it as its tables and figures."""

    def _repr_html_(self) -> str:
        return formats.notebook_html(self)


@with_keywords
def report(run: StrPath | None = None, *more: StrPath, **options: Unpack[keywords.Report]) -> Study:
    """What `cooperbench report` shows. With `arm`, no run need be named."""
    spec = spec_of(ReportSpec, options, runs=run_names(more if run is None else (run, *more)))
    form, (runs, scope) = spec.form, reading.runs_and_scope(spec)
    scope = replace(scope, complete=spec.complete)
    found = study.study(runs, scope, against=spec.against, endpoints=spec.endpoints)
    _write_files(spec, form, found)
    return Study(**dict(found))


@with_keywords
def compare(a: Runs, b: Runs, **options: Unpack[keywords.Compare]) -> Comparison:
    """What `cooperbench compare` shows. The difference is `b` minus `a`."""
    spec = spec_of(CompareSpec, options, a=run_names(a), b=run_names(b))
    form = spec.form
    first, second = (runs_named(side, spec.log_dir) for side in (spec.a, spec.b))
    scope = replace(reading.scope_of(spec, [*first, *second]), complete=spec.complete)
    found = study.compare(first, second, scope, endpoints=spec.endpoints)
    _write_files(spec, form, found)
    return Comparison(**dict(found))


def _write_files(spec: AnalysisOptions, form: str, found: study.Study | study.Comparison) -> None:
    if spec.figures:
        formats.write_figures(spec.figures, document_of(found), spec.figure_width)
    if spec.output:
        reading.write_text(spec.output, formats.text_of(found, form, spec.figure_width))
