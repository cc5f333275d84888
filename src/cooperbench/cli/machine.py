"""`doctor`, `install`, `config` and `env`: what this machine can do, and what it holds."""

import asyncio
import json
from collections.abc import Sequence
from typing import Any

from cooperbench.agents.protocol import Program
from cooperbench.agents.registry import agent_class
from cooperbench.api.doctor import DoctorSpec, check_machine
from cooperbench.api.tasks import BuildSpec
from cooperbench.cli.signals import drive
from cooperbench.core.errors import CooperBenchError, InputError
from cooperbench.core.files import cache_dir, disk_used
from cooperbench.core.tasks import for_each
from cooperbench.dataset.catalog import Dataset, Selection
from cooperbench.dataset.tasks import Task
from cooperbench.grading import judging
from cooperbench.report import console
from cooperbench.report.console import plain, table
from cooperbench.runner.runtime import grading_of, runtime_of
from cooperbench.sandbox.backends import GCP_BY_RAY
from cooperbench.sandbox.environments import housekeeping
from cooperbench.sandbox.environments.environment import read_built, stored

_COLOURS = {"ok": "green", "fix": "red", "off": "yellow"}


def doctor(**options: Any) -> int:
    checkups = drive(check_machine(DoctorSpec.of(options)))
    rows = [(each.name, plain(each.state, _COLOURS[each.state]), each.finding) for each in checkups]
    console.out.print(table(("Check", "", "Finding"), rows))
    return 1 if any(each.state == "fix" for each in checkups) else 0


def build(**options: Any) -> int:
    spec = BuildSpec.of(options)
    tasks = Dataset(spec.dataset_dir).tasks(spec.selection)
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


def list_all(as_json: bool) -> int:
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
    if as_json:
        for row in rows:
            print(json.dumps(row))
        return 0
    headings = ("Task", "Id", "Backend", "Source", "Built", "MB in the cache", "Image")
    console.out.print(table(headings, [list(row.values()) for row in rows]))
    console.show(f"{len(rows)} environments in {cache_dir()}")
    return 0


def prune(repo: Sequence[str] | None, task: Sequence[int] | None) -> int:
    wanted = Selection(repo=repo, task=task).covers
    freed = drive(housekeeping.prune(cache_dir(), wanted, console.show))
    console.show(f"Freed {freed >> 20} MB in {cache_dir()}.")
    return 0


def config(**_: Any) -> int:
    raise InputError(f"There is nothing to configure here. {GCP_BY_RAY}")


def install(agents: Sequence[str]) -> int:
    for name, agent in {name: agent_class(name)({}) for name in agents}.items():
        if not isinstance(agent, Program):
            console.show(f"{name} needs no installing.")
            continue
        asyncio.run(agent.install(cache_dir()))
        console.show(f"{name} {agent.version} is installed.")
    return 0
