"""`env build`, `env list` and `env prune`."""

import asyncio
import json
from argparse import Namespace

from cooperbench.cli.signals import drive
from cooperbench.cli.specs import spec_of
from cooperbench.core.errors import CooperBenchError
from cooperbench.core.files import cache_dir, disk_used
from cooperbench.dataset.catalog import Dataset, Selection
from cooperbench.dataset.tasks import Task
from cooperbench.grading import judging
from cooperbench.operations.resolve import grading_of, runtime_of, selection_of
from cooperbench.records.spec.grading import BuildSpec
from cooperbench.report import console
from cooperbench.report.terminal import table
from cooperbench.runner.runtime import for_each
from cooperbench.sandbox.environments import housekeeping
from cooperbench.sandbox.environments.environment import read_built, stored


def build(args: Namespace) -> int:
    spec = spec_of(args, BuildSpec)
    tasks = Dataset(spec.dataset_dir).tasks(selection_of(spec))
    failed = []

    async def build_all() -> None:
        async with runtime_of(spec).grader(grading_of(spec), console.say) as grader:

            async def build_one(task: Task) -> None:
                try:
                    collector = await grader.collector(task)
                    runs = await asyncio.gather(*map(collector.baseline, task.features.values()))
                    warm = await collector.qualify()
                except CooperBenchError as error:
                    failed.append(task)
                    console.complain(f"{task.label}: {error}")
                    return
                built = collector.environment.built
                console.show(f"{task.label} is ready: {built.id}, from {built.image.identity}")
                if warm:
                    how = f"cold. {warm.problem}" if warm.problem else "warm."
                    console.show(f"  Its suites run {how}")
                for number, run in zip(task.features, runs, strict=True):
                    if reason := judging.judge(number, run, None).reason:
                        console.show(f"  Feature {number}'s gold patch fails: {reason}", "yellow")

            await for_each(tasks, build_one, 2)

    drive(build_all())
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
    console.out.print(table(headings, [list(row.values()) for row in rows]))
    console.show(f"{len(rows)} environments in {cache_dir()}")
    return 0


def prune(args: Namespace) -> int:
    wanted = Selection(repo=args.repo, task=args.task).covers
    freed = drive(housekeeping.prune(cache_dir(), wanted, console.show))
    console.show(f"Freed {freed >> 20} MB in {cache_dir()}.")
    return 0
