"""What a planned study can detect, and what it is likely to cost, before any money is spent."""

import functools
from collections.abc import Iterable, Sequence
from typing import Literal, Unpack

from cooperbench.agents.models.pricing import Pricing
from cooperbench.analysis import power
from cooperbench.analysis.power import Pilot, Variation
from cooperbench.api import keywords
from cooperbench.api.calling import Runs, run_names, with_keywords
from cooperbench.api.reading import pilot_of
from cooperbench.api.running import study_given
from cooperbench.dataset.tasks import Pair
from cooperbench.records.base import Record, total_cost
from cooperbench.records.config import Player
from cooperbench.records.episodes import player
from cooperbench.records.results import Usage
from cooperbench.runner.plan import Job, Plan
from cooperbench.runner.planning import plan_study

Basis = Literal["pilot", "assumed"]

# About the mean of a seat, solo or coop, in the published runs of Claude Code on the flash subset.
ASSUMED_USAGE = Usage(
    input_tokens=1_000_000, cache_read_tokens=970_000, cache_write_tokens=30_000, output_tokens=9000
)
_ASSUMED_CALLS = 50


class ArmForecast(Record):
    arm: str
    episodes: int  # that are still to be played
    cost: float | None  # None: a model has no known price
    basis: Basis  # "assumed": each seat uses `ASSUMED_USAGE`, up to its cost limit


class Forecast(Record):
    pairs: int  # that all the arms have
    tasks: int
    repeats: int  # that all the arms have
    variation: Variation
    variation_basis: Basis
    detectable: float | None  # in passes, between two arms. None: there are not two tasks
    detectable_in_family: float | None  # of each arm against one, if there are three or more
    arms: list[ArmForecast]
    cost: float | None


@with_keywords
def forecast(
    pairs: Iterable[Pair | str] | None = None,
    *,
    pilot: Runs = (),
    **options: Unpack[keywords.Study],
) -> Forecast:
    """What `run` with these arguments could detect and would likely cost, as `--dry-run` says."""
    study = study_given(pairs, options)
    return forecast_of(plan_study(study), pilot_of(run_names(pilot), study.shared.log_dir))


def forecast_of(plan: Plan, pilot: Pilot | None) -> Forecast:
    observed = pilot.variation() if pilot else None
    variation = observed or power.ASSUMED
    shared = set.intersection(*(set(arm.pairs) for arm in plan.arms))
    sizes = power.task_sizes([(pair.task.repo, pair.task.id, pair.ids) for pair in shared])
    repeats = min(arm.repeats * len(arm.rounds(1)) for arm in plan.arms)
    precision, comparisons = variation.precision(sizes, repeats), len(plan.arms) - 1
    to_play = plan.to_play()
    arms = [
        _arm(each.arm, [job for job in to_play if job.experiment.arm == each.arm], pilot)
        for each in plan.experiments
    ]
    return Forecast(
        pairs=len(shared),
        tasks=len(sizes),
        repeats=repeats,
        variation=variation,
        variation_basis="pilot" if observed else "assumed",
        detectable=precision.detectable() if precision else None,
        detectable_in_family=(
            precision.detectable(comparisons) if precision and comparisons > 1 else None
        ),
        arms=arms,
        cost=total_cost(each.cost for each in arms),
    )


def _arm(name: str, jobs: Sequence[Job], pilot: Pilot | None) -> ArmForecast:
    like = functools.cache(pilot.costs_like) if pilot else None
    costs: list[float | None] = []
    basis: Basis = "pilot" if pilot else "assumed"
    for job in jobs:
        players = job.experiment.players(len(job.folder.seats), job.folder.repeat)
        labels = tuple(player(each.agent, each.model) for each in players)
        if like and (by_task := like(name, job.experiment.setting, labels, len(job.players))):
            cost: float | None = by_task.of((job.folder.repo, job.folder.task_id))
        else:
            cost, basis = total_cost(map(_assumed_cost, job.players)), "assumed"
        if cost is not None and job.most_cost is not None:
            cost = min(cost, job.most_cost)
        costs.append(cost)
    return ArmForecast(arm=name, episodes=len(jobs), cost=total_cost(costs), basis=basis)


def _assumed_cost(seat: Player) -> float | None:
    if seat.model is None:
        return 0.0
    # Many models charge more for a long prompt, so the tokens are spread over a seat's calls.
    call = {name: count // _ASSUMED_CALLS for name, count in ASSUMED_USAGE}
    cache = {
        "cached_tokens": call["cache_read_tokens"],
        "cache_write_tokens": call["cache_write_tokens"],
    }
    usage = {
        "prompt_tokens": call["input_tokens"],
        "completion_tokens": call["output_tokens"],
        "prompt_tokens_details": cache,
    }
    cost = Pricing.of(seat.model, seat.price).bill({"usage": usage}).cost
    return cost and cost * _ASSUMED_CALLS
