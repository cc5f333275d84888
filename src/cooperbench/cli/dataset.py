"""`prepare` and `tasks`."""

import json
from argparse import Namespace
from collections import Counter

from cooperbench.cli.specs import spec_of
from cooperbench.dataset.catalog import Dataset, Selection
from cooperbench.records.spec.grading import TasksSpec
from cooperbench.records.spec.groups import DatasetOptions
from cooperbench.report import console
from cooperbench.report.tables import counted
from cooperbench.report.terminal import table


def prepare(args: Namespace) -> int:
    from cooperbench.dataset.download import CHECKED_REVISION, download

    folder = spec_of(args, DatasetOptions).dataset_dir
    dataset = download(folder, revision=args.revision, force=args.force)
    count = len(dataset.tasks(Selection()))
    console.show(
        f"{dataset.path} holds {count} tasks, at revision {dataset.revision or 'unknown'}."
    )
    if dataset.revision != CHECKED_REVISION:
        console.show(
            f"This release was checked with revision {CHECKED_REVISION}. "
            "With --force and no --revision, `prepare` replaces the folder with that one.",
            "yellow",
        )
    return 0


def tasks(args: Namespace) -> int:
    spec = spec_of(args, TasksSpec)
    selection = Selection(spec.subset, spec.repo, spec.task, spec.features)
    pairs = Dataset(spec.dataset_dir).pairs(selection)
    if args.json:
        for pair in pairs:
            print(
                json.dumps({"repo": pair.task.repo, "task_id": pair.task.id, "features": pair.ids})
            )
        return 0
    counts = Counter(pair.task for pair in pairs)
    rows = [(task.repo, task.id, len(task.features), count) for task, count in counts.items()]
    console.out.print(table(("Repository", "Task", "Features", "Pairs"), rows))
    console.show(f"{counted(len(pairs), 'pair')} in {counted(len(counts), 'task')}")
    return 0
