"""The figures of runs."""

from argparse import Namespace
from pathlib import Path

from cooperbench.analysis import comparison
from cooperbench.analysis.comparison import Comparison
from cooperbench.analysis.scope import Scope
from cooperbench.analysis.study import Study, study
from cooperbench.api.options import StrPath
from cooperbench.api.runs import find
from cooperbench.cli import reading


def report(
    run: StrPath,
    *more: StrPath,
    complete: bool = False,
    log_dir: StrPath = "logs",
    dataset_dir: StrPath | None = None,
) -> Study:
    """What `cooperbench report` shows. `complete` keeps only the pairs graded in every run."""
    traits = reading.traits(Namespace(dataset_dir=dataset_dir and Path(dataset_dir)))
    return study([find(each, log_dir) for each in (run, *more)], traits, Scope(complete=complete))


def compare(
    a: StrPath, b: StrPath, *, complete: bool = False, log_dir: StrPath = "logs"
) -> Comparison:
    """What `cooperbench compare` shows. The difference is `b` minus `a`."""
    return comparison.compare(find(a, log_dir), find(b, log_dir), only_complete=complete)
