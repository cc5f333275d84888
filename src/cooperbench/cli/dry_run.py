"""`run --dry-run`: what would run, what it can detect, and what it may cost."""

from collections import Counter
from collections.abc import Sequence

from cooperbench.api.forecasting import ASSUMED_USAGE, Forecast, forecast_of
from cooperbench.api.reading import pilot_of
from cooperbench.records.base import total_cost
from cooperbench.records.spec.run import StudySpec
from cooperbench.report import console
from cooperbench.report.console import table
from cooperbench.report.tables import detectable_line, detectable_points, dollars
from cooperbench.runner.plan import Job, Plan
from cooperbench.runner.planning import plan_study


def describe(study: StudySpec, pilot_runs: Sequence[str]) -> None:
    plan = plan_study(study)
    expected = forecast_of(plan, pilot_of(pilot_runs, study.shared.log_dir))
    jobs = plan.jobs()
    todo = [job for job in jobs if plan.force or not job.finished]
    to_play = plan.to_play()
    players = (
        _show_arms(plan, todo, to_play, expected) if plan.is_study else _show_tasks(plan, todo)
    )
    console.show(
        f"{len(todo)} episodes would run ({len(jobs) - len(todo)} are finished), {players}."
    )
    if builds := sum(len(job.pair.ids) == 1 for job in to_play):
        console.show(f"The independent episodes are made of {builds} builds of one feature.")
    _show_likely_cost(expected, plan.max_cost)
    _show_most_cost(to_play, plan.max_cost)
    _show_detectable(expected, has_pilot=bool(pilot_runs))


def _show_arms(plan: Plan, todo: Sequence[Job], to_play: Sequence[Job], expected: Forecast) -> str:
    rows = [
        (
            each.arm,
            each.setting,
            each.agent_label,
            each.model_label or "-",
            each.rule,
            sum(job.folder.arm == each.arm for job in todo),
            dollars(likely.cost),
            dollars(total_cost(job.most_cost for job in to_play if job.folder.arm == each.arm)),
        )
        for each, likely in zip(plan.experiments, expected.arms, strict=True)
    ]
    headings = ("Arm", "Setting", "Agent", "Model", "Rule", "Episodes", "Likely cost", "Most cost")
    console.out.print(table(headings, rows, plan.run.name))
    return f"in {len(rows)} arms" if rows[1:] else "in 1 arm"


def _show_tasks(plan: Plan, todo: Sequence[Job]) -> str:
    counts = Counter((job.pair.task.label, job.experiment.setting) for job in todo)
    by_task = [(*key, count) for key, count in counts.items()]
    console.out.print(table(("Task", "Setting", "Episodes"), by_task, plan.run.name))
    agent, model = plan.experiments[0].agent_label, plan.experiments[0].model_label
    return f"with the {agent} agent on {model}" if model else f"with the {agent} agent"


def _show_likely_cost(expected: Forecast, max_cost: float | None) -> None:
    if expected.cost is None:
        console.show("The likely cost is unknown. Give --price, or a --pilot of the same model.")
        return
    if not expected.cost:
        return
    to_play = [each for each in expected.arms if each.episodes]
    assumed = [each.arm for each in to_play if each.basis == "assumed"]
    usage = (
        f"if a seat reads {ASSUMED_USAGE.input_tokens:,} tokens, most of them cached, and writes "
        f"{ASSUMED_USAGE.output_tokens:,}"
    )
    if not assumed:
        basis = "as in the pilot"
    elif len(assumed) == len(to_play):
        basis = usage
    else:
        basis = f"as in the pilot, and in {', '.join(assumed)} {usage}"
    console.show(f"Likely cost: {dollars(expected.cost)}, {basis}.")
    if max_cost is not None and expected.cost > max_cost:
        console.show("That is more than --max-cost, so the run would stop early.", "yellow")


def _show_most_cost(todo: Sequence[Job], max_cost: float | None) -> None:
    bounds = [total_cost(job.most_cost for job in todo), max_cost]
    if (most := min((each for each in bounds if each is not None), default=None)) is None:
        console.show("Nothing bounds the cost. Set --cost-limit or --max-cost.")
        return
    console.show(f"The most it can cost: {dollars(most)}.")
    if most:
        beyond = "." if most == max_cost else ", and a retry after a fault is paid again."
        console.show(f"An agent's last call may pass its limit{beyond}")


def _show_detectable(expected: Forecast, *, has_pilot: bool) -> None:
    if not expected.pairs:
        console.show("The arms have no pair in common, so they cannot all be compared.")
        return
    console.show(detectable_line(expected.detectable, expected.variation_basis))
    if expected.detectable and expected.detectable <= 1 and expected.detectable_in_family:
        size = detectable_points(expected.detectable_in_family)
        console.show(f"With every other arm set against one, Holm's correction makes it {size}.")
    if expected.detectable and has_pilot and expected.variation_basis == "assumed":
        console.show("The pilot could not tell: that takes two arms that differ, on five tasks.")
