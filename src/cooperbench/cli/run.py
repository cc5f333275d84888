"""`run` and `install`."""

import asyncio
from argparse import Namespace

from cooperbench.agents.protocol import Program
from cooperbench.agents.registry import agent_class
from cooperbench.cli.main import INTERRUPTED
from cooperbench.cli.signals import drive
from cooperbench.cli.specs import given_options
from cooperbench.core.errors import InputError
from cooperbench.core.files import cache_dir
from cooperbench.operations.run import ReadyRun, prepare_run
from cooperbench.records.spec.run import RunSpec
from cooperbench.records.spec.studyfile import study_of
from cooperbench.report import console
from cooperbench.runner import scheduler


def run(args: Namespace) -> int:
    study = study_of(args.study, given_options(args, RunSpec))
    if args.dry_run:
        from cooperbench.cli.dry_run import describe  # a run itself needs no statistics

        describe(study, args.pilot)
        return 0
    if args.pilot:
        raise InputError("--pilot is for --dry-run.")
    return play(prepare_run(study))


def play(ready: ReadyRun) -> int:
    """Show a run as it goes, and then how it ended. Gives the exit status."""
    study, stop = ready.planned.spec, asyncio.Event()
    with console.watching() as progress:
        ended = drive(ready.play(progress, stop), stop)
    console.show_summary(ended.summary)
    if not ended.stopped:
        if len(study.arms) > 1 and not study.shared.no_auto_eval:
            from cooperbench.cli.report import show_deficit

            show_deficit(ended.summary.run)
        return 1 if ended.only_errors else 0
    console.complain(f"The run stopped early. {ended.stopped}")
    again = " (without --force)" if study.shared.force else ""
    console.say(f"{ended.remaining} episodes are left. The same command{again} resumes it.")
    return INTERRUPTED if ended.stopped == scheduler.INTERRUPTED else 1


def install(args: Namespace) -> int:
    agents = {name: agent_class(name)({}) for name in args.agents}
    for name, agent in agents.items():
        if not isinstance(agent, Program):
            console.show(f"{name} needs no installing.")
            continue
        asyncio.run(agent.install(cache_dir()))
        console.show(f"{name} {agent.version} is installed.")
    return 0
