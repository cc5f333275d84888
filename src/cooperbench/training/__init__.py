"""Train agents to cooperate: an environment, batch rollouts, and splits that share no task."""

from typing import TYPE_CHECKING, Unpack

from cooperbench.agents.builtin import SUBMIT as _SUBMIT
from cooperbench.agents.models.protocol import ContextTooLong
from cooperbench.api import keywords
from cooperbench.core.errors import InputError
from cooperbench.training.environment import AsyncEnv
from cooperbench.training.replies import Reply
from cooperbench.training.rollout import Rollout, SeatRollout, arollouts, rollouts
from cooperbench.training.splits import split
from cooperbench.training.tokens import TokenSequence

if TYPE_CHECKING:
    from collections.abc import Iterable

    from cooperbench.dataset.tasks import Pair
    from cooperbench.training.parallel import ParallelTeamEnv

__all__ = [
    "SUBMIT",
    "AsyncEnv",
    "ContextTooLong",
    "Reply",
    "Rollout",
    "SeatRollout",
    "TokenSequence",
    "arollouts",
    "parallel_env",
    "rollouts",
    "split",
]

SUBMIT = f"echo {_SUBMIT}"  # the action that ends a seat's work


def parallel_env(
    pairs: "Iterable[Pair] | None" = None, **options: Unpack[keywords.Environment]
) -> "ParallelTeamEnv":
    """`AsyncEnv` behind PettingZoo's parallel API."""
    try:
        from cooperbench.training.parallel import ParallelTeamEnv
    except ModuleNotFoundError as error:
        raise InputError(
            f"parallel_env needs {error.name}: pip install 'cooperbench-harness[training]'"
        ) from None
    return ParallelTeamEnv(AsyncEnv(pairs, **options))
