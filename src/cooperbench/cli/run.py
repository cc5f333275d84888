"""`run`."""

import asyncio
import functools
from argparse import Namespace
from collections import Counter
from collections.abc import Callable, Coroutine, Sequence
from typing import Any

from cooperbench.agents.programs.install import mounts_for
from cooperbench.agents.protocol import Program
from cooperbench.agents.registry import agent_class
from cooperbench.cli import cluster, display, options
from cooperbench.cli.main import INTERRUPTED
from cooperbench.cli.seats import SeatChoice, access_exported, read_seats, read_teamwork
from cooperbench.dataset.catalog import Dataset
from cooperbench.errors import InputError, need_extra
from cooperbench.files import cache_dir
from cooperbench.grading.collector import Grading
from cooperbench.models import variables
from cooperbench.models.provider import ProviderModel
from cooperbench.records.base import total_cost
from cooperbench.records.config import Experiment, Resources
from cooperbench.records.rundir import EpisodeDir, RunDir
from cooperbench.report.terminal import dollars, table
from cooperbench.runner import scheduler
from cooperbench.runner.plan import Plan, draw, generated_name
from cooperbench.runner.progress import Progress
from cooperbench.runner.runtime import Runtime
from cooperbench.sandbox.backends import open_backend

Play = Callable[[Progress, asyncio.Event], Coroutine[Any, Any, scheduler.Ended]]

_SHOW_MOUNTS = (None, "local", "docker")
_SAMPLE = 20  # sets from each task, for teams of three or more
_USUAL_REDIS = "redis://localhost:6379"  # where the reference tool's agents expect it


def run(args: Namespace) -> int:
    if args.dry_run:
        plan = plan_of(args)
        grading_of(args, plan)
        _describe(plan)
        return 0
    play, stop = launch(args), asyncio.Event()
    with display.watching() as progress:
        ended = display.drive(play(progress, stop), stop)
    display.show_summary(ended.summary)
    if not ended.stopped:
        if args.setting == "both" and not args.no_auto_eval:
            from cooperbench.cli.report import show_deficit

            show_deficit(ended.summary.run)
        return 0
    display.complain(f"The run stopped early. {ended.stopped}")
    again = " (without --force)" if args.force else ""
    display.say(f"{ended.remaining} episodes are left. The same command{again} resumes it.")
    return INTERRUPTED if ended.stopped == scheduler.INTERRUPTED else 1


def plan_of(args: Namespace) -> Plan:
    return _plan(args, read_seats(args))


def launch(args: Namespace) -> Play:
    """Check all that can be checked before anything is paid for. The Python API starts here too."""
    seats = read_seats(args)
    plan = _plan(args, seats)
    grading, runtime = grading_of(args, plan), cluster.runtime(args)
    models, resolver = [_model(args, plan, seat) for seat in seats], options.resolver(args)
    if resolver and plan.max_cost and not resolver.priced:
        raise InputError(f"{resolver.name} has no known price, so --max-cost cannot be held.")

    last = plan.experiments[-1]
    offers_mcp = last.setting == "team" and last.messaging and last.team_features.mcp
    if offers_mcp and any(isinstance(seat.agent, Program) for seat in seats):
        need_extra("agents", "mcp", "Without --team-no-mcp, a team of agent programs")
    asyncio.run(_install(seats, runtime))

    async def play(progress: Progress, stop: asyncio.Event) -> scheduler.Ended:
        with access_exported(args, seats):
            return await scheduler.run(
                plan,
                runtime,
                progress,
                grading=grading,
                model_for=functools.partial(_model_for, plan.experiments[0], models),
                resolver_model=resolver,
                stop=stop,
            )

    return play


def grading_of(args: Namespace, plan: Plan) -> Grading | None:
    rule = plan.config(None).usual_rule  # this also refuses a resume under other conditions
    return None if args.no_auto_eval else options.grading(args, rule)


def install(args: Namespace) -> int:
    agents = {name: agent_class(name)({}) for name in args.agents}
    for name, agent in agents.items():
        if not isinstance(agent, Program):
            display.show(f"{name} needs no installing.")
            continue
        asyncio.run(agent.install(cache_dir()))
        display.show(f"{name} {agent.version} is installed.")
    return 0


async def _install(seats: Sequence[SeatChoice], runtime: Runtime) -> None:
    """So that a program that cannot be had stops the run, and does not fail each episode."""
    for seat in seats:
        if isinstance(seat.agent, Program):
            if seat.agent.version:
                display.say(f"Getting {seat.player.agent} {seat.agent.version} ready.")
            if await seat.agent.install(runtime.cache) and runtime.backend not in _SHOW_MOUNTS:
                await mounts_for(
                    seat.agent, await open_backend(runtime.backend, runtime.cache), runtime.cache
                )


def _plan(args: Namespace, seats: Sequence[SeatChoice]) -> Plan:
    selection, first = options.selection(args), seats[0]
    size = args.agents or len(args.seat) or len(args.features or ()) or 2
    if size < 2:
        raise InputError("A team has two agents or more. For one alone, use --setting solo.")
    if args.seat and len(args.seat) != size:
        raise InputError(f"--seat is given {len(args.seat)} times, for {size} agents.")
    dataset = Dataset(args.dataset_dir)
    if args.agents or args.seat or args.sample:
        most = (0 if size == 2 else _SAMPLE) if args.sample is None else args.sample
        pairs = draw(dataset, selection, size, most, args.seed)
    else:
        pairs = dataset.pairs(selection)
    limits = {
        "steps": args.step_limit,
        "cost": args.cost_limit,
        "seconds": args.time_limit,
        "command_seconds": args.command_timeout,
    }
    if all(seat.external for seat in seats):
        limits |= {"steps": 0, "cost": 0}  # the harness never sees their calls
    resources = {"memory_mb": args.memory, "processes": args.processes, "disk_mb": args.disk}
    teamwork = read_teamwork(args, seats)
    experiments = [
        Experiment(
            setting=setting,
            **dict(first.player),
            **({"messaging": False} if setting == "solo" else teamwork),
            seats=[seat.player for seat in seats] if args.seat else [],
            both_orders=args.both_orders,
            limits=first.shared.limits(limits),
            budget=args.budget,
            resources=Resources(**{k: v for k, v in resources.items() if v is not None}),
            sandbox_env=first.shared.sandbox_env,
            env=args.env or "published",
        )
        for setting in (["solo", "coop"] if args.setting == "both" else [args.setting])
    ]
    named_for = experiments[-1].model_copy(update={"setting": args.setting})
    larger = size if size > 2 else None
    name = generated_name(named_for, selection, larger) if args.name is None else args.name
    needs_redis = any(seat.external for seat in seats) and (
        experiments[-1].messaging or args.setting == "team"
    )
    return Plan(
        RunDir.named(args.log_dir, name),
        experiments,
        pairs,
        repeats=args.repeats,
        concurrency=args.concurrency,
        force=args.force,
        max_cost=(variables.max_cost() if args.max_cost is None else args.max_cost) or None,
        redis_url=args.redis or (_USUAL_REDIS if needs_redis else None),
    )


def _model(args: Namespace, plan: Plan, seat: SeatChoice) -> ProviderModel | None:
    player = seat.player
    if not (player.model and seat.agent.needs_model):
        return None
    if seat.has_own_server:
        args = Namespace(base_url=None, auth_token=None)  # another server must not get their key
    model = options.model(args, player.model, player.price, player.model_options | seat.access)
    if not model.priced and (plan.experiments[0].limits.cost or plan.max_cost):
        raise InputError(
            f"{model.name} has no known price, so a cost limit cannot be held. Give --price IN,OUT "
            "in dollars for a million tokens, or run with --cost-limit 0 and no --max-cost."
        )
    return model


def _model_for(
    experiment: Experiment, models: Sequence[ProviderModel | None], folder: EpisodeDir, seat: str
) -> ProviderModel:
    place = folder.seats.index(seat) if experiment.seats else 0
    model = experiment.seating(models, folder.repeat)[place]
    assert model
    return model


def _describe(plan: Plan) -> None:
    jobs = plan.jobs()
    todo = [job for job in jobs if plan.force or not job.finished]
    counts = Counter((job.pair.task.label, job.experiment.setting) for job in todo)
    rows = [(*key, count) for key, count in counts.items()]
    display.out.print(table(("Task", "Setting", "Episodes"), rows, plan.run.name))
    first = plan.experiments[0]
    model = first.model_label
    display.show(
        f"{len(todo)} episodes would run ({len(jobs) - len(todo)} are finished), "
        f"with the {first.agent_label} agent{f' on {model}' if model else ''}."
    )
    bounds = [total_cost(job.most_cost for job in todo), plan.max_cost]
    if (most := min((each for each in bounds if each is not None), default=None)) is None:
        display.show("Nothing bounds the cost. Set --cost-limit or --max-cost.")
        return
    display.show(f"The most it can cost: {dollars(most)}.")
    if most:
        beyond = "." if most == plan.max_cost else ", and a retry after a fault is paid again."
        display.show(f"An agent's last call may pass its limit{beyond}")
