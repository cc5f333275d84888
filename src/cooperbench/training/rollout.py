"""A batch of episodes played by a model behind a server, in the form that a trainer needs."""

import secrets
import statistics
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Unpack

from cooperbench import api
from cooperbench.agents.configfile import AgentConfig
from cooperbench.agents.models.protocol import ChatMessage, Tool
from cooperbench.api import keywords
from cooperbench.api.calling import blocking
from cooperbench.api.running import resolver_of, run_grading, study_given
from cooperbench.core.errors import Fault, InputError, is_fatal
from cooperbench.core.tasks import for_each
from cooperbench.dataset.tasks import Pair
from cooperbench.records.base import now
from cooperbench.records.events import ModelCall, SeatEnded, TokenIds
from cooperbench.records.results import Ending
from cooperbench.records.verdicts import Criteria
from cooperbench.report import console
from cooperbench.runner.designs import design_of
from cooperbench.runner.evaluation import Evaluator, arm_grading
from cooperbench.runner.progress import Progress
from cooperbench.runner.runtime import runtime_of
from cooperbench.training.replies import TokenSequence, sequences_of
from cooperbench.training.rewards import Rewarding, RewardKind, Rewards
from cooperbench.training.run import Partner, member_in, seats_with


@dataclass(frozen=True)
class SeatRollout:
    reward: float | None  # the team's or its own, as was asked
    ending: Ending | None
    messages: list[ChatMessage] = field(repr=False)
    # One for each step, and so for each assistant message. None: the server gave no ids.
    token_ids: list[TokenIds | None] = field(repr=False)
    sequences: list[TokenSequence] | None = field(default=None, repr=False)
    tools: list[Tool] | None = field(default=None, repr=False)
    team_reward: float | None = None  # None: it was not graded
    own_reward: float | None = None


@dataclass(frozen=True)
class Rollout:
    pair: Pair = field(repr=False)
    # The mean of its seats'. None: the episode is an error, and must not be learnt from.
    reward: float | None
    criteria: Criteria
    seats: dict[str, SeatRollout]  # the policy's
    episode: api.Episode


async def arollouts(
    pairs: Iterable[Pair],
    *,
    token_ids: bool = False,
    partners: Mapping[str, Partner] | None = None,
    reward: RewardKind = "team",
    stop_early: bool = False,
    quiet: bool = True,
    **options: Unpack[keywords.Study],
) -> list[Rollout]:
    """Play each pair `repeats` times. The rollouts come in the order of `pairs`, then by repeat.

    Each call is a new run, since the policy behind the server changes. A `name` resumes that run.
    """
    chosen, rewarding = {pair.label: pair for pair in pairs}, Rewarding(reward, stop_early)
    if options.get("no_auto_eval"):
        raise InputError("A rollout's reward needs grading. Leave out no_auto_eval.")
    if options.get("name") is None:
        options["name"] = f"rollouts-{now()[:19].replace(':', '-')}-{secrets.token_hex(3)}"
    study = study_given(chosen.values(), options)
    spec = study.shared
    if study.from_file and (partners or stop_early or reward != "team"):
        raise InputError("partners, reward and stop_early cannot go with a study.")
    rewarding.check(spec.design_name, design_of(spec.design_name, spec.design_option).shape)
    if token_ids:
        if any(arm.agent_config != spec.agent_config for arm in study.arms.values()):
            raise InputError("The arms differ in agent_config. Set capture_token_ids in each.")
        config = AgentConfig.of(spec.agent_config or {})
        config.model.capture_token_ids = True
        options["agent_config"] = config.model_dump(exclude_defaults=True)
    if partners:
        options["seat"] = [dict(seat) for seat in seats_with(partners, spec)]
    if stop_early:
        options["no_auto_eval"] = True
    run = await api.arun(chosen.values(), quiet=quiet, **options)

    assert run.config
    experiments = run.config.experiments
    place = {label: number for number, label in enumerate(chosen)}
    episodes = sorted((e for e in run.episodes if e.label in chosen), key=lambda e: place[e.label])

    def seats_in(episode: api.Episode) -> list[str]:
        agents = dict.fromkeys(stage.agent_in(seat) for stage, seat in episode.folder.played())
        arm = experiments[episode.arm]
        return [name for name in agents if member_in(arm, name) not in (partners or ())]

    rewards, lacking = {}, []
    for each in episodes:
        known = rewarding.known(each.folder)
        rewards[each.path] = Rewards(reward, evaluation=known.evaluation)  # as for an error
        if each.outcome != "error" and known.is_complete(each.folder, seats_in(each)):
            rewards[each.path] = known
        elif each.outcome != "error" and (known.evaluation or stop_early):
            lacking.append(each)
    if lacking:  # what the run's verdicts do not tell is graded here
        grading = run_grading(spec)
        async with runtime_of(spec).grader(grading, lambda _: None) as grader:

            async def grade(each: api.Episode) -> None:
                under = grader.under(arm_grading(grading, experiments[each.arm]))
                resolver = resolver_of(study.arms[each.arm])
                evaluator = Evaluator(under, Progress(), spec.retries, resolver)
                try:
                    rewards[each.path] = await rewarding.rewards(
                        evaluator, each.folder, chosen[each.label], seats_in(each)
                    )
                except Fault as fault:
                    if is_fatal(fault):
                        raise
                    console.complain(f"Warning: {fault}")

            await for_each(lacking, grade, grading.workers * 3)
    return [_rollout(chosen[e.label], e, seats_in(e), rewards[e.path]) for e in episodes]


rollouts = blocking(arollouts)


def _rollout(pair: Pair, episode: api.Episode, trained: list[str], rewards: Rewards) -> Rollout:
    events, seats = episode.folder.events_by_agent(), {}
    steps = [e for e in events if isinstance(e, ModelCall) and e.purpose == "step"]
    for seat in trained:
        found = (at.trajectory(s) for at, s in episode.folder.played() if at.agent_in(s) == seat)
        trajectories = [each for each in found if each]
        endings = [e.ending for e in events if isinstance(e, SeatEnded) and e.seat == seat]
        seats[seat] = SeatRollout(
            rewards.of(seat),
            endings[-1] if endings else None,
            [message for each in trajectories for message in each.messages],
            [each.token_ids for each in steps if each.seat == seat],
            sequences_of(events, seat),
            trajectories[-1].tools if trajectories else None,
            rewards.team,
            rewards.own.get(seat),
        )
    earned = [each.reward for each in seats.values() if each.reward is not None]
    reward = statistics.fmean(earned) if earned else None
    return Rollout(pair, reward, rewards.criteria, seats, episode)
