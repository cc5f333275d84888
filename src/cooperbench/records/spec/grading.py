"""The specs of the commands that run test suites without agents."""

from pathlib import Path
from typing import Annotated

from cooperbench.records.spec.groups import (
    ClusterOptions,
    DatasetOptions,
    LogOptions,
    ProviderOptions,
    RuleConditions,
    SelectionOptions,
    SuiteOptions,
    TaskOptions,
)
from cooperbench.records.spec.options import Option
from cooperbench.records.spec.values import Positive, Several


class GradeSpec(ClusterOptions, ProviderOptions, SuiteOptions, RuleConditions):
    """How to grade patches."""


class PatchSelection(DatasetOptions, TaskOptions):
    """Which patch files to grade."""

    patches: Annotated[
        Several[Path],
        Option(
            "one for all features, or one for each, in -f's order", positional=True, repeatable=True
        ),
    ] = ()
    batch: Annotated[Path | None, Option("a JSONL file of many pairs", metavar="FILE")] = None


class EvalSpec(GradeSpec, DatasetOptions, SelectionOptions, LogOptions):
    """Which of a run's episodes to grade, and how."""

    force: Annotated[bool, Option("redo verdicts that are current", logistics=True)] = False
    check: Annotated[
        bool,
        Option("recompute the verdicts of a run or a bundle, and change nothing", logistics=True),
    ] = False


class TasksSpec(DatasetOptions, SelectionOptions):
    """Which tasks to list."""


class BuildSpec(SuiteOptions, TasksSpec):
    """Which environments to build."""


class ValidateSpec(BuildSpec):
    """Which tasks to check for defects."""

    repeats: Annotated[Positive, Option("runs of each gold patch")] = 2
    fairness: Annotated[
        bool, Option("find the names and texts that tests need and descriptions do not give")
    ] = False
    write_subset: Annotated[
        Path | None,
        Option(
            "save the sound pairs; with --fairness, the fair ones", metavar="FILE", logistics=True
        ),
    ] = None
