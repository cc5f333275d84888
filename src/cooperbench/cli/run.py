"""`run` and `install`."""

import asyncio
from argparse import Namespace
from collections import Counter

from cooperbench.agents.protocol import Program
from cooperbench.agents.registry import agent_class
from cooperbench.cli.main import INTERRUPTED
from cooperbench.cli.signals import drive
from cooperbench.cli.specs import given_options
from cooperbench.files import cache_dir
from cooperbench.operations.planning import plan_study
from cooperbench.operations.run import prepare_run
from cooperbench.records.base import total_cost
from cooperbench.report import console
from cooperbench.report.terminal import dollars, table
from cooperbench.runner import scheduler
from cooperbench.runner.plan import Plan
from cooperbench.spec.run import RunSpec
from cooperbench.spec.studyfile import study_of


def run(args: Namespace) -> int:
    study = study_of(args.study, given_options(args, RunSpec))
    if args.dry_run:
        _describe(plan_study(study).plan)
        return 0
    ready, stop = prepare_run(study), asyncio.Event()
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


def _describe(plan: Plan) -> None:
    jobs = plan.jobs()
    todo = [job for job in jobs if plan.force or not job.finished]
    if plan.is_study:
        rows = [
            (
                each.arm,
                each.setting,
                each.agent_label,
                each.model_label or "-",
                each.rule,
                len(own := [job for job in todo if job.experiment.arm == each.arm]),
                dollars(total_cost(job.most_cost for job in own)),
            )
            for each in plan.experiments
        ]
        headings = ("Arm", "Setting", "Agent", "Model", "Rule", "Episodes", "Most cost")
        console.out.print(table(headings, rows, plan.run.name))
        players = f"in {len(rows)} arms" if rows[1:] else "in 1 arm"
    else:
        counts = Counter((job.pair.task.label, job.experiment.setting) for job in todo)
        by_task = [(*key, count) for key, count in counts.items()]
        console.out.print(table(("Task", "Setting", "Episodes"), by_task, plan.run.name))
        agent, model = plan.experiments[0].agent_label, plan.experiments[0].model_label
        players = f"with the {agent} agent on {model}" if model else f"with the {agent} agent"
    console.show(
        f"{len(todo)} episodes would run ({len(jobs) - len(todo)} are finished), {players}."
    )
    bounds = [total_cost(job.most_cost for job in todo), plan.max_cost]
    if (most := min((each for each in bounds if each is not None), default=None)) is None:
        console.show("Nothing bounds the cost. Set --cost-limit or --max-cost.")
        return
    console.show(f"The most it can cost: {dollars(most)}.")
    if most:
        beyond = "." if most == plan.max_cost else ", and a retry after a fault is paid again."
        console.show(f"An agent's last call may pass its limit{beyond}")
