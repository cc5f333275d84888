"""The options of the commands that read runs: `report` and `compare`."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator

from cooperbench.records.spec.groups import LogOptions, SelectionOptions
from cooperbench.records.spec.options import Option
from cooperbench.records.spec.values import Amount, Name, Several

Format = Literal["terminal", "json", "csv", "markdown", "html", "latex"]

_output = functools.partial(Option, group="output")


def _runs_by_arm(value: object) -> object:
    """`NAME=RUN,RUN`, a list of those, or a mapping. A name given twice gathers its runs."""
    if isinstance(value, Mapping):
        return value
    found: dict[str, list[str]] = {}
    for text in value if isinstance(value, list | tuple) else [value]:
        name, _, runs = str(text).partition("=")
        if not (name.strip() and runs):
            raise ValueError(f"{text!r} is not of the form NAME=RUN,RUN")
        found.setdefault(name.strip(), []).append(runs)
    return found


class ReadingOptions(LogOptions, SelectionOptions):
    """Which episodes of the runs are read, and how."""

    dataset_dir: Annotated[
        Path | None,
        Option(
            "for subsets, languages and gold conflicts (default: each run's own)",
            group="selection",
        ),
    ] = None
    as_logged: Annotated[
        bool, Option("count the reference tool's verdicts as they stand, even if a seat broke")
    ] = False


class ArmOptions(ReadingOptions):
    runs: Annotated[
        Several[Name],
        Option(
            "a run's name under --log-dir, its path, a glob, a folder of runs or a bundle",
            metavar="RUN",
            positional=True,
            repeatable=True,
        ),
    ] = ()
    arm: Annotated[
        dict[str, Several[Name]],
        BeforeValidator(_runs_by_arm),
        Option("pool these runs under this name", metavar="NAME=RUN,…", repeatable=True),
    ] = {}


class AnalysisOptions(ReadingOptions):
    complete: Annotated[bool, Option("keep only the pairs graded in every run")] = False
    endpoint: Annotated[
        Several[Name],
        Option(
            "a metric to compare, such as merge, cost or time (default: pass)",
            metavar="METRIC",
            repeatable=True,
        ),
    ] = ()
    format: Annotated[Format | None, _output("(default: by -o's suffix, else terminal)")] = None
    output: Annotated[
        Path | None, _output("write here, and not to standard output", "-o", "FILE")
    ] = None
    figures: Annotated[
        Path | None,
        _output("write each chart as PDF, SVG and PNG, and each table as LaTeX", metavar="DIR"),
    ] = None
    figure_width: Annotated[Amount, _output("of those charts", metavar="INCHES")] = 5.5


class ReportSpec(AnalysisOptions, ArmOptions):
    against: Annotated[
        str | None, Option("give every other arm's paired difference from this one", metavar="ARM")
    ] = None


class CompareSpec(AnalysisOptions):
    a: Annotated[
        Several[Name],
        Option("a run, or several by a glob or with commas between", metavar="A", positional=True),
    ]
    b: Annotated[
        Several[Name],
        Option("the same; the difference is B minus A", metavar="B", positional=True),
    ]
