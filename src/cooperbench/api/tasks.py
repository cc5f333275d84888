"""`tasks` and `validate`: select a dataset's pairs, and find its tasks' defects."""

import asyncio
from dataclasses import dataclass, field
from pathlib import Path
from typing import Unpack

from cooperbench.api import keywords
from cooperbench.api.calling import blocking, spec_of, with_keywords
from cooperbench.core.errors import CooperBenchError
from cooperbench.core.tasks import for_each
from cooperbench.dataset.catalog import Dataset, write_subset
from cooperbench.dataset.tasks import Pair, Task
from cooperbench.grading import validation
from cooperbench.grading.validation import TaskCheck
from cooperbench.records.spec.groups import DatasetOptions, SelectionOptions, SuiteOptions
from cooperbench.records.spec.options import Positive, option
from cooperbench.report import console
from cooperbench.runner.runtime import grading_of, runtime_of


class TasksSpec(DatasetOptions, SelectionOptions):
    """Which tasks to list."""


class BuildSpec(SuiteOptions, TasksSpec):
    """Which environments to build."""


class ValidateSpec(BuildSpec):
    """Which tasks to check for defects."""

    repeats: Positive = option(2, "runs of each gold patch")
    fairness: bool = option(
        False, "find the names and texts that tests need and descriptions do not give"
    )
    write_subset: Path | None = option(
        None, "save the sound pairs; with --fairness, the fair ones", metavar="FILE"
    )


@dataclass(frozen=True)
class Validation:
    checks: list[TaskCheck]  # one for each task, in the order of the selection
    pairs: list[Pair] = field(repr=False)  # all that were selected
    sound_pairs: list[Pair] = field(repr=False)

    @property
    def sound(self) -> bool:
        return all(check.sound for check in self.checks)


@with_keywords
def select(*, team_size: int = 2, **options: Unpack[keywords.Tasks]) -> list[Pair]:
    """The pairs that match. What is left out selects everything."""
    spec = TasksSpec.of(options)
    return Dataset(spec.dataset_dir).pairs(spec.selection, team_size)


async def avalidate(*, quiet: bool = False, **options: Unpack[keywords.Validate]) -> Validation:
    """Check the selected tasks for defects by running them, as `cooperbench validate` does."""
    spec, say = spec_of(ValidateSpec, options), console.sayer(quiet)
    dataset, selection = Dataset(spec.dataset_dir), spec.selection
    if spec.features and len(spec.features) == 1:
        pairs, wanted = [], {task: set(spec.features) for task in dataset.tasks(selection)}
    else:
        pairs, wanted = dataset.pairs(selection), {}
    for pair in pairs:
        wanted.setdefault(pair.task, set()).update(pair.ids)
    features = {task: task.pair(list(ids)).features for task, ids in wanted.items()}
    checks: dict[Task, TaskCheck] = {}

    async with runtime_of(spec).grader(grading_of(spec), say) as grader:

        async def check(task: Task) -> None:
            try:
                collector = await grader.collector(task)
                checks[task] = await validation.validate(
                    collector, features[task], spec.repeats, fairness=spec.fairness
                )
            except CooperBenchError as error:
                checks[task] = TaskCheck(repo=task.repo, task_id=task.id, error=str(error))
            say(f"[{len(checks)}/{len(wanted)}] {task.label} is checked.")

        await for_each(wanted, check, 2)

    sound = [pair for pair in pairs if checks[pair.task].admits(pair.ids)]
    if spec.write_subset:
        await asyncio.to_thread(write_subset, spec.write_subset, sound)
    return Validation([checks[task] for task in wanted], pairs, sound)


validate = blocking(avalidate)
