"""`validate`."""

import json
from argparse import Namespace

from cooperbench.cli import display, options
from cooperbench.dataset.catalog import Dataset, write_subset
from cooperbench.dataset.tasks import Task
from cooperbench.errors import CooperBenchError
from cooperbench.grading import validation
from cooperbench.grading.validation import TaskCheck
from cooperbench.report.terminal import plain, table
from cooperbench.runner.runtime import for_each


def validate(args: Namespace) -> int:
    dataset, selection = Dataset(args.dataset_dir), options.selection(args)
    if args.features and len(args.features) == 1:
        pairs, wanted = [], {task: set(args.features) for task in dataset.tasks(selection)}
    else:
        pairs, wanted = dataset.pairs(selection), {}
    for pair in pairs:
        wanted.setdefault(pair.task, set()).update(pair.ids)
    features = {task: task.pair(list(ids)).features for task, ids in wanted.items()}
    checks: dict[Task, TaskCheck] = {}

    async def check_all() -> None:
        async with options.runtime(args).grader(options.grading(args), display.say) as grader:

            async def check(task: Task) -> None:
                try:
                    collector = await grader.collector(task)
                    checks[task] = await validation.validate(
                        collector, features[task], args.repeats
                    )
                except CooperBenchError as error:
                    checks[task] = TaskCheck(repo=task.repo, task_id=task.id, error=str(error))
                display.say(f"[{len(checks)}/{len(wanted)}] {task.label} is checked.")

            await for_each(wanted, check, 2)

    display.drive(check_all())
    sound = [pair for pair in pairs if checks[pair.task].admits(pair.ids)]
    if args.write_subset:
        write_subset(args.write_subset, sound)
    if args.json:
        print(
            json.dumps(
                [{"sound": checks[t].sound, **checks[t].model_dump()} for t in wanted], indent=2
            )
        )
    else:
        for task in wanted:
            _show(task, checks[task])
        faulty = sum(not check.sound for check in checks.values())
        display.show(
            f"{faulty} of {len(checks)} tasks have defects. "
            f"{len(sound)} of {len(pairs)} pairs are sound."
        )
    return 0 if all(check.sound for check in checks.values()) else 1


def _show(task: Task, check: TaskCheck) -> None:
    if check.error:
        display.show(f"{task.label} could not be checked: {check.error}", "yellow")
        return
    rows = [
        (
            each.feature_id,
            each.tests_passed,
            each.tests_gained,
            " ".join(
                str(sum(pair) - each.feature_id)
                for pair in check.conflicts
                if each.feature_id in pair
            )
            or "-",
            plain(" ".join(each.defects), "red") if each.defects else plain("sound", "green"),
        )
        for each in check.features
    ]
    headings = ("Feature", "Gold passes", "New", "Gold conflicts with", "Finding")
    display.out.print(table(headings, rows, task.label))
    for defect in check.defects:
        display.show(defect, "red")
    pairs = len(check.conflicts) + len(check.clean)
    display.show(f"Gold patches conflict in {len(check.conflicts)} of {pairs} pairs.\n")
