"""`validate`: find defects in tasks by running them."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field

from cooperbench.core.errors import CooperBenchError
from cooperbench.dataset.catalog import Dataset, write_subset
from cooperbench.dataset.tasks import Pair, Task
from cooperbench.grading import validation
from cooperbench.grading.validation import TaskCheck
from cooperbench.operations.resolve import grading_of, runtime_of, selection_of
from cooperbench.records.spec.grading import ValidateSpec
from cooperbench.runner.runtime import for_each


@dataclass(frozen=True)
class Validation:
    checks: list[TaskCheck]  # one for each task, in the order of the selection
    pairs: list[Pair] = field(repr=False)  # all that were selected
    sound_pairs: list[Pair] = field(repr=False)

    @property
    def sound(self) -> bool:
        return all(check.sound for check in self.checks)


async def validate(spec: ValidateSpec, say: Callable[[str], None]) -> Validation:
    dataset, selection = Dataset(spec.dataset_dir), selection_of(spec)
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
