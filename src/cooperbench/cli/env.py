"""`env build`, `env list` and `env prune`."""

import asyncio
import json
from argparse import Namespace

from cooperbench.cli import display, options
from cooperbench.dataset.catalog import Dataset
from cooperbench.dataset.tasks import Task
from cooperbench.environments import housekeeping
from cooperbench.environments.environment import read_built, stored
from cooperbench.errors import CooperBenchError
from cooperbench.files import cache_dir, disk_used
from cooperbench.grading import judging
from cooperbench.report.terminal import table
from cooperbench.runner.runtime import for_each


def build(args: Namespace) -> int:
    tasks = Dataset(args.dataset_dir).tasks(options.selection(args))
    failed = []

    async def build_all() -> None:
        async with options.runtime(args).grader(options.grading(args), display.say) as grader:

            async def build_one(task: Task) -> None:
                try:
                    collector = await grader.collector(task)
                    runs = await asyncio.gather(*map(collector.baseline, task.features.values()))
                except CooperBenchError as error:
                    failed.append(task)
                    display.complain(f"{task.label}: {error}")
                    return
                built = collector.environment.built
                display.show(f"{task.label} is ready: {built.id}, from {built.image.identity}")
                for number, run in zip(task.features, runs, strict=True):
                    if reason := judging.judge(number, run, None).reason:
                        display.show(f"  Feature {number}'s gold patch fails: {reason}", "yellow")

            await for_each(tasks, build_one, 2)

    display.drive(build_all())
    return 1 if failed else 0


def list_all(args: Namespace) -> int:
    rows = [
        {
            "task": built.task,
            "id": built.id,
            "backend": built.backend,
            "env": built.source,
            "built_at": built.built_at[:16],
            "megabytes": disk_used(folder) >> 20,
            "image": built.image.identity,
        }
        for folder in stored(cache_dir())
        if (built := read_built(folder))
    ]
    if args.json:
        for row in rows:
            print(json.dumps(row))
        return 0
    headings = ("Task", "Id", "Backend", "Source", "Built", "MB in the cache", "Image")
    display.out.print(table(headings, [list(row.values()) for row in rows]))
    display.show(f"{len(rows)} environments in {cache_dir()}")
    return 0


def prune(args: Namespace) -> int:
    def wanted(repo: str, task_id: int) -> bool:
        return args.repo in (None, repo) and args.task in (None, task_id)

    freed = display.drive(housekeeping.prune(cache_dir(), wanted, display.show))
    display.show(f"Freed {freed >> 20} MB in {cache_dir()}.")
    return 0
