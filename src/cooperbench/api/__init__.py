"""Select pairs, run agents, grade patches, load a run and report on it.

Each call that waits has an async twin, whose name begins with `a`. Both kinds work in a notebook.
"""

from cooperbench.analysis.diagnosis.summary import RunDiagnosis
from cooperbench.api.calls import (
    aevaluate,
    agrade,
    agrade_many,
    arun,
    aswap,
    avalidate,
    evaluate,
    grade,
    grade_many,
    run,
    select,
    swap,
    validate,
)
from cooperbench.api.checks import acheck, check
from cooperbench.api.diagnosis import adiagnose, diagnose
from cooperbench.api.exports import export
from cooperbench.api.forks import afork, fork
from cooperbench.api.options import EvaluateOptions, GradeOptions, RunOptions
from cooperbench.api.planning import anew_subset, forecast, new_subset
from cooperbench.api.reports import Comparison, Study, compare, report
from cooperbench.api.runs import Run, RunStopped, load
from cooperbench.api.shells import ashell, shell
from cooperbench.core.errors import CooperBenchError, Fault, InputError
from cooperbench.dataset.catalog import SAMPLE
from cooperbench.dataset.tasks import Feature, Pair, Task
from cooperbench.operations.check import Check
from cooperbench.operations.export import Export
from cooperbench.operations.forecast import Forecast
from cooperbench.operations.subset import DrawnSubset
from cooperbench.operations.validate import Validation
from cooperbench.records.episodes import Episode
from cooperbench.records.summary import Tally
from cooperbench.records.verdicts import Evaluation
from cooperbench.runner.shell.session import ShellResult

__all__ = [
    "SAMPLE",
    "Check",
    "Comparison",
    "CooperBenchError",
    "DrawnSubset",
    "Episode",
    "EvaluateOptions",
    "Evaluation",
    "Export",
    "Fault",
    "Feature",
    "Forecast",
    "GradeOptions",
    "InputError",
    "Pair",
    "Run",
    "RunDiagnosis",
    "RunOptions",
    "RunStopped",
    "ShellResult",
    "Study",
    "Tally",
    "Task",
    "Validation",
    "acheck",
    "adiagnose",
    "aevaluate",
    "afork",
    "agrade",
    "agrade_many",
    "anew_subset",
    "arun",
    "ashell",
    "aswap",
    "avalidate",
    "check",
    "compare",
    "diagnose",
    "evaluate",
    "export",
    "forecast",
    "fork",
    "grade",
    "grade_many",
    "load",
    "new_subset",
    "report",
    "run",
    "select",
    "shell",
    "swap",
    "validate",
]
