"""Train agents to cooperate: an environment, batch rollouts, and splits that share no task."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal, Unpack

from cooperbench.agents.builtin import SUBMIT as _SUBMIT
from cooperbench.agents.models.protocol import ContextTooLong
from cooperbench.api import keywords
from cooperbench.core.errors import InputError, need_extra, unknown
from cooperbench.core.files import digest
from cooperbench.dataset.tasks import Pair
from cooperbench.training.environment import AsyncEnv
from cooperbench.training.replies import Reply, TokenSequence
from cooperbench.training.rollout import Rollout, SeatRollout, arollouts, rollouts

if TYPE_CHECKING:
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
    pairs: Iterable[Pair] | None = None, **options: Unpack[keywords.Environment]
) -> "ParallelTeamEnv":
    """`AsyncEnv` behind PettingZoo's parallel API."""
    need_extra("training", "pettingzoo", "parallel_env")
    from cooperbench.training.parallel import ParallelTeamEnv

    return ParallelTeamEnv(AsyncEnv(pairs, **options))


def split(
    pairs: Iterable[Pair], test: float = 0.2, *, seed: int = 0, by: Literal["task", "repo"] = "task"
) -> tuple[list[Pair], list[Pair]]:
    """The pairs for training, and those for testing. `test` is a share of the groups of `by`.

    Pairs of one task share code, so they stay together. Neither side is empty. The same tasks and
    seed give the same sides, on any machine.
    """
    if by not in ("task", "repo"):
        raise unknown("kind of split", by, ("task", "repo"))
    if not 0 < test < 1:
        raise InputError(f"The share for testing must lie between 0 and 1, not {test}.")
    group_of = {pair: pair.task.label if by == "task" else pair.task.repo for pair in pairs}
    groups = sorted(set(group_of.values()), key=lambda group: digest(str(seed), group))
    if len(groups) < 2:
        raise InputError(f"A split needs pairs from more than one {by}.")
    held = set(groups[: min(max(round(test * len(groups)), 1), len(groups) - 1)])
    return (
        [pair for pair, group in group_of.items() if group not in held],
        [pair for pair, group in group_of.items() if group in held],
    )
