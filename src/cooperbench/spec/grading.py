"""The specs of the commands that run test suites without agents."""

from pathlib import Path
from typing import Annotated

from cooperbench.spec.groups import (
    ClusterOptions,
    DatasetOptions,
    LogOptions,
    ProviderOptions,
    RuleConditions,
    SelectionOptions,
    SuiteOptions,
)
from cooperbench.spec.options import Option
from cooperbench.spec.values import Positive


class GradeSpec(ClusterOptions, ProviderOptions, SuiteOptions, RuleConditions):
    """How to grade patches."""


class EvalSpec(GradeSpec, DatasetOptions, SelectionOptions, LogOptions):
    """Which of a run's episodes to grade, and how."""

    force: Annotated[bool, Option("redo verdicts that are current", logistics=True)] = False


class BuildSpec(SuiteOptions, DatasetOptions, SelectionOptions):
    """Which environments to build."""


class ValidateSpec(BuildSpec):
    """Which tasks to check for defects."""

    repeats: Annotated[Positive, Option("runs of each gold patch")] = 2
    write_subset: Annotated[
        Path | None, Option("save the sound pairs", metavar="FILE", logistics=True)
    ] = None
