"""The figures of runs."""

import os
from collections.abc import Mapping, Sequence
from typing import TypedDict, Unpack

from cooperbench.analysis import comparison, study
from cooperbench.operations import reports
from cooperbench.records.spec.reports import CompareSpec, Format, ReportSpec
from cooperbench.report import formats

StrPath = str | os.PathLike[str]
Runs = StrPath | Sequence[StrPath]


class Study(study.Study):
    """What `report --json` prints. A notebook shows it as its tables and figures."""

    def _repr_html_(self) -> str:
        return formats.notebook_html(self)


class Comparison(comparison.Comparison):
    """What `compare --json` prints. A notebook shows it as its tables and figures."""

    def _repr_html_(self) -> str:
        return formats.notebook_html(self)


class CompareOptions(TypedDict, total=False):
    """The command's long flags, with `_` for `-`."""

    subset: StrPath | None
    repo: str | Sequence[str] | None
    task: int | Sequence[int] | None
    features: Sequence[int] | None
    as_logged: bool
    endpoint: str | Sequence[str]
    output: StrPath | None
    format: Format | None
    figures: StrPath | None
    figure_width: float


class ReportOptions(CompareOptions, total=False):
    arm: Mapping[str, Runs]
    against: str | None


def run_names(runs: Runs) -> list[str]:
    """Text may be a name under `log_dir`. A path, or a `Run`, is only ever a path."""
    listed = [runs] if isinstance(runs, str | os.PathLike) else runs
    return [each if isinstance(each, str) else os.path.abspath(each) for each in listed]


def report(
    run: StrPath | None = None,
    *more: StrPath,
    complete: bool = False,
    log_dir: StrPath = "logs",
    dataset_dir: StrPath | None = None,
    **options: Unpack[ReportOptions],
) -> Study:
    """What `cooperbench report` shows. With `arm`, no run need be named."""
    runs = run_names(more if run is None else (run, *more))
    given = {"runs": runs, "complete": complete, "log_dir": log_dir, "dataset_dir": dataset_dir}
    return Study(**dict(reports.report(ReportSpec.of({**given, **options}))))


def compare(
    a: Runs,
    b: Runs,
    *,
    complete: bool = False,
    log_dir: StrPath = "logs",
    dataset_dir: StrPath | None = None,
    **options: Unpack[CompareOptions],
) -> Comparison:
    """What `cooperbench compare` shows. The difference is `b` minus `a`."""
    given = {
        "a": run_names(a),
        "b": run_names(b),
        "complete": complete,
        "log_dir": log_dir,
        "dataset_dir": dataset_dir,
    }
    return Comparison(**dict(reports.compare(CompareSpec.of({**given, **options}))))
