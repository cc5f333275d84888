"""A batch of episodes played by a model behind a server, in the form that a trainer needs."""

import secrets
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cooperbench import api
from cooperbench.agents.configfile import AgentConfig
from cooperbench.api.blocking import blocking
from cooperbench.dataset.tasks import Pair
from cooperbench.errors import InputError
from cooperbench.models.protocol import ChatMessage
from cooperbench.records.base import now
from cooperbench.records.events import ModelCall, TokenIds
from cooperbench.records.results import Ending
from cooperbench.records.verdicts import Criteria


@dataclass(frozen=True)
class SeatRollout:
    reward: float | None  # the team's
    ending: Ending | None
    messages: list[ChatMessage] = field(repr=False)
    # One for each step, and so for each assistant message. None: the server gave no ids.
    token_ids: list[TokenIds | None] = field(repr=False)


@dataclass(frozen=True)
class Rollout:
    pair: Pair = field(repr=False)
    reward: float | None  # None: the episode is an error, and must not be learnt from
    criteria: Criteria
    seats: dict[str, SeatRollout]
    episode: api.Episode


async def arollouts(
    pairs: Iterable[Pair],
    *,
    token_ids: bool = False,
    quiet: bool = True,
    **options: Any,
) -> list[Rollout]:
    """Play each pair `repeats` times. The rollouts come in the order of `pairs`, then by repeat.

    Each call is a new run, since the policy behind the server changes. A `name` resumes that run.
    """
    chosen = {pair.label: pair for pair in pairs}
    if options.get("no_auto_eval"):
        raise InputError("A rollout's reward needs grading. Leave out no_auto_eval.")
    if options.get("name") is None:
        options["name"] = f"rollouts-{now()[:19].replace(':', '-')}-{secrets.token_hex(3)}"
    if token_ids:
        config = options.get("agent_config") or {}
        if not isinstance(config, Mapping):
            config = AgentConfig.of(Path(config)).model_dump(exclude_unset=True)
        model = {**config.get("model", {}), "capture_token_ids": True}
        options["agent_config"] = {**config, "model": model}
    run = await api.arun(chosen.values(), quiet=quiet, **options)
    groups: dict[str, list[Rollout]] = {label: [] for label in chosen}
    for episode in run.episodes:
        if episode.label in chosen:
            groups[episode.label].append(_rollout(chosen[episode.label], episode))
    return [each for group in groups.values() for each in group]


rollouts = blocking(arollouts)


def _rollout(pair: Pair, episode: api.Episode) -> Rollout:
    reward = {"pass": 1.0, "fail": 0.0}.get(episode.outcome)
    result, verdict = episode.result(), episode.evaluation()
    endings = {seat: each.ending for seat, each in result.seats.items()} if result else {}
    steps = [e for e in episode.events() if isinstance(e, ModelCall) and e.purpose == "step"]
    seats = {
        seat: SeatRollout(
            reward, endings.get(seat), messages, [e.token_ids for e in steps if e.seat == seat]
        )
        for seat, messages in episode.messages().items()
    }
    return Rollout(pair, reward, verdict.criteria if verdict else Criteria(), seats, episode)
